"""Readers of arrays, one for each format."""
