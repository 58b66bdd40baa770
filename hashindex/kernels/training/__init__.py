"""Kernels that learning uses."""
