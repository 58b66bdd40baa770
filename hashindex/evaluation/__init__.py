"""Retrieval metrics, and comparisons of methods."""
