"""Chooses a code length from the spectrum of the data."""

import numpy as np

from hashindex.learning.neighbors import directions_of
from hashindex.runtime.blas import serial_blas

_DISTORTION = 0.25  # the share of the variance that the codes may leave out


def bits_to_describe(rows: np.ndarray, unit: bool) -> float:
    """What an ideal code needs for Gaussian rows of this covariance, by reverse water-filling."""
    rows = rows.astype(np.float64)
    if unit:
        rows = directions_of(rows)
    rows -= rows.mean(axis=0)
    with serial_blas():
        gram = rows.T @ rows if len(rows) > rows.shape[1] else rows @ rows.T
        variances = np.linalg.eigvalsh(gram).clip(1e-300)
    left_out = variances.cumsum() + variances * np.arange(len(variances))[::-1]
    level = np.interp(
        _DISTORTION * variances.sum(), np.append(0, left_out), np.append(0, variances)
    )
    return float(np.log2(np.maximum(variances / level, 1)).sum() / 2)
