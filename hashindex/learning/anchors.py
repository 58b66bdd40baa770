"""Ties rows to anchors: ASH's similarity matrix S and sparse codes C, a block of rows at a time."""

from typing import Any, NamedTuple

import numpy as np

from hashindex.kernels.training.lasso import solve_lassos
from hashindex.kernels.training.nearest import References
from hashindex.learning.job import Job
from hashindex.learning.neighbors import Nearest, nearest, squared_norms, without_self
from hashindex.learning.sparse import SparseRows

_CODING_ANCHORS = 16
LASSO_PENALTY = 0.05  # of a row's largest correlation


class Ties(NamedTuple):
    similar: SparseRows  # S
    coefficients: SparseRows  # C


class Anchors:
    """Random rows of the sample. Two rows are similar when they are nearer than `threshold`."""

    SIMILAR_SHARE = 500 / 60_000  # the paper's 500 neighbours among CIFAR-10's rows
    BY_PRODUCT = False

    def __init__(self, rows: np.ndarray, row_numbers: np.ndarray, count: int, job: Job) -> None:
        chosen = job.choose(len(rows), count)
        self.rows, self.row_numbers = rows[chosen], row_numbers[chosen]
        self._n_similar = max(1, round(len(chosen) * self.SIMILAR_SHARE))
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
        found = Nearest(rows, min(_CODING_ANCHORS + 1, len(self.rows)))
        bounds = (squared_norms(rows) - self.threshold**2) / 2
        similar = found.meet_and_list(self._references, bounds)
        _, neighbors = found.result()
        neighbors = without_self(neighbors, self.row_numbers[neighbors] == row_numbers[:, None])
        coefficients = np.empty(neighbors.shape, np.float32)
        solve_lassos(rows, self.rows, neighbors, LASSO_PENALTY, coefficients)
        return Ties(similar, SparseRows.even(neighbors, coefficients))


class ProductAnchors(Anchors):
    """AIBC's ties: a row is similar to the anchors of largest inner product, and C is zero."""

    SIMILAR_SHARE = 0.05
    BY_PRODUCT = True

    def tie(self, rows: np.ndarray, row_numbers: np.ndarray) -> Ties:
        found = Nearest(rows, self._n_similar)
        found.meet(self._references)
        return Ties(SparseRows.even(found.result()[1]), SparseRows.even(np.empty((len(rows), 0))))
