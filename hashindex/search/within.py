"""Finds every row within a true distance, by top-k searches of the vector engine.

A query whose k-th hit is still within the distance may have more, and is searched again with a
larger k. Those searches pass over rows that are well beyond the distance, and so end early for a
query that has none near it.
"""

import math
from collections.abc import Iterator

import numpy as np

from hashindex.runtime.memory import rows_within
from hashindex.search.contract import Engine, Page
from hashindex.search.query import Query

_FIRST_K, _GROWTH = 16, 8
# The engine's recall is calibrated on hits that mostly lie well inside its bound, and pairs crowd
# at the limit. So the bound is this many times wider. An inner product has no scale, so no bound.
_WIDENINGS = {"l2": math.sqrt(2), "cosine": 2.0}
_HIT_BYTES = 64  # in the engine's pages, their joined copy, and the page that is given
_FIRST_BATCH = 64  # batches grow, so that a caller who has seen enough loses little


class RangeEngine:
    def __init__(self, nearest: Engine, metric: str, n_rows: int, max_bytes: int) -> None:
        self._nearest, self._n_rows, self._max_bytes = nearest, n_rows, max_bytes
        self._widening = _WIDENINGS.get(metric)

    def pages(self, vectors: np.ndarray, query: Query, first_row: int = 0) -> Iterator[Page]:
        return self._pages(vectors, query._replace(k=_FIRST_K), first_row)

    def _pages(self, vectors: np.ndarray, query: Query, first_row: int) -> Iterator[Page]:
        room = self._max_bytes // 8  # the hits of each smaller k are held meanwhile
        k = min(query.k, self._n_rows)
        most = rows_within(room, k * _HIT_BYTES + vectors[:1].nbytes)
        start, size = 0, min(most, max(1, _FIRST_BATCH * _FIRST_K // query.k))
        while start < len(vectors):
            for page in self._batch(vectors[start : start + size], query, first_row + start):
                yield page._replace(first_query=start + page.first_query)
            start, size = start + size, min(most, 4 * size)

    def _batch(self, vectors: np.ndarray, query: Query, first_row: int) -> Iterator[Page]:
        bound = query.distance * self._widening if self._widening else math.inf
        pages = list(self._nearest.pages(vectors, query._replace(distance=bound), first_row))
        distances = np.concatenate([page.distances for page in pages]).reshape(len(vectors), -1)
        positions = np.concatenate([page.positions for page in pages]).reshape(len(vectors), -1)
        del pages
        is_hit = distances <= np.float32(query.distance)
        counts = is_hit.sum(axis=1)
        is_full = (counts == query.k) & (query.k < self._n_rows)
        is_hit[is_full] = False

        def page_of(start: int, stop: int, wider: Page | None) -> Page:
            """The hits of a run of queries. `wider` has those of the full ones among them."""
            run = slice(start, stop)
            own = distances[run][is_hit[run]], positions[run][is_hit[run]]
            if wider is None:
                return Page(start, 0, np.append(0, counts[run].cumsum()), *own)
            counts[run][is_full[run]] = np.diff(wider.lims)
            is_wider = is_full[run].repeat(counts[run])
            hits = map(
                _interleaved, own, (wider.distances, wider.positions), [is_wider] * 2, strict=True
            )
            return Page(start, 0, np.append(0, counts[run].cumsum()), *hits)

        full, start = np.flatnonzero(is_full), 0
        for wider in self._pages(vectors[full], query._replace(k=query.k * _GROWTH), first_row):
            stop = int(full[wider.first_query + len(wider.lims) - 2]) + 1
            yield page_of(start, stop, wider)
            start = stop
        if start < len(vectors):
            yield page_of(start, len(vectors), None)


def _interleaved(first: np.ndarray, second: np.ndarray, is_second: np.ndarray) -> np.ndarray:
    joined = np.empty(len(is_second), first.dtype)
    joined[~is_second], joined[is_second] = first, second
    return joined
