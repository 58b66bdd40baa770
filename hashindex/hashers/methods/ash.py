"""Asymmetric sparse hashing (Gao, Shen, Yang, Xu, Li and Shen, 2017)."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from hashindex.errors import InputError
from hashindex.hashers.encoders import Model, TwoSidedHyperplanes, through_mean
from hashindex.hashers.refined import HIDDEN_UNITS, RefinedHasher
from hashindex.validation import whole_number

if TYPE_CHECKING:
    from hashindex.hashers.training import Training
    from hashindex.learning.pca import Subspace

_PAPER_ANCHORS = 10_000
_PAPER_WIDTH = 1_024
# Enough for a start that the refinement then moves far from.
_START_ANCHORS, _START_ROWS = 2_048, 8_192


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

    Example:
        >>> import hashindex as hi, numpy as np
        >>> vectors = np.random.default_rng(0).normal(size=(200, 16))
        >>> hi.ASH(n_bits=32, metric="cosine").fit_transform(vectors).shape
        (200, 4)
    """

    n_anchors: int | None = None
    orthogonal: bool = True
    two_sided: bool = False

    objectives: ClassVar = (*RefinedHasher.objectives, "clusters")
    encoders: ClassVar = (*RefinedHasher.encoders, TwoSidedHyperplanes)
    streams: ClassVar = True

    def _check_params(self) -> None:
        super()._check_params()
        if self.n_anchors is not None:
            # Sparse rows number their columns in 16 bits.
            self.n_anchors = whole_number(self.n_anchors, "n_anchors", 1, 2**16)
        for name in ("orthogonal", "two_sided"):
            if not isinstance(value := getattr(self, name), bool | np.bool_):
                raise InputError(f"{name} must be True or False, not {value!r}")
            setattr(self, name, bool(value))
        if self.two_sided and self.objective != "paper":
            raise InputError('two_sided needs objective="paper"; the others learn one function')
        alternation_set = self.n_anchors or not self.orthogonal or self.train_size == "all"
        if self.objective == "clusters" and alternation_set:
            raise InputError(
                'objective "clusters" learns from a graph of the sample, so n_anchors, orthogonal '
                'and train_size="all" do not apply; leave them out'
            )

    def _working_width(self, n_bits: int) -> int:
        if self.objective == "paper":
            return max(_PAPER_WIDTH, n_bits)
        return super()._working_width(n_bits)

    def _learn(self, training: "Training") -> Model:
        from hashindex.hashers.passes import alternate, principal_start
        from hashindex.learning.anchors import Anchors

        if self.objective == "neighbors":
            return self._learn_neighbors(training)
        if self.objective == "clusters":
            from hashindex.learning.diffusion import learn_clusters

            n_units = HIDDEN_UNITS if self.hidden_units is None else self.hidden_units
            return learn_clusters(training.subspace(), training.n_bits, n_units, training.job)
        subspace = training.subspace()
        start, n_anchors = principal_start(training), self.n_anchors or _PAPER_ANCHORS
        learned = alternate(training, subspace, start, Anchors, n_anchors, self.orthogonal)
        weights = subspace.axes @ learned.weights
        if self.two_sided:
            return through_mean(subspace.axes @ learned.anchor_weights) | {"query_weights": weights}
        return through_mean(weights)

    def _published(
        self, training: "Training", subspace: "Subspace", start: np.ndarray
    ) -> np.ndarray:
        from hashindex.hashers.passes import alternate
        from hashindex.learning.anchors import Anchors

        n_anchors = self.n_anchors or _START_ANCHORS
        return alternate(
            training, subspace, start, Anchors, n_anchors, self.orthogonal, _START_ROWS
        ).weights
