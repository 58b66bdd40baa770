"""Asymmetric inner-product binary coding (Shen, Liu, Zhang, Yang and Shen, 2015)."""

from typing import TYPE_CHECKING

from hashindex.hashers.base import Hasher
from hashindex.hashers.encoders import Model, through_mean

if TYPE_CHECKING:
    from hashindex.hashers.training import Training

_ANCHORS, _SIMILAR_SHARE = 4_096, 0.05


class AIBC(Hasher):
    """ASH's forerunner: no sparse codes, no orthogonality, and similarity by inner product.

    Args:
        n_bits, metric, random_state: As for `Hasher`.
        train_size: As for `Hasher`; "all" adds three passes over every row.
    """

    streams = True

    def _learn(self, training: Training) -> Model:
        from hashindex.hashers.passes import alternate
        from hashindex.learning.alternation import Rounds
        from hashindex.learning.anchors import Neighborhoods, ProductAnchors
        from hashindex.learning.rotation import itq_hyperplanes

        subspace = training.subspace()
        start = itq_hyperplanes(subspace, training.n_bits, training.job)
        sizes = Neighborhoods(_ANCHORS, _SIMILAR_SHARE)
        rounds = Rounds(n_rounds=10, row_weight=100, anchor_weight=100, orthogonal=False)
        learned = alternate(training, subspace, start, ProductAnchors, sizes, rounds)
        return through_mean(subspace.axes @ learned.weights)
