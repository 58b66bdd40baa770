"""Kernels that compare codes."""
