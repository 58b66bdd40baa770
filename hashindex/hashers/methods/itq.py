"""Iterative quantisation (Gong, Lazebnik, Gordo and Perronnin, 2013)."""

from typing import TYPE_CHECKING

from hashindex.hashers.base import Hasher
from hashindex.hashers.encoders import Model, through_mean

if TYPE_CHECKING:
    from hashindex.hashers.training import Training


class ITQ(Hasher):
    """The top principal axes, rotated so that rows lie close to corners of the hypercube.

    Args:
        n_bits, metric, random_state, train_size: As for `Hasher`.

    Example:
        >>> import hashindex as hi, numpy as np
        >>> vectors = np.random.default_rng(0).normal(size=(200, 16))
        >>> hi.ITQ(n_bits=16).fit_transform(vectors).shape
        (200, 2)
    """

    def _learn(self, training: Training) -> Model:
        from hashindex.learning.rotation import itq_hyperplanes

        subspace = training.subspace()
        return through_mean(
            subspace.axes @ itq_hyperplanes(subspace, training.n_bits, training.job)
        )
