"""PCA hashing with a random rotation (Jégou, Douze, Schmid and Pérez, 2010)."""

from typing import TYPE_CHECKING

from hashindex.hashers.base import Hasher
from hashindex.hashers.encoders import Model, through_mean

if TYPE_CHECKING:
    from hashindex.hashers.training import Training


class RR(Hasher):
    """The top principal axes, rotated at random to spread their variance over the bits.

    Args:
        n_bits, metric, random_state, train_size: As for `Hasher`.
    """

    def _learn(self, training: Training) -> Model:
        from hashindex.learning.pca import principal_axes
        from hashindex.learning.rotation import random_rotation

        axes, _ = principal_axes(training.rows, training.n_bits, training.job)
        return through_mean(axes @ random_rotation(axes.shape[1], training.n_bits, training.job))
