"""A binary autoencoder, after Carreira-Perpiñán and Raziperchikolaei (2015)."""

from typing import TYPE_CHECKING, ClassVar

import numpy as np

from hashindex.hashers.base import Hasher
from hashindex.hashers.encoders import Affine, Encoder, Hyperplanes, Model, through_mean

if TYPE_CHECKING:
    from hashindex.hashers.training import Training

_SHORT_BITS = 128  # up to here sweeps are cheap, so encoding and training take more of them
_LONG_ROWS = 16_384
_LONGEST = np.ones(1)  # under ip: the root of the training rows' mean squared length
_MOST_BITS = 1_024  # a sweep costs the square of the code length


class Annealed(Encoder):
    """Searches for the bits that decode closest to each row."""

    SHAPES: ClassVar = Hyperplanes.SHAPES | {
        "couplings": ("bits", "bits"),
        "start": ("bits", "bits"),
    }

    def _lay_out(self) -> None:
        self._fields = Affine.of(self.model["weights"], self.model["offsets"])
        self._start = Affine.of(self.model["start"], np.zeros(self.n_bits))

    def bits(self, rows: np.ndarray) -> np.ndarray:
        from hashindex.kernels.training.annealing import anneal, cooling, whole_tiles

        fields = self._fields(self.described(rows))
        bits = self._start(fields)
        gains = cooling(32 if self.n_bits <= _SHORT_BITS else 12)
        anneal(fields, whole_tiles(self.model["couplings"]), gains, bits)
        return bits > 0


class AnnealedWithin(Annealed):
    """Long rows are shortened first. Bits that strained after them would lose their direction."""

    SHAPES: ClassVar = Annealed.SHAPES | {"longest": ("one",)}

    def described(self, rows: np.ndarray) -> np.ndarray:
        return _shortened(rows, self.model["longest"])


def _shortened(rows: np.ndarray, longest: np.ndarray) -> np.ndarray:
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64))[:, None]
    with np.errstate(invalid="ignore"):  # a row past float32's range gets some code
        return (rows / np.maximum(lengths / longest, 1)).astype(np.float32)


class BAE(Hasher):
    """Codes from which a linear decoder rebuilds the vectors best.

    They are made for asymmetric scoring, which their indexes use by default, and rank poorly by
    Hamming distance. Above 1,024 bits they are ITQ's.

    Args:
        n_bits: As for `Hasher`, but a build with stored vectors chooses the default from the data.
        metric, random_state, train_size: As for `Hasher`.

    Example:
        >>> import hashindex as hi, numpy as np
        >>> vectors = np.random.default_rng(0).normal(size=(200, 16))
        >>> hi.BAE(n_bits=32).fit_transform(vectors).shape
        (200, 4)
    """

    encoders = (Annealed, AnnealedWithin, Hyperplanes)
    for_decoding = True

    def _working_width(self, n_bits: int) -> int:
        return max(256, n_bits)

    def _learn(self, training: Training) -> Model:
        from hashindex.learning.autoencoder import train_autoencoder
        from hashindex.learning.rotation import itq_hyperplanes

        n_bits, job = training.n_bits, training.job
        rows, axes, variances = subspace = training.subspace()
        if n_bits > _MOST_BITS:
            return through_mean(axes @ itq_hyperplanes(subspace, n_bits, job))
        if self.metric == "ip":
            rows = _shortened(rows, _LONGEST)
            # An error counts for more along the directions in which queries are long.
            mean = training.space.mean * training.space.scale @ axes
            moments, turn = np.linalg.eigh(np.diag(variances) + np.outer(mean, mean))
            moments = moments.clip(1e-8 * moments[-1] + 1e-30)
            stretch = (turn * (moments / moments[-1]) ** 0.25).astype(np.float32)
            rows, axes = job.product(rows, stretch), axes @ stretch
        if self.train_size is None and n_bits > _SHORT_BITS:
            rows = job.subsample(rows, _LONG_ROWS)
        model = train_autoencoder(rows, n_bits, 20 if n_bits <= _SHORT_BITS else 10, job)
        model |= {"longest": _LONGEST} if self.metric == "ip" else {}
        return model | {"weights": axes @ model["weights"]}
