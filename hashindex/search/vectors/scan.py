"""The general scan: scores every row's code by the decoder, and may measure a shortlist.

It serves asymmetric scoring and re-ranking, and a recall target where rows have no quantised copy:
in an index that reads its vectors from their source, and in the segments of format 1.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial

import numpy as np

from hashindex.hashers.base import Hasher
from hashindex.hashers.decoder import Queries
from hashindex.kernels.vectors.queries import COARSE
from hashindex.kernels.vectors.selection import nearest_first
from hashindex.kernels.vectors.weighted import scaled_sums
from hashindex.runtime.memory import require_memory, rows_within
from hashindex.runtime.threads import run_split, spans
from hashindex.search.contract import Page
from hashindex.search.hamming.searcher import Searcher
from hashindex.search.query import Query
from hashindex.search.selection import SelectedSegment, Selection
from hashindex.search.vectors.rerank import SourceVectors, StoredVectors
from hashindex.search.vectors.shortlists import (
    POSITION_BITS,
    Shortlister,
    digits_of,
    least_of,
    positions_in,
)
from hashindex.store.arrays.inverted_file import LEAST_ROWS

Vectors = StoredVectors | SourceVectors
Ranked = tuple[np.ndarray, np.ndarray]  # [query, hit] distances or estimates, and positions

_BATCH = 512  # queries that share a pass over the planes
_BATCH_PAIRS = 2**30  # kernels cannot be interrupted, so Ctrl-C waits for this many rows
_CANDIDATE_BYTES = 96  # in keys, positions, distances and their sorted copies
_SCALED_MARGIN = 2.5  # in deviations of an estimate
_LEAST_CHECKED = 64  # candidates, from which a deviation can be estimated
_MOST_CHECKED_RECALL = 0.995
_MEASURED_ROWS = 1_024  # at a time, where all are


class GeneralScan:
    """Searches a selection for one query."""

    def __init__(
        self, query: Query, selection: Selection, hasher: Hasher, threads: int, max_bytes: int
    ) -> None:
        self._selection, self._hasher, self._query = selection, hasher, query
        self._threads, self._hamming_bytes = threads, max_bytes
        self._decoder = hasher.decoder_
        self._k = min(query.k, selection.n_rows)
        self._width = min(query.rerank or query.k, selection.n_rows)
        require_memory(self._width * _CANDIDATE_BYTES, "ranking one query", "lower k or rerank")
        self._least_checked = max(4 * self._k, _LEAST_CHECKED)
        snapshot, metric = selection.snapshot, hasher.metric_
        self._vectors: Vectors = StoredVectors(snapshot, metric)
        self.reads_source = bool(query.rerank or query.recall) and not snapshot.manifest.vectors
        # Threads share the queries, unless that would read a source's chunks once for each, or
        # the Hamming search shares them itself.
        self._query_threads = 1 if self.reads_source or query.scoring == "hamming" else threads
        self._max_bytes = max_bytes // (2 * self._query_threads)
        if self.reads_source:
            self._vectors = SourceVectors(snapshot, metric, hasher, self._max_bytes // 2)

    def pages(self, vectors: np.ndarray, first_row: int) -> Iterable[Page]:
        if len(vectors) == 1:
            return (self._page(vectors, first_row, 0, 1, 0, 1),)
        return self._pages_of_many(vectors, first_row)

    def _pages_of_many(self, vectors: np.ndarray, first_row: int) -> Iterator[Page]:
        size = self._fitting(self._width)
        size = size if self.reads_source else min(size, _BATCH) * self._query_threads
        for first, stop in spans(len(vectors), size):
            work = partial(self._page, vectors, first_row, first, stop - first)
            yield from run_split(work, stop - first, self._query_threads, 8)

    def _page(
        self, vectors: np.ndarray, first_row: int, first: int, n_queries: int, start: int, stop: int
    ) -> Page:
        """The hits of one thread's share of the `n_queries` from `first`."""
        threads = self._threads if stop - start == n_queries else 1
        start, stop = first + start, first + stop
        distances, positions = self._find(vectors[start:stop], first_row + start, threads)
        lims = np.arange(stop - start + 1) * self._k
        return Page(start, 0, lims, distances.ravel(), np.maximum(positions.ravel(), 0))

    def _fitting(self, n_candidates: int) -> int:
        """How many queries a thread has room for."""
        fixed = 32 * self._hasher.n_features_in_ + 8 * self._hasher.n_bits_
        return rows_within(self._max_bytes // 2, fixed + n_candidates * _CANDIDATE_BYTES)

    def _find(self, vectors: np.ndarray, first_row: int, threads: int) -> Ranked:
        query, segments = self._query, list(self._selection.segments)
        queries = self._decoder.prepare(vectors, first_row)
        if not segments:
            return np.empty((len(vectors), 0), np.float32), np.empty((len(vectors), 0), np.int64)
        if query.recall:
            is_small = self._selection.n_rows < LEAST_ROWS
            if is_small or query.recall > _MOST_CHECKED_RECALL:
                return self._measure_all(queries, threads, segments)
            return self._widen(queries, threads, segments, self._least_checked)
        if not query.rerank:
            estimates, positions = self._shortlist(queries, segments, self._k, threads)
            return self._decoder.distances(estimates), positions
        if query.rerank >= self._selection.n_rows:
            return self._measure_all(queries, threads, segments)
        if query.scoring == "hamming":
            positions = self._hamming_shortlist(vectors, query.rerank, threads)
        else:
            positions = self._shortlist(queries, segments, query.rerank, threads)[1]
        return self._nearest([(self._vectors.distances(queries.vectors, positions), positions)])

    @cached_property
    def _hamming(self) -> Searcher:
        return Searcher(self._selection, self._threads, self._hamming_bytes)

    @cached_property
    def _shortlisters(self) -> dict[SelectedSegment, Shortlister]:
        return {each: Shortlister(each, self._decoder) for each in self._selection.segments}

    def _hamming_shortlist(self, vectors: np.ndarray, count: int, threads: int) -> np.ndarray:
        codes = self._hasher.encode(vectors, queries=True, threads=threads)
        pages = self._hamming.pages(codes, Query(count, strategy=self._query.strategy))
        return np.concatenate([page.positions for page in pages]).reshape(len(codes), count)

    def _shortlist(
        self, queries: Queries, segments: list[SelectedSegment], count: int, threads: int
    ) -> Ranked:
        """The best `count` estimates of all the segments' rows, in order.

        For a recall target they are coarse, and a scaled one has a margin: its error grows with
        the row's length, which the shorter rows at the end of a shortlist would not show.
        """
        shift, margin = (COARSE, _SCALED_MARGIN) if self._query.recall else (0, 0)
        listers = [self._shortlisters[each] for each in segments]
        size = self._scan_batch(max(each.segment.n_rows for each in segments))

        def scan(batch: Queries) -> Ranked:
            digits = digits_of(batch, shift)
            bases, units = batch.bases, batch.factors * 2.0**digits.shifts
            zeros = digits.offsets - digits.remainders / 2  # half of a row's bits are set
            if is_scaled := len(listers[0].scales):
                origins = self._decoder.origins(batch) + margin * self._decoder.product_error
                bases, zeros = bases + batch.factors * origins, zeros + origins / 2.0**digits.shifts
            asked = digits, zeros.astype(np.float32), count, threads
            keys = listers[0].scan(*asked)
            for lister in listers[1:]:
                keys = least_of([keys, lister.scan(*asked)], count)
            keys = np.sort(keys)
            totals = keys >> POSITION_BITS
            sums = scaled_sums(totals) if is_scaled else totals - zeros[:, None]
            return bases[:, None] + units[:, None] * sums, positions_in(keys)

        return _in_batches(scan, queries, size)

    def _scan_batch(self, n_rows: int) -> int:
        by_memory = rows_within(self._max_bytes // 2, 64 * self._hasher.n_bits_ + 8192)
        return min(_BATCH, by_memory, max(16, _BATCH_PAIRS // n_rows))

    def _widen(
        self, queries: Queries, threads: int, segments: list[SelectedSegment], count: int
    ) -> Ranked:
        """Scan every row, and lengthen each query's shortlist until it passes the check."""
        if 2 * count > sum(each.n_allowed for each in segments):
            return self._measure_all(queries, threads, segments)
        if count * _CANDIDATE_BYTES > self._max_bytes:
            return self._measure_all(queries, threads, segments)
        if len(queries.rows) > (size := self._fitting(count)):
            return _in_batches(
                lambda batch: self._widen(batch, threads, segments, count), queries, size
            )
        positions = self._shortlist(queries, segments, count, threads)[1]
        true = self._vectors.distances(queries.vectors, positions)
        distances, positions = self._nearest([(true, positions)])
        is_short = ~_is_long_enough(true, distances[:, -1], self._k, self._query.recall or 1)
        if self._decoder.metric != "ip":
            is_short &= distances[:, -1] > 0
        del true
        if is_short.any():
            wider = self._widen(queries.take(is_short), threads, segments, 3 * count)
            distances[is_short], positions[is_short] = wider
        return distances, positions

    def _measure_all(
        self, queries: Queries, threads: int, segments: list[SelectedSegment]
    ) -> Ranked:
        step = max(self._k, _MEASURED_ROWS)
        if self.reads_source:
            step = max(step, self._max_bytes // (2 * _CANDIDATE_BYTES * len(queries.rows)))

        def measure(batch: Queries) -> Ranked:
            best: list[Ranked] = []
            for each in segments:
                for rows in each.segment.row_batches(each.mask):
                    for start, stop in spans(len(rows), step):
                        positions = np.tile(rows[start:stop] + each.start, (len(batch.rows), 1))
                        more = self._vectors.distances(batch.vectors, positions), positions
                        best = [self._nearest([*best, more])]
            return best[0]

        return _in_batches(measure, queries, self._fitting(step // 2))

    def _nearest(self, parts: list[Ranked]) -> Ranked:
        distances, positions = (
            parts[0] if len(parts) == 1 else map(np.hstack, zip(*parts, strict=True))
        )
        return nearest_first(distances, positions, min(self._k, distances.shape[1]))


def _in_batches(work: Callable[[Queries], Ranked], queries: Queries, size: int) -> Ranked:
    if len(queries.rows) <= size:
        return work(queries)
    parts = [work(queries.take(slice(*span))) for span in spans(len(queries.rows), size)]
    distances, positions = zip(*parts, strict=True)
    return np.vstack(distances), np.vstack(positions)


def _is_long_enough(distances: np.ndarray, kth: np.ndarray, k: int, recall: float) -> np.ndarray:
    """For each shortlist, whether the rows beyond it are unlikely to be among the true k.

    `distances` are true ones, in the order of the estimates. The later half shows where rows at
    the end of the shortlist lie: g standard deviations past the k-th distance. If errors are
    normal, and rows grow exponentially in number with their estimate, a shortlist of n holds a
    true neighbour with a chance of at least Φ(√(g² − 2 ln(n / k))).
    """
    from statistics import NormalDist

    count = distances.shape[1]
    later = distances[:, count // 2 :].astype(np.float64)
    least = math.sqrt(NormalDist().inv_cdf(max(recall, 0.7)) ** 2 + 2 * math.log(count / k))
    with np.errstate(invalid="ignore"):
        return later.mean(axis=1) - kth > least * later.std(axis=1)
