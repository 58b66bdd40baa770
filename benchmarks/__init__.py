"""Benchmarks, each a package that `python -m benchmarks NAME` runs from the repository root."""
