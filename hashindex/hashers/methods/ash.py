"""Asymmetric sparse hashing (Gao, Shen, Yang, Xu, Li and Shen, 2017)."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from hashindex.errors import InputError
from hashindex.hashers.encoders import Model, TwoSidedHyperplanes, through_mean
from hashindex.hashers.refined import HIDDEN_UNITS, RefinedHasher
from hashindex.validation import real_number, whole_number

if TYPE_CHECKING:
    from hashindex.hashers.training import Training
    from hashindex.learning.alternation import Alternation
    from hashindex.learning.pca import Subspace

_PAPER_ANCHORS = 10_000
_PAPER_WIDTH = 1_024
# Enough for a start that the refinement then moves far from.
_START_ANCHORS, _START_ROWS = 2_048, 8_192
_OF_ALTERNATION = (
    *("n_anchors", "orthogonal", "n_rounds", "row_weight", "anchor_weight"),
    *("similar_share", "n_coding_anchors", "lasso_penalty"),
)


@dataclass(eq=False, kw_only=True)
class ASH(RefinedHasher):
    """Codes that keep rows' similarities to anchors, and their sparse reconstructions from them.

    Unlike the paper, the similarities are scaled to the code length, and no step can raise the
    objective.

    Args:
        n_bits, metric, random_state: As for `Hasher`.
        train_size: As for `Hasher`; "all" adds three passes over every row.
        objective: "neighbors" refines the published method's result for the recall of true
            neighbours, and "paper" is the published method alone. "clusters" retrieves items of
            the same kind in place of the very nearest ones; it never sees labels, and has 256
            hidden units at any code length.
        hidden_units: Rectified units that bend the hyperplanes, which raises recall and slows
            encoding. By default 256 under 128 bits, and otherwise none.
        n_anchors: How many rows serve as anchors; at most all of the sample. By default 10,000,
            or 2,048 for the objective "neighbors".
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

    objectives: ClassVar = (*RefinedHasher.objectives, "clusters")
    encoders: ClassVar = (*RefinedHasher.encoders, TwoSidedHyperplanes)
    streams: ClassVar = True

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
        given = [name for name in _OF_ALTERNATION if getattr(self, name) != getattr(ASH, name)]
        given += ['train_size="all"'] if self.train_size == "all" else []
        if self.objective == "clusters" and given:
            raise InputError(
                'objective "clusters" learns from a graph of the sample, so the settings of the '
                f"alternation do not apply; leave out {', '.join(given)}"
            )

    def _working_width(self, n_bits: int) -> int:
        if self.objective == "paper":
            return max(_PAPER_WIDTH, n_bits)
        return super()._working_width(n_bits)

    def _learn(self, training: Training) -> Model:
        from hashindex.hashers.passes import principal_start

        if self.objective == "neighbors":
            return self._learn_neighbors(training)
        if self.objective == "clusters":
            from hashindex.learning.diffusion import learn_clusters

            n_units = HIDDEN_UNITS if self.hidden_units is None else self.hidden_units
            return learn_clusters(training.subspace(), training.n_bits, n_units, training.job)
        subspace = training.subspace()
        learned = self._alternate(training, subspace, principal_start(training), _PAPER_ANCHORS)
        weights = subspace.axes @ learned.weights
        if self.two_sided:
            return through_mean(subspace.axes @ learned.anchor_weights) | {"query_weights": weights}
        return through_mean(weights)

    def _published(self, training: Training, subspace: Subspace, start: np.ndarray) -> np.ndarray:
        return self._alternate(training, subspace, start, _START_ANCHORS, _START_ROWS).weights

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
