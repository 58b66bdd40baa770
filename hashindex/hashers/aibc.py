"""Asymmetric inner-product binary coding (Shen, Liu, Zhang, Yang and Shen, 2015)."""

from typing import TYPE_CHECKING

from hashindex.hashers.ash import PAPER_ANCHORS, PAPER_WIDTH
from hashindex.hashers.base import Hasher
from hashindex.hashers.encoders import Model, through_mean

if TYPE_CHECKING:
    from hashindex.hashers.training import Training


class AIBC(Hasher):
    """ASH's forerunner: no sparse codes, no orthogonality, and similarity by inner product."""

    streams = True

    def _working_width(self, n_bits: int) -> int:
        return max(PAPER_WIDTH, n_bits)

    def _learn(self, training: "Training") -> Model:
        from hashindex.hashers.passes import alternate, principal_start
        from hashindex.learning.anchors import ProductAnchors

        subspace, start = training.subspace(), principal_start(training)
        learned = alternate(
            training, subspace, start, ProductAnchors, PAPER_ANCHORS, orthogonal=False
        )
        return through_mean(subspace.axes @ learned.weights)
