"""Orthonormal maps: random ones, Procrustes solutions and ITQ's."""

import numpy as np

from hashindex.learning.job import Job, block_rows
from hashindex.learning.pca import Subspace

_ITQ_ROUNDS = 50
_ITQ_ROWS = 32_768
_ITQ_PRODUCTS = 2**31  # multiply-adds of one projection: long codes use fewer rows, then rounds


def signs(values: np.ndarray) -> np.ndarray:
    """±1 as float32."""
    return np.copysign(np.float32(1), values)


def random_rotation(n_rows: int, n_columns: int, job: Job) -> np.ndarray:
    """A random matrix with orthonormal columns, or orthonormal rows if it is wide."""
    shape = max(n_rows, n_columns), min(n_rows, n_columns)
    rotation = np.linalg.qr(job.rng.standard_normal(shape, np.float32)).Q
    return np.ascontiguousarray(rotation if n_rows >= n_columns else rotation.T)


def procrustes(correlation: np.ndarray) -> np.ndarray:
    """The orthonormal W that maximises trace(Wᵀ correlation)."""
    left, _, right = np.linalg.svd(correlation, full_matrices=False)
    return (left @ right).astype(np.float32)


def itq_rotation(rows: np.ndarray, n_bits: int, job: Job, rounds: int = _ITQ_ROUNDS) -> np.ndarray:
    """The orthonormal R that brings `rows @ R` closest to its signs."""
    n_weights = rows.shape[1] * n_bits
    most_rows = min(_ITQ_ROWS, max(_ITQ_ROWS // 4, _ITQ_PRODUCTS // n_weights))
    rows = np.ascontiguousarray(job.subsample(rows, most_rows))
    rounds = min(rounds, max(5, _ITQ_ROUNDS * _ITQ_PRODUCTS // (len(rows) * n_weights)))
    rotation = random_rotation(rows.shape[1], n_bits, job)

    def correlation(block: slice) -> np.ndarray:
        return rows[block].T @ signs(rows[block] @ rotation)

    for _ in job.steps("rotating", rounds):
        rotation = procrustes(job.total(correlation, len(rows), block_rows(n_bits)))
    return rotation


def itq_hyperplanes(subspace: Subspace, n_bits: int, job: Job) -> np.ndarray:
    """ITQ's hyperplanes, in the subspace's coordinates."""
    rotation = itq_rotation(subspace.rows[:, :n_bits], n_bits, job)
    return np.pad(rotation, ((0, subspace.rows.shape[1] - len(rotation)), (0, 0)))
