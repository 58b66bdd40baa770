"""Locality-sensitive hashing by random hyperplanes (Charikar, 2002)."""

from typing import TYPE_CHECKING

from hashindex.hashers.base import Hasher
from hashindex.hashers.encoders import Model, through_mean

if TYPE_CHECKING:
    from hashindex.hashers.training import Training


class LSH(Hasher):
    """Random hyperplanes through the mean, made orthogonal so that distances vary less.

    Args:
        n_bits, metric, random_state, train_size: As for `Hasher`.
    """

    def _learn(self, training: Training) -> Model:
        from hashindex.learning.rotation import random_rotation

        return through_mean(random_rotation(training.rows.shape[1], training.n_bits, training.job))
