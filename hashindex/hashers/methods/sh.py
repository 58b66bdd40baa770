"""Spectral hashing (Weiss, Torralba and Fergus, 2008)."""

from typing import TYPE_CHECKING, ClassVar

import numpy as np

from hashindex.hashers.base import Hasher
from hashindex.hashers.encoders import Affine, Encoder, Model

if TYPE_CHECKING:
    from hashindex.hashers.training import Training


class Waves(Encoder):
    """A bit is set where cos(π t) is above zero, for t = `rows @ frequencies + phases`."""

    SHAPES: ClassVar = {"frequencies": ("dimensions", "bits"), "phases": ("bits",)}

    def _lay_out(self) -> None:
        self._half_turns = Affine.of(self.model["frequencies"], self.model["phases"] + 0.5)

    def bits(self, rows: np.ndarray) -> np.ndarray:
        turns = self._half_turns(rows) / 2
        return turns - np.floor(turns) < 0.5


class SH(Hasher):
    """The slowest waves along the principal axes: the eigenfunctions of a uniform box.

    Args:
        n_bits, metric, random_state, train_size: As for `Hasher`.
    """

    encoders = (Waves,)

    def _learn(self, training: Training) -> Model:
        from hashindex.learning.pca import principal_axes

        rows, n_bits, job = training.rows, training.n_bits, training.job
        axes, _ = principal_axes(rows, n_bits, job)
        reduced = job.product(rows, axes)
        low, lengths = reduced.min(axis=0), np.maximum(np.ptp(reduced, axis=0), 1e-6)
        rates = np.arange(1, n_bits + 1, dtype=np.float32) / lengths[:, None]
        slowest = np.argsort(rates, axis=None, kind="stable")[:n_bits]
        axis, rate = slowest // n_bits, rates.flat[slowest]
        return {"frequencies": axes[:, axis] * rate, "phases": -low[axis] * rate}
