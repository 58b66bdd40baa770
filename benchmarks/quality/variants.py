"""The refinement with one part changed, for the ablation."""

from functools import partial

import numpy as np

import hashindex as hi
from hashindex.kernels.training.lasso import solve_lassos
from hashindex.learning.density import density_cutoff, find_peaks
from hashindex.learning.neighbors import nearest
from hashindex.learning.ranking import Batches


class SparseNeighbors(Batches):
    """Draws each neighbour in proportion to its size in the query's lasso code."""

    def __init__(self, rows, job):
        super().__init__(rows, job)
        self._weights = np.empty(self.neighbors.shape, np.float32)
        solve_lassos(rows, rows, self.neighbors.astype(np.int64), 0.05, self._weights)

    def delays(self, queries):
        weights = np.abs(self._weights[queries]) + 1e-6
        return self.rng.exponential(size=weights.shape) / weights


class PeakNegatives(Batches):
    """Queries come in fours from one density peak's cluster, and supply each other's negatives."""

    def __init__(self, rows, job):
        super().__init__(rows, job)
        some = job.subsample(rows, 10_000)
        peaks = find_peaks(some, 256, density_cutoff(some, 0.02, job), job)
        self._clusters = peaks.clusters[nearest(rows, some, 1, job)[1][:, 0]]
        self._order, self._sizes = self._clusters.argsort(), np.bincount(self._clusters)

    def queries(self):
        clusters = self._clusters[super().queries()[::4]].repeat(4)[: self.n_queries]
        return self._order[
            self._sizes.cumsum()[clusters] - 1 - self.rng.integers(self._sizes[clusters])
        ]


class HardNegatives(Batches):
    """Adds, for each query, the row with the nearest code among 4,096, unless it is a neighbour."""

    _n_drawn = 0

    def draw(self, network):
        def codes(rows):
            return np.sign(network.forward(self.rows[rows])[0])

        if self._n_drawn % 32 == 0:
            self._pool = self.rng.integers(len(self.rows), size=4_096)
            self._pool_codes = codes(self._pool)
        self._n_drawn += 1
        batch = super().draw(network)
        queries = batch[: self.n_queries]
        found = self._pool[(codes(queries) @ self._pool_codes.T).argmax(axis=1)]
        is_near = (found == queries) | (self.neighbors[queries] == found[:, None]).any(axis=1)
        return np.append(batch, found[~is_near])


class FromITQ(hi.ASH):
    """Skips the published steps."""

    def _published(self, training, subspace, start):
        return start


def _drawing(batches):
    return type(batches.__name__, (hi.ASH,), {"_batches": staticmethod(batches)})


VARIANTS = {
    "ASH, refined straight from ITQ": FromITQ,
    "ASH, no hidden units": partial(hi.ASH, hidden_units=0),
    "ASH, 512 hidden units": partial(hi.ASH, hidden_units=512),
    "ASH, 16,384 rows": partial(hi.ASH, train_size=16_384),
    "ASH, neighbours by sparse codes": _drawing(SparseNeighbors),
    "ASH, negatives by density peaks": _drawing(PeakNegatives),
    "ASH, negatives by nearest code": _drawing(HardNegatives),
}
