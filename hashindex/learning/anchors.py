"""Ties rows to anchors: ASH's similarity matrix S and sparse codes C, a block of rows at a time."""

from typing import Any, NamedTuple

import numpy as np

from hashindex.kernels.training.lasso import solve_lassos
from hashindex.kernels.training.nearest import References
from hashindex.learning.job import Job
from hashindex.learning.neighbors import Nearest, nearest, squared_norms, without_self
from hashindex.learning.sparse import SparseRows


class Neighborhoods(NamedTuple):
    """How many anchors there are, and how many of them a row is tied to."""

    n_anchors: int
    similar_share: float  # of the anchors, for an average row
    n_coding_anchors: int = 0  # the nearest, over which a row's lasso is solved
    lasso_penalty: float = 0  # as a share of the row's largest correlation


class Ties(NamedTuple):
    similar: SparseRows  # S
    coefficients: SparseRows  # C


class Anchors:
    """Random rows of the sample. Two rows are similar when they are nearer than `threshold`."""

    BY_PRODUCT = False

    def __init__(
        self, rows: np.ndarray, row_numbers: np.ndarray, sizes: Neighborhoods, job: Job
    ) -> None:
        self._sizes, chosen = sizes, job.choose(len(rows), sizes.n_anchors)
        self.rows, self.row_numbers = rows[chosen], row_numbers[chosen]
        self._n_similar = max(1, round(len(chosen) * sizes.similar_share))
        self._references = References.of(self.rows, by_product=self.BY_PRODUCT)
        if not self.BY_PRODUCT:
            distances, _ = nearest(job.subsample(rows, 1024), self.rows, self._n_similar + 1, job)
            self.threshold = float(np.sqrt(distances[:, -1]).mean())

    def __getstate__(self) -> dict[str, Any]:
        # The references' layout depends on the processor, and a worker may have another.
        return vars(self) | {"_references": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._references = References.of(self.rows, by_product=self.BY_PRODUCT)

    def tie(self, rows: np.ndarray, row_numbers: np.ndarray) -> Ties:
        found = Nearest(rows, min(self._sizes.n_coding_anchors + 1, len(self.rows)))
        bounds = (squared_norms(rows) - self.threshold**2) / 2
        similar = found.meet_and_list(self._references, bounds)
        _, neighbors = found.result()
        neighbors = without_self(neighbors, self.row_numbers[neighbors] == row_numbers[:, None])
        coefficients = np.empty(neighbors.shape, np.float32)
        solve_lassos(rows, self.rows, neighbors, self._sizes.lasso_penalty, coefficients)
        return Ties(similar, SparseRows.even(neighbors, coefficients))


class ProductAnchors(Anchors):
    """AIBC's ties: a row is similar to the anchors of largest inner product, and C is zero."""

    BY_PRODUCT = True

    def tie(self, rows: np.ndarray, row_numbers: np.ndarray) -> Ties:
        found = Nearest(rows, self._n_similar)
        found.meet(self._references)
        return Ties(SparseRows.even(found.result()[1]), SparseRows.even(np.empty((len(rows), 0))))
