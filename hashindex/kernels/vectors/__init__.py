"""Kernels that encode, score and measure vectors."""
