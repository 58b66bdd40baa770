"""Principal axes."""

from typing import NamedTuple

import numpy as np

from hashindex.learning.job import Job

_MOST_ROWS = 32_768
_EXACT_DIMENSIONS = 1_024  # above this, a full covariance costs more than subspace iteration
_POWER_STEPS = 3


class Subspace(NamedTuple):
    """Rows in the coordinates of their leading principal axes."""

    rows: np.ndarray
    axes: np.ndarray
    variances: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, count: int, job: Job) -> Subspace:
        axes, variances = principal_axes(rows, count, job)
        return cls(job.product(rows, axes), axes, variances)

    def stretch(self, whitening: float) -> np.ndarray:
        """Factors that whiten the axes, fully at 1, and keep the rows' mean squared length at 1."""
        factors = (self.variances + 1e-3 * self.variances.mean() + 1e-12) ** (-whitening / 2)
        return factors / (np.sqrt(self.variances @ factors**2) or 1)

    def evened(self, whitening: float) -> Subspace:
        """Stretched, which evens out a descent's progress along the axes. Overwrites the rows."""
        stretch = self.stretch(whitening)
        rows = np.multiply(self.rows, stretch, out=self.rows)
        return Subspace(rows, self.axes * stretch, self.variances * stretch**2)


def principal_axes(rows: np.ndarray, count: int, job: Job) -> tuple[np.ndarray, np.ndarray]:
    """The top `count` axes of centred rows, as orthonormal columns, and their variances."""
    rows = rows[:: -(-len(rows) // _MOST_ROWS)]
    n_dimensions = rows.shape[1]
    count = min(count, n_dimensions)
    if n_dimensions <= max(_EXACT_DIMENSIONS, 2 * count):
        variances, axes = np.linalg.eigh(job.correlation(rows, rows).astype(np.float64))
    else:
        basis = job.rng.standard_normal((n_dimensions, count + count // 4 + 16), np.float32)
        for _ in range(_POWER_STEPS):
            basis = np.linalg.qr(job.correlation(rows, job.product(rows, basis))).Q
        reduced = job.product(rows, basis)
        variances, axes = np.linalg.eigh(job.correlation(reduced, reduced).astype(np.float64))
        axes = basis @ axes.astype(np.float32)
    axes = axes[:, ::-1][:, :count]
    axes = axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(count)])
    variances = np.maximum(variances[::-1][:count], 0) / len(rows)
    return np.ascontiguousarray(axes, np.float32), variances.astype(np.float32)
