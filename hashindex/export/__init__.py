"""Writes codes and results as other tools read them."""
