"""Answers queries over all segments, in batches that fit the memory budget."""

from collections.abc import Iterable, Iterator

import numpy as np

from hashindex.kernels.hamming.hits import MAX_BATCH, Found, merge_hits
from hashindex.kernels.hamming.planes import BLOCK_ROWS
from hashindex.runtime.threads import run_split
from hashindex.search.contract import Page
from hashindex.search.hamming.costs import expected_hits
from hashindex.search.hamming.scratch import USUAL_CAPACITY
from hashindex.search.hamming.segment_search import THREAD_WORK_NS, LogFull, Request, SegmentSearch
from hashindex.search.query import EVERY_HIT, Query
from hashindex.search.selection import Selection

_BYTES_PER_HIT = 48  # in the log, its sorted copy, the result, a merged result and the ids
_BATCH_QUERIES = 2**14  # for each thread
_BATCH_NS = 300_000_000  # kernels cannot be interrupted, so Ctrl-C waits this long
_BATCH_STATE_BYTES = 2**20  # of plane lists and counts, which should stay in cache


class Searcher:
    """The Hamming engine."""

    def __init__(self, selection: Selection, threads: int, max_bytes: int) -> None:
        self.threads, self.n_bits = threads, selection.snapshot.manifest.n_bits
        self.segments, self.n_rows = list(map(SegmentSearch, selection.segments)), selection.n_rows
        # A capacity is the number of hits that one thread may log.
        self._max_capacity = max(max_bytes // (_BYTES_PER_HIT * threads), 4 * BLOCK_ROWS)
        self._capacity = min(self._max_capacity, USUAL_CAPACITY)
        self._capacities = sorted({self._capacity, self._max_capacity})  # tried in turn
        self._last: tuple[Query | None, Request] = None, self._request(Query(1))

    def _request(self, query: Query) -> Request:
        n_hits = 0 if query.k == EVERY_HIT else max(1, expected_hits(self.n_rows, query.k))
        radius = min(query.radius, self.n_bits)
        return Request(query.k, radius, query.strategy, n_hits, query.first_position)

    def pages(self, codes: np.ndarray, query: Query, first_row: int = 0) -> Iterable[Page]:
        asked, request = self._last  # making a request takes a tenth of a small search
        if query != asked:
            _, request = self._last = query, self._request(query)
        if len(codes) == 1:
            return self._pages_of_one(codes, 0, request)
        return self._pages_of_many(codes, request)

    def _pages_of_many(self, codes: np.ndarray, request: Request) -> Iterator[Page]:
        largest = self._largest_batch(request)
        # Long rankings come in as few pages as can be, because joining pages copies them.
        is_long = any(search.ranks(request) for search in self.segments)
        capacity = self._max_capacity if is_long else self._capacity

        def batch_size(n_hits: int) -> int:
            each = max(1, min(largest, int(capacity / 1.5 / max(n_hits, request.n_hits))))
            return min(self.threads * each, MAX_BATCH)  # one thread may end up with all

        start, size = 0, batch_size(32)
        while start < len(codes):
            batch = codes[start : start + size]
            n_hits = 1
            for n_queries, found in self._find_on_threads(batch, request, capacity, is_long):
                if found is not None:
                    yield Page(start, 0, *found)
                    n_hits, start = max(n_hits, len(found[1]) // n_queries), start + n_queries
                elif n_queries == 1:
                    yield from self._pages_of_one(codes[start : start + 1], start, request)
                    n_hits, start = self._capacity, start + 1
                else:
                    size = max(1, n_queries // 8)
                    break
            else:
                size = min(4 * size, batch_size(n_hits))

    def _expected_ns(self, request: Request, n_queries: int) -> float:
        return 1 + sum(search.expected_ns(request, n_queries) for search in self.segments)

    def _largest_batch(self, request: Request) -> int:
        by_time = max(32, int(_BATCH_NS / self._expected_ns(request, _BATCH_QUERIES)))
        by_state = max(32, _BATCH_STATE_BYTES // (4 * request.radius + 2 * self.n_bits))
        return min(_BATCH_QUERIES, by_time, by_state)

    def _find_on_threads(
        self, codes: np.ndarray, request: Request, capacity: int, is_long: bool
    ) -> list[tuple[int, Found | None]]:
        """The number of queries in each thread's share, and their hits unless those overflowed."""

        def find_share(start: int, stop: int) -> tuple[int, Found | None]:
            # Threads share the queries here, or else each segment's work.
            threads = self.threads if stop - start == len(codes) else 1
            try:
                return stop - start, self._find(codes[start:stop], request, capacity, threads)
            except LogFull:
                return stop - start, None

        least = 1 + int(THREAD_WORK_NS / self._expected_ns(request, len(codes)))
        is_shared = len(codes) >= self.threads and not is_long
        return run_split(find_share, len(codes), self.threads if is_shared else 1, least)

    def _find(
        self,
        codes: np.ndarray,
        request: Request,
        capacity: int,
        threads: int,
        after: tuple[int, int] | None = None,
    ) -> Found:
        queries = codes.copy()  # writable and contiguous, so that kernels compile once
        bounds = np.empty(len(queries), np.int64)
        bounds.fill(request.radius)
        found = None
        for search in self.segments:
            if after is None:
                more = search.find(queries, bounds, request, capacity, threads)
            else:
                more = search.scan(queries, bounds, request, capacity, threads, after)
            found = more if found is None else merge_hits(found, more, request.k)
            if len(found[1]) > capacity * self.threads:
                raise LogFull
        if found is None:
            return (
                np.zeros(len(queries) + 1, np.int64),
                np.empty(0, np.int32),
                np.empty(0, np.int64),
            )
        return found

    def _pages_of_one(self, code: np.ndarray, query: int, request: Request) -> Iterable[Page]:
        for capacity in self._capacities:
            if request.n_hits < capacity:
                try:
                    return (Page(query, 0, *self._find(code, request, capacity, self.threads)),)
                except LogFull:
                    continue
        return self._pages_by_rank(code, query, request)

    def _pages_by_rank(self, code: np.ndarray, query: int, request: Request) -> Iterator[Page]:
        """Each page is the nearest hits past the last one of the page before."""
        capacity = self._max_capacity
        rank, size, after = 0, capacity // 4, (0, -1)
        while rank < request.k:
            page = request._replace(k=min(size, request.k - rank))
            try:
                lims, distances, positions = self._find(code, page, capacity, self.threads, after)
            except LogFull:
                size, capacity = (size // 2, capacity) if size > 1 else (1, 2 * capacity)
                continue
            yield Page(query, rank, lims, distances, positions)
            if len(positions) < page.k:
                return
            rank, after = rank + page.k, (int(distances[-1]), int(positions[-1]))
