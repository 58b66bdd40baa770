"""Searches from the disk beside Lance, and builds of 100M vectors and a billion codes."""
