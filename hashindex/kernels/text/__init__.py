"""Kernels that parse, compare and format text."""
