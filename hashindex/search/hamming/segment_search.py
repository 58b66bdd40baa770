"""Searches one segment under one row mask, by scan or by probe."""

from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from hashindex.kernels.bundles import Bundle
from hashindex.kernels.hamming.hits import Found, merge_hits
from hashindex.kernels.hamming.planes import BLOCK_ROWS, EVERY_ROW, slice_into_planes
from hashindex.kernels.hamming.probe import ProbeCosts, Probed, Tables, probe
from hashindex.kernels.hamming.ranking import rank_rows
from hashindex.kernels.hamming.scan import scan
from hashindex.runtime.threads import run_split
from hashindex.search.hamming.costs import ScanCost, probe_costs
from hashindex.search.hamming.planner import Planner
from hashindex.search.hamming.scratch import hit_log
from hashindex.search.selection import SelectedSegment
from hashindex.store import masks
from hashindex.store.segment import Segment

THREAD_WORK_NS = 100_000  # the least work that is worth another thread
_SPARSE_SHARE = 1 / 32  # a filter that keeps fewer rows has them gathered, and scans only those
_RANKED_SHARE = 1 / 16  # for a larger k, sorting every row beats collecting the hits
_GATHER_BYTES = 64 * 2**20
_KEPT_PLANNERS = 256
_USUAL_BUCKETS = 64  # that a search for the k nearest reads, where probing pays


class Request(NamedTuple):
    """A `Query` fitted to one selection."""

    k: int  # for a radius search, more than any index holds
    radius: int
    strategy: str
    n_hits: int  # what a scan is expected to log for each query
    first_position: int = 0  # hits before it are not needed, so a scan may skip them


class LogFull(Exception):
    """The queries have more hits than the log can hold."""


