"""Measures how many true neighbours an index finds when it has only codes to rank by.

A few rows are the queries. Their true neighbours among all other rows are found while the build
reads the source to encode it, so that nothing is read twice. The finished index is then searched.
"""

import logging
import threading
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hashindex.hashers.base import Hasher
from hashindex.hashers.encoders import Affine
from hashindex.hashers.space import Space
from hashindex.learning.neighbors import directions_of, squared_norms
from hashindex.results import Neighbors
from hashindex.runtime.cluster import run_on
from hashindex.runtime.threads import spans
from hashindex.sources.source import Source
from hashindex.store.snapshot import Snapshot
from hashindex.writing.resources import Resources

logger = logging.getLogger("hashindex.build")

_K = 10
_KEPT = 48  # rows for each query: itself, its neighbours, and any that tie with the last
_TIE = 1e-6  # scores are near 1, in float32
# A query costs each row as much as one more bit would, so a large build takes fewer.
_LEAST_QUERIES, _MOST_QUERIES, _PRODUCTS = 48, 256, 2**32
_BLOCK_ROWS, _READ_BYTES, _TASK_BYTES = 1_024, 4 * 2**20, 256 * 2**20


class _Candidates(NamedTuple):
    queries: np.ndarray
    rows: np.ndarray
    scores: np.ndarray  # higher is nearer


class _ExactSearch:
    """Each query's nearest of the rows met so far; of equals, the first. Threads may share it."""

    def __init__(self, queries: np.ndarray, space: Space, by_product: bool) -> None:
        self.settings = queries, space, by_product
        wide = queries.astype(np.float64)
        weights = directions_of(wide) if by_product else space.standardise(queries)
        self._products = Affine.of(weights.T, np.zeros(len(queries)))
        shape = len(queries), _KEPT
        self._kept = np.full(shape, -1), np.full(shape, -np.inf, np.float32)
        self._waiting: list[_Candidates] = []
        self._lock = threading.Lock()

    def meet(self, vectors: np.ndarray, first_row: int) -> None:
        _, space, by_product = self.settings
        for start, stop in spans(len(vectors), _BLOCK_ROWS):
            first = first_row + start
            rows = space.standardise(vectors[start:stop], first)
            scores = self._products(rows)
            if not by_product:
                scores -= squared_norms(rows)[:, None] / 2
            last_rows, least = (array[:, -1] for array in self._kept)
            bounds = np.where(last_rows > first, np.nextafter(least, -np.inf), least)
            places = np.flatnonzero(scores > bounds)
            numbers, queries = np.divmod(places, len(bounds))
            self.add(_Candidates(queries, first + numbers, scores.ravel()[places]))

    def add(self, found: _Candidates) -> None:
        with self._lock:
            self._waiting += [found] if len(found.rows) else []
            if sum(len(each.rows) for each in self._waiting) > self._kept[0].size // 2:
                self._merge()

    def nearest(self) -> tuple[np.ndarray, np.ndarray]:
        """Rows and scores, nearest first. Padding is row −1."""
        with self._lock:
            self._merge()
        return self._kept

    def _merge(self) -> None:
        parts = zip(_listed(*self._kept), *self._waiting, strict=True)
        queries, rows, scores = map(np.concatenate, parts)
        order = np.lexsort((rows, -scores, queries))
        firsts = np.searchsorted(queries[order], np.arange(len(self._kept[0])))
        best = order[firsts[:, None] + np.arange(_KEPT)]
        self._kept, self._waiting = (rows[best], scores[best]), []


