"""Asymmetric sparse hashing (Gao, Shen, Yang, Xu, Li and Shen, 2017)."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from hashindex.errors import InputError
from hashindex.hashers.encoders import Model, TwoSidedHyperplanes, through_mean
from hashindex.hashers.refined import RefinedHasher
from hashindex.validation import real_number, whole_number

if TYPE_CHECKING:
    from hashindex.hashers.training import Training
    from hashindex.learning.alternation import Alternation
    from hashindex.learning.pca import Subspace

_PAPER_ANCHORS = 10_000
_PAPER_WIDTH = 1_024
# Enough for a start that the refinement then moves far from, or for a map of few dimensions.
_FEW_ANCHORS, _FEW_ROWS, _FEW_VALUES = 2_048, 16_384, 2**21


@dataclass(eq=False, kw_only=True)
class ASH(RefinedHasher):
    """Codes that keep rows' similarities to anchors, and their sparse reconstructions from them.

    Unlike the paper, the similarities are scaled to the code length, and no step can raise the
    objective.

    Args:
        n_bits, metric, random_state: As for `Hasher`.
        train_size: As for `Hasher`. By default the refinement reads more rows than the sample, and
            trains for up to about a minute. "all" refines on every row, or for the objective
            "paper" adds three passes over them.
        objective: "neighbors" refines the published method's result for the recall of true
            neighbours, and "paper" is the published method alone. "clusters" retrieves items of
            the same kind in place of the very nearest ones: the published method runs in a
            diffusion map. It never sees labels, and has 256 hidden units at any code length.
        hidden_units: Rectified units that bend the hyperplanes, which raises recall and slows
            encoding. By default 256 under 128 bits, and otherwise none.
        n_anchors: How many rows serve as anchors; at most all of the sample. By default 10,000
            for the objective "paper", and otherwise 2,048.
        orthogonal: False drops the constraint on the hash functions: the paper's ASH-NO.
        two_sided: Encode stored rows with the anchors' function and queries with the rows'. A
            vector then no longer finds itself at distance 0. Only for the objective "paper".
        n_rounds: The rounds of the alternation on the sample.
        row_weight, anchor_weight: The paper's λ and β, which tie the rows' and the anchors' codes
            to their hash functions. Rows are scaled to a mean squared length of 1.
        similar_share: The share of the anchors to which an average row counts as similar. The
            default is the paper's 500 neighbours among 60,000 rows.
        n_coding_anchors: How many of its nearest anchors a row's sparse code may use.
        lasso_penalty: The sparse codes' penalty, as a share of a row's largest correlation with
            those anchors. At 1 they are all zero.

    Example:
        >>> import hashindex as hi, numpy as np
        >>> vectors = np.random.default_rng(0).normal(size=(200, 16))
        >>> hi.ASH(n_bits=32, metric="cosine").fit_transform(vectors).shape
        (200, 4)
    """

    n_anchors: int | None = None
    orthogonal: bool = True
    two_sided: bool = False
    n_rounds: int = 10
    row_weight: float = 100.0
    anchor_weight: float = 100.0
    similar_share: float = 500 / 60_000
    n_coding_anchors: int = 16
    lasso_penalty: float = 0.05

    streaming_objectives: ClassVar = ("neighbors", "paper")
    encoders: ClassVar = (*RefinedHasher.encoders, TwoSidedHyperplanes)

    def _check_params(self) -> None:
        super()._check_params()
        if self.n_anchors is not None:
            # Sparse rows number their columns in 16 bits.
            self.n_anchors = whole_number(self.n_anchors, "n_anchors", 1, 2**16)
        self.n_rounds = whole_number(self.n_rounds, "n_rounds", 1)
        self.row_weight = real_number(self.row_weight, "row_weight", 0, 1e12)
        self.anchor_weight = real_number(self.anchor_weight, "anchor_weight", 0, 1e12)
        self.similar_share = real_number(self.similar_share, "similar_share", 0, 0.5)
        self.n_coding_anchors = whole_number(self.n_coding_anchors, "n_coding_anchors", 1, 64)
        self.lasso_penalty = real_number(self.lasso_penalty, "lasso_penalty", 0.001, 1)
        for name in ("orthogonal", "two_sided"):
            if not isinstance(value := getattr(self, name), bool | np.bool_):
                raise InputError(f"{name} must be True or False, not {value!r}")
            setattr(self, name, bool(value))
        if self.two_sided and self.objective != "paper":
            raise InputError('two_sided needs objective="paper"; the others learn one function')

    def _working_width(self, n_bits: int) -> int:
        if self.objective == "paper":
            return max(_PAPER_WIDTH, n_bits)
        return super()._working_width(n_bits)

    def _learn_paper(self, training: Training) -> Model:
        from hashindex.hashers.passes import principal_start

        subspace = training.subspace()
        learned = self._alternate(training, subspace, principal_start(training), _PAPER_ANCHORS)
        weights = subspace.axes @ learned.weights
        if self.two_sided:
            return through_mean(subspace.axes @ learned.anchor_weights) | {"query_weights": weights}
        return through_mean(weights)

    def _published(self, training: Training, subspace: Subspace, start: np.ndarray) -> np.ndarray:
        n_rows = min(_FEW_ROWS, max(2 * _FEW_ANCHORS, _FEW_VALUES // len(start)))
        return self._alternate(training, subspace, start, _FEW_ANCHORS, n_rows).weights

    def _alternate(
        self,
        training: Training,
        subspace: Subspace,
        start: np.ndarray,
        usual_anchors: int,
        most_rows: int | None = None,
    ) -> Alternation:
        from hashindex.hashers.passes import alternate
        from hashindex.learning.alternation import Rounds
        from hashindex.learning.anchors import Anchors, Neighborhoods

        n_anchors = self.n_anchors or usual_anchors
        sizes = Neighborhoods(
            n_anchors, self.similar_share, self.n_coding_anchors, self.lasso_penalty
        )
        rounds = Rounds(self.n_rounds, self.row_weight, self.anchor_weight, self.orthogonal)
        return alternate(training, subspace, start, Anchors, sizes, rounds, most_rows)
