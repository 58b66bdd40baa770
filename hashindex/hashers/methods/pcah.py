"""PCA hashing (Wang, Zhang, Jing and Ma, 2006)."""

from typing import TYPE_CHECKING

from hashindex.errors import InputError
from hashindex.hashers.base import Hasher
from hashindex.hashers.encoders import Model, through_mean

if TYPE_CHECKING:
    from hashindex.hashers.training import Training


class PCAH(Hasher):
    """The signs of the top principal components, so at most one bit for each dimension.

    Args:
        n_bits: The code length; at most the dimension. By default the dimension, up to 256.
        metric, random_state, train_size: As for `Hasher`.
    """

    def code_length(self, n_features: int) -> int:
        """The bits that `fit` would learn. Refuses more than there are dimensions.

        Args:
            n_features: The dimension.
        """
        if self.n_bits is not None and self.n_bits > n_features:
            raise InputError(
                f"PCAH makes at most one bit for each of the {n_features:,} dimensions, not "
                f"{self.n_bits:,}; shorten the codes or use another method"
            )
        return min(super().code_length(n_features), n_features)

    def _learn(self, training: Training) -> Model:
        from hashindex.learning.pca import principal_axes

        return through_mean(principal_axes(training.rows, training.n_bits, training.job)[0])