def _listed(rows: np.ndarray, scores: np.ndarray) -> _Candidates:
    return _Candidates(np.arange(rows.size) // _KEPT, rows.ravel(), scores.ravel())


def _search_span(settings: tuple[Any, ...], source: Source, start: int, stop: int) -> _Candidates:
    search = _ExactSearch(*settings)
    for first, last in spans(stop, source.streaming_rows(_READ_BYTES, _TASK_BYTES), start):
        search.meet(source.read(first, last), first)
    return _listed(*search.nearest())


class _Observed(Source):
    """A source that shows `observe` what is read from it. It pickles as the source alone."""

    def __init__(self, source: Source, observe: Callable[[np.ndarray, int], None]) -> None:
        self._source, self._observe = source, observe
        self.kind, self.name, self.n_rows = source.kind, source.name, source.n_rows
        self.width, self.chunk_rows = source.width, source.chunk_rows
        self.bytes_per_row = source.bytes_per_row

    def __reduce__(self) -> tuple[Any, ...]:
        return next, (iter([self._source]),)

    def read(self, start: int, stop: int) -> np.ndarray:
        vectors = self._source.read(start, stop)
        self._observe(vectors, start)
        return vectors

    def take(self, rows: np.ndarray, max_bytes: int) -> np.ndarray:
        return self._source.take(rows, max_bytes)

    def fingerprint(self) -> str:
        return self._source.fingerprint()

    def section(self, start: int, stop: int) -> Source:
        return _Observed(self._source.section(start, stop), self._observe)


class CodeRecall:
    """The measurement of one build, which has to read its rows from `observed`.

    Args:
        source: The vectors as the caller gave them.
        hasher: The fitted hasher of the index.
        held_out: Rows of the source that it did not learn from, in random order; perhaps none.
    """

    def __init__(
        self, source: Source, hasher: Hasher, held_out: np.ndarray, resources: Resources
    ) -> None:
        self._source, self._resources = hasher.open_rows(source), resources
        count = np.clip(_PRODUCTS // (source.n_rows * source.width), _LEAST_QUERIES, _MOST_QUERIES)
        self._is_held_out = len(held_out) >= _LEAST_QUERIES
        if not self._is_held_out:
            rng = np.random.default_rng(0)
            held_out = rng.choice(source.n_rows, min(count, source.n_rows), replace=False)
        self._rows = np.sort(held_out[:count])
        self._queries = source.unrounded().take(self._rows, resources.max_bytes // 2)
        queries = hasher.open_rows(self._queries).read(0, len(self._rows))
        self._exact = _ExactSearch(queries, hasher.encoder_.space, hasher.metric_ == "ip")
        self._met: list[tuple[int, int]] = []
        self.observed: Source = _Observed(self._source, self._meet)

    @staticmethod
    def is_wanted(source: Source) -> bool:
        """Whether anyone would see the figure. A search of 10 rows returns them all."""
        return logger.isEnabledFor(logging.INFO) and source.n_rows > _K + 1

    def _meet(self, vectors: np.ndarray, first_row: int) -> None:
        self._exact.meet(vectors, first_row)
        self._met.append((first_row, first_row + len(vectors)))

    def catch_up(self) -> None:
        """Read the rows that other processes encoded: workers, or a build that was interrupted."""
        source, resources = self._source, self._resources
        size = source.batch_rows(min(_TASK_BYTES, resources.max_bytes // (2 * resources.threads)))
        tasks = (
            partial(_search_span, self._exact.settings, source.section(*span), *span)
            for start, stop in self._gaps()
            for span in spans(stop, size, start)
        )
        for found in run_on(resources.executor, tasks, resources.threads):
            self._exact.add(found)

    def _gaps(self) -> Iterator[tuple[int, int]]:
        starts, stops = zip(*sorted([(0, 0), *self._met, (self._source.n_rows,) * 2]), strict=True)
        return zip(stops, starts[1:], strict=False)

    def report(self, snapshot: Snapshot, search: Callable[[np.ndarray, int], Neighbors]) -> None:
        """Log what `search`, that of the finished index, finds."""
        counts, returned = [], search(self._queries, _K + 1).ids
        own_ids = snapshot.ids_at(self._rows)
        for own, own_id, hits, rows, scores in zip(
            self._rows, own_ids, returned, *self._exact.nearest(), strict=True
        ):
            is_other = (rows != own) & (rows >= 0)
            rows, scores = rows[is_other], scores[is_other]
            last = scores[:_K].min(initial=np.inf)
            true_ids = snapshot.ids_at(rows[scores >= last - _TIE * abs(last)])
            counts.append(np.isin(hits[hits != own_id][:_K], true_ids).sum())
        logger.info(
            "Searches rank by codes, which found %.1f ± %.1f of the true %d nearest for %d %s; "
            "for true neighbours, build with --store-vectors (store_vectors=True).",
            np.mean(counts),
            2 * np.std(counts, ddof=1) / np.sqrt(len(counts)),
            _K,
            len(counts),
            "held-out rows" if self._is_held_out else "of the indexed rows",
        )
