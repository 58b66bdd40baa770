"""What a search should find: each query's true neighbours."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hashindex.errors import InputError
from hashindex.hashers.space import Space, widened
from hashindex.kernels.training.nearest import References
from hashindex.learning.job import Job, block_rows
from hashindex.learning.neighbors import Nearest, directions_of, squared_norms
from hashindex.runtime.threads import run_tasks, spans
from hashindex.sources.detection import open_matrix, origin_of
from hashindex.sources.source import Source

_QUERY_BLOCK = 128
_MOST_TIES = 4_096  # rows kept beyond the k nearest for being exactly as near as the k-th
_ROUNDING = 1e-5  # bounds the error of a float32 score, relative to the squared lengths in it


class TrueNeighbors(NamedTuple):
    """Queries and their true neighbours, sorted by row."""

    queries: np.ndarray
    rows: np.ndarray

    @classmethod
    def sorted(cls, queries: np.ndarray, rows: np.ndarray) -> TrueNeighbors:
        order = np.argsort(rows, kind="stable")
        return cls(queries[order], rows[order])

    def between(self, start: int, stop: int) -> TrueNeighbors:
        """Those of some rows, which are numbered from 0 again."""
        first, last = np.searchsorted(self.rows, [start, stop])
        return TrueNeighbors(self.queries[first:last], self.rows[first:last] - start)


class _Search:
    """Float32 products pick a batch's candidates, and float64 differences rank them."""

    def __init__(
        self, queries: np.ndarray, first_query: int, k: int, space: Space, by_product: bool
    ) -> None:
        self._k, self._unit, self._first_query = k, space.unit, first_query
        self._exact, self._by_product = widened(queries, space.unit), by_product
        # Centring the rows changes all of a query's products alike; centring the query would not.
        self._rows = (
            directions_of(self._exact).astype(np.float32)
            if by_product
            else space.standardise(queries)
        )
        self._longest = 0.0  # of the rows so far, which bounds the rounding of a product
        self._found = Nearest(self._rows, k)
        self._full = np.zeros(len(queries), bool)  # of ties, so that only nearer rows matter
        self._kept = np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0)

    def meet(
        self, references: References, vectors: np.ndarray, row_numbers: np.ndarray, longest: float
    ) -> None:
        self._longest = max(self._longest, longest)
        near = self._found.meet_and_list(references, self._bounds())
        if len(near.columns) > 4 * self._k * len(self._rows):  # list again, by the new bounds
            near = Nearest(self._rows, 1).meet_and_list(references, self._bounds())
        queries = np.repeat(np.arange(len(self._rows)), np.diff(near.offsets))
        distances = np.empty(len(queries))
        for start, stop in spans(len(queries), block_rows(8 * vectors.shape[1])):
            candidates = widened(vectors[near.columns[start:stop]], self._unit)
            own = self._exact[queries[start:stop]]
            if self._by_product:
                distances[start:stop] = -np.einsum("ij,ij->i", candidates, own)
            else:
                distances[start:stop] = squared_norms(candidates - own)
        new = queries, row_numbers[near.columns], distances
        self._keep_nearest(*map(np.concatenate, zip(self._kept, new, strict=True)))

    def pairs(self) -> tuple[np.ndarray, np.ndarray]:
        return self._first_query + self._kept[0], self._kept[1]

    def _bounds(self) -> np.ndarray:
        worst = self._found.scores[:, 0]
        size = self._longest if self._by_product else squared_norms(self._rows)
        margin = _ROUNDING * (size + np.abs(worst)) + 1e-30
        return worst + np.where(self._full, margin, -margin)

    def _keep_nearest(self, queries: np.ndarray, rows: np.ndarray, distances: np.ndarray) -> None:
        order = np.lexsort((distances, queries))
        queries, rows, distances = queries[order], rows[order], distances[order]
        sizes = np.bincount(queries, minlength=len(self._rows))
        firsts = (sizes.cumsum() - sizes)[queries]
        kth = distances[firsts + np.minimum(sizes[queries], self._k) - 1]
        keep = distances <= kth + 1e-12 * np.abs(kth)
        keep &= np.arange(len(queries)) - firsts < self._k + _MOST_TIES
        self._kept = queries[keep], rows[keep], distances[keep]
        self._full = np.bincount(queries[keep], minlength=len(sizes)) == self._k + _MOST_TIES


def exact_neighbors(
    source: Source, queries: np.ndarray, k: int, metric: str, max_bytes: int, job: Job
) -> TrueNeighbors:
    """Each query's k nearest rows, with any that tie with the k-th, in one pass over the source."""
    unit, by_product = metric == "cosine", metric == "ip"
    exact = widened(queries, unit)
    space = Space(unit, exact.mean(axis=0), 1 / (float(np.abs(exact).max()) or 1))
    searches = [
        _Search(queries[a:b], a, k, space, by_product) for a, b in spans(len(queries), _QUERY_BLOCK)
    ]
    for first, batch in source.batches(max_bytes):
        for start, stop in spans(len(batch), 4 * block_rows(4 * source.width)):
            vectors, row_numbers = batch[start:stop], first + np.arange(start, stop)
            rows = space.standardise(vectors, first + start)
            longest = float(np.sqrt(squared_norms(rows).max())) if by_product else 0.0
            block = References.of(rows, by_product=by_product), vectors, row_numbers, longest
            tasks = [partial(search.meet, *block) for search in searches]
            for _ in run_tasks(tasks, job.threads):
                pass
            job.progress("exact search", first + stop, source.n_rows)
    found = zip(*(search.pairs() for search in searches), strict=True)
    return TrueNeighbors.sorted(*map(np.concatenate, found))


def listed_neighbors(
    neighbors: Any, array: str | None, n_queries: int, n_rows: int, k: int
) -> TrueNeighbors:
    """The first k columns of a matrix of row numbers, given as an array or a path."""
    matrix = open_matrix(origin_of(neighbors), array)
    if matrix.dtype.kind not in "iu" or len(matrix.shape) != 2 or matrix.shape[0] != n_queries:
        raise InputError(
            f"neighbors must be whole numbers with a row for each of the {n_queries:,} queries, "
            f"not {matrix.dtype} of shape {matrix.shape}"
        )
    if matrix.shape[1] < k:
        raise InputError(
            f"neighbors lists {matrix.shape[1]} for each query, not {k}; "
            "lower n_neighbors (--n-neighbors)"
        )
    rows = np.sort(matrix.read(0, n_queries)[:, :k].astype(np.int64))
    wrong = (rows[:, 0] < 0) | (rows[:, -1] >= n_rows) | (np.diff(rows) == 0).any(axis=1)
    if wrong.any():
        raise InputError(
            f"row {wrong.argmax():,} of neighbors must hold distinct row numbers from 0 to "
            f"{n_rows - 1:,}; check that it belongs to this source"
        )
    return TrueNeighbors.sorted(np.repeat(np.arange(n_queries), k), rows.ravel())