class SegmentSearch:
    def __init__(self, selected: SelectedSegment) -> None:
        segment, start, mask = selected.segment, selected.start, selected.mask
        self.segment, self.start, self.n_allowed = segment, start, selected.n_allowed
        self._allowed = EVERY_ROW if mask is None else mask
        self._planes, self._scan_mask = segment.codes.planes, self._allowed
        self._scan_rows, self._gathered = segment.n_rows, None
        most = min(
            segment.n_rows * _SPARSE_SHARE, _GATHER_BYTES / (segment.codes.packed.shape[1] + 8)
        )
        if mask is not segment.live and 0 < self.n_allowed <= most:
            self._gathered = masks.rows_of(mask, 0, segment.n_rows)
            codes = segment.codes.packed.take(self._gathered, axis=0)
            self._planes = slice_into_planes(codes, segment.n_bits)
            self._scan_rows, self._scan_mask = len(self._gathered), EVERY_ROW
        self._first_row = start if self._gathered is None else 0
        self.scan_cost = ScanCost(self._scan_rows, segment.n_bits)
        self._least_ranked = max(self._scan_rows * _RANKED_SHARE, BLOCK_ROWS)
        self._planners: dict[tuple[int, ...], Planner] = {}

    @cached_property
    def _probe_costs(self) -> ProbeCosts:
        segment = self.segment
        return probe_costs(
            segment.n_rows, segment.n_bits, segment.n_tables, segment.record.key_bits
        )

    def _bundled(self, mapped: Segment, is_cold: bool) -> Bundle:
        assert mapped.tables and self.segment.tables
        stored, ring = mapped.tables, self.segment.tables.ring
        sketches = stored.sketches.view(np.uint16), stored.sketches.itemsize // 2
        rows = stored.rows.view(np.uint8), stored.row_bits
        tables = Tables(mapped.codes.packed, stored.offsets, *sketches, *rows, is_cold)
        return Bundle(Probed(ring, tables, self._probe_costs, self._allowed, self.start))

    @cached_property
    def _warm(self) -> Bundle:
        return self._bundled(self.segment.for_reads(0), False)

    def _cold(self, request: Request, n_queries: int) -> Bundle:
        """The system's read-ahead is quicker for queries that read much of the tables."""
        costs = self._probe_costs
        each = (
            _USUAL_BUCKETS
            if request.n_hits
            else costs.until_step[request.radius + 1] / costs.bucket
        )
        mapped = self.segment.for_reads(n_queries * each)
        return self._bundled(mapped, mapped is not self.segment)

    def expected_ns(self, request: Request, n_queries: int) -> float:
        """The expected nanoseconds for each query."""
        scanning = self.scan_cost.per_query(n_queries, request.n_hits)
        if request.strategy == "scan" or not self.segment.n_tables:
            return scanning
        return min(scanning, 50 + self._probe_costs.until_step[request.radius + 1])

    def ranks(self, request: Request) -> bool:
        """Whether k is so large that a scan sorts all rows, ignoring the bounds and radius."""
        return request.n_hits >= self._least_ranked < request.k

    def find(
        self, queries: np.ndarray, bounds: np.ndarray, request: Request, capacity: int, threads: int
    ) -> Found:
        """The hits as positions.

        `bounds` holds the greatest distance that each query still wants, and is tightened for the
        segments that follow. `capacity` is the most hits that one thread may log.
        """
        if request.strategy == "scan" or not self.segment.n_tables:
            return self.scan(queries, bounds, request, capacity, threads)
        if request.strategy == "probe":
            return self._probe(queries, bounds, request, capacity, np.inf)[0]
        kind = request.k, request.radius, len(queries).bit_length(), threads
        planner = self._planners.get(kind) or self._new_planner(
            kind, request, len(queries), threads
        )
        if planner.headroom >= 1:
            return self._probe_in_rounds(queries, bounds, request, capacity, threads, planner)
        planner.headroom += planner.trial_share * len(queries)
        return self.scan(queries, bounds, request, capacity, threads)

    def _new_planner(
        self, kind: tuple[int, ...], request: Request, n_queries: int, threads: int
    ) -> Planner:
        if len(self._planners) > _KEPT_PLANNERS:
            self._planners.clear()
        total = n_queries * self.scan_cost.per_query(n_queries, request.n_hits)
        scanning = max(total / threads, min(total, 2 * THREAD_WORK_NS)) / n_queries
        # Only a radius search has a cost that is known beforehand.
        probing = None if request.n_hits else self._probe_costs.until_step[request.radius + 1]
        planner = Planner.from_estimates(scanning, probing, n_queries, not self.ranks(request))
        self._planners[kind] = planner
        return planner

    def _probe_in_rounds(
        self,
        queries: np.ndarray,
        bounds: np.ndarray,
        request: Request,
        capacity: int,
        threads: int,
        planner: Planner,
    ) -> Found:
        """Probe as many queries at a time as the planner allows, and scan those left over."""
        n_queries, start, rounds = len(queries), 0, []
        while start < n_queries and (size := int(planner.headroom)) > 0:
            share = (queries, bounds)
            if start or size < n_queries:
                share = queries[start : start + size], bounds[start : start + size]
            found, given_up, n_answered, cost = self._probe(
                *share, request, capacity, planner.time_limit_ns
            )
            planner.record_probes(n_answered, cost, n_queries)
            if n_answered == n_queries:
                return found
            rounds.append((found, given_up))
            start += len(given_up)
        unanswered = np.concatenate(
            [*(flags for _, flags in rounds), np.ones(n_queries - start, bool)]
        )
        if unanswered.all():
            return self.scan(queries, bounds, request, capacity, threads)
        probed = _join([found for found, _ in rounds], n_queries)
        if not unanswered.any():
            return probed
        scan_bounds = np.where(unanswered, bounds, -1)
        scanned = self.scan(queries, scan_bounds, request, capacity, threads)
        bounds[unanswered] = scan_bounds[unanswered]
        return merge_hits(probed, scanned, request.k)

    def _probe(
        self,
        queries: np.ndarray,
        bounds: np.ndarray,
        request: Request,
        capacity: int,
        time_limit: float,
    ) -> tuple[Found, np.ndarray, int, float]:
        paging = self.segment.part.paging
        watched = paging.start(len(queries))
        probed = self._cold(request, len(queries)) if paging.is_cold else self._warm
        outcome = probe(probed.words, time_limit, queries, bounds, request.k, hit_log(capacity))
        if outcome is None:
            raise LogFull
        if watched is not None:
            paging.finish(watched, outcome[3] / self._probe_costs.bucket)
        return outcome

    def scan(
        self,
        queries: np.ndarray,
        bounds: np.ndarray,
        request: Request,
        capacity: int,
        threads: int,
        after: tuple[int, int] | None = None,
    ) -> Found:
        """Threads share the rows. Only hits past the distance and position `after` count."""
        floor = (after[0] << 32) + self._scan_row(after[1] + 1) if after else 0
        skipped = request.first_position and self._scan_row(request.first_position) // BLOCK_ROWS
        n_blocks, n_queries = len(self._planes) - skipped, len(queries)
        if self.ranks(request) and request.n_hits <= capacity and not after:
            found = self._rank(queries, min(request.k, self.n_allowed), threads)
        elif (
            threads == 1
            or (work := self.scan_cost.per_query(n_queries) * n_queries) < THREAD_WORK_NS
        ):
            found = self._scan_blocks(
                queries, bounds, request.k, floor, capacity, skipped, n_blocks
            )
        else:

            def scan_share(first: int, stop: int) -> Found:
                own = bounds if stop - first == n_blocks else bounds.copy()
                blocks = skipped + first, stop - first
                return self._scan_blocks(queries, own, request.k, floor, capacity, *blocks)

            parts = run_split(
                scan_share, n_blocks, threads, 1 + int(n_blocks * THREAD_WORK_NS / work)
            )
            found = reduce(lambda a, b: merge_hits(a, b, request.k), parts)
        if self._gathered is None:
            return found
        return found[0], found[1], self._gathered[found[2]] + self.start

    def _rank(self, queries: np.ndarray, k: int, threads: int) -> Found:
        # NumPy asks for huge pages, which for results of this size halves the time.
        distances, rows = (np.empty((len(queries), k), kind) for kind in (np.int32, np.int64))
        scanned = self._planes, self.segment.n_bits, self._scan_mask, self._scan_rows

        def rank_share(start: int, stop: int) -> None:
            totals, share = np.empty(len(self._planes) * BLOCK_ROWS, np.int16), slice(start, stop)
            rank_rows(
                *scanned, self._first_row, queries[share], totals, distances[share], rows[share]
            )

        run_split(rank_share, len(queries), threads, 1 + THREAD_WORK_NS // self._scan_rows)
        return np.arange(len(queries) + 1) * k, distances.ravel(), rows.ravel()

    def _scan_blocks(
        self,
        queries: np.ndarray,
        bounds: np.ndarray,
        k: int,
        floor: int,
        capacity: int,
        first: int,
        count: int,
    ) -> Found:
        found = scan(
            self._planes,
            self.segment.n_bits,
            self._scan_mask,
            first * BLOCK_ROWS,
            min((first + count) * BLOCK_ROWS, self._scan_rows),
            self._first_row,
            queries,
            bounds,
            k,
            floor,
            hit_log(capacity),
        )
        if found is None:
            raise LogFull
        return found

    def _scan_row(self, position: int) -> int:
        """The first of the scanned rows that is not before a position."""
        row = min(max(position - self.start, 0), self.segment.n_rows)
        return row if self._gathered is None else int(self._gathered.searchsorted(row))


def _join(rounds: list[Found], n_queries: int) -> Found:
    """The hits of consecutive runs of queries as one result. The queries past them have none."""
    counts = np.concatenate([np.diff(lims) for lims, _, _ in rounds])
    lims = np.zeros(n_queries + 1, np.int64)
    lims[1 : len(counts) + 1] = counts
    _, distances, rows = zip(*rounds, strict=True)
    return lims.cumsum(), np.concatenate(distances), np.concatenate(rows)
