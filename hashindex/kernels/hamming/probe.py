"""Exact search through multi-index tables (Norouzi, Punjani and Fleet; see also `tables`).

Step s reads the buckets of table s % m whose keys are s // m flips from the query's. After step
D every code within distance D has been seen, so a query ends once the steps pass its bound.
A batch takes each step together, in stages that prefetch for the next, so cache misses overlap.
"""

from typing import NamedTuple

import numpy as np

from hashindex.kernels.hamming.hits import (
    Collector,
    Found,
    new_collector,
    order_hits,
    record,
    sort_by_row,
)
from hashindex.kernels.hamming.planes import mask_has
from hashindex.kernels.hamming.tables import Ring, signature
from hashindex.kernels.instructions import (
    NEAR_LANES,
    load_word,
    lowest_bit,
    near_lanes,
    popcount,
    prefetch,
)
from hashindex.kernels.jit import kernel, subroutine

_QUEUE = 256  # buckets, or candidate rows, that pass through a stage together
_LOOKAHEAD = 12  # buckets whose sketches are being fetched
_FETCHED_ENTRIES = 256  # of each bucket; past these the processor follows by itself


class Tables(NamedTuple):
    codes: np.ndarray  # [row, byte]
    offsets: np.ndarray  # [table, key + 1] where each bucket starts
    sketches: np.ndarray  # [table, entry + padding]
    rows: np.ndarray  # [table, entry]


class ProbeCosts(NamedTuple):
    """What the work is expected to take, in nanoseconds."""

    bucket: float
    entry: float
    candidate: float
    until_step: np.ndarray  # all steps before each one, if buckets are even


class _Work(NamedTuple):
    queries: np.ndarray
    allowed: np.ndarray
    spent: np.ndarray  # nanoseconds by query, as `ProbeCosts` counts them
    limit: float  # a query that has taken this many nanoseconds is given up
    buckets: np.ndarray  # [queue, 4] query, sketch, key and then start, stop
    candidates: np.ndarray  # [queue, 2] query, entry and then row
    difference: np.ndarray  # [1, byte] a candidate xor its query


@subroutine
def _distance(work: _Work, query: int, codes: np.ndarray, row: int) -> int:
    n_bytes, distance = codes.shape[1], 0
    for byte in range(0, n_bytes - 7, 8):
        word = load_word(codes, row * n_bytes + byte)
        distance += popcount(word ^ load_word(work.queries, query * n_bytes + byte))
    for byte in range(n_bytes & -8, n_bytes):
        distance += popcount(codes[row, byte] ^ work.queries[query, byte])
    return distance


@subroutine
def _first_step(ring: Ring, difference: np.ndarray, distance: int, last: int) -> int:
    """The first step that is sure to see a code at this distance, or any number past `last`.

    A code can pass the sketches of several tables. It counts at this step alone.
    """
    n_tables, first = len(ring.quotas), last + 1
    for table in range(min(n_tables, first)):
        value = signature(ring, table, difference, 0, True)
        step = popcount(np.uint32(value)) * n_tables + table
        if step <= distance and popcount(value) < ring.quotas[table, np.uint64(distance)]:
            first = min(first, step)
    return first


@subroutine
def _check_candidates(
    ring: Ring, tables: Tables, work: _Work, hits: Collector, step: int, count: int, n_logged: int
) -> int:
    """Log the queued candidates that are hits; returns the log's length, or −1 if it is full."""
    if n_logged < 0 or n_logged + count > len(hits.log):
        return -1
    table, (n_rows, n_bytes) = np.uint64(step % len(ring.quotas)), tables.codes.shape
    for slot in range(count):
        # A damaged table must not lead outside the codes.
        row = min(np.int64(tables.rows[table, np.uint64(work.candidates[slot, 1])]), n_rows - 1)
        work.candidates[slot, 1] = row
        prefetch(tables.codes, row * n_bytes)
        prefetch(tables.codes, row * n_bytes + n_bytes - 1)
    for slot in range(count):
        query, row = work.candidates[slot, 0], work.candidates[slot, 1]
        distance = _distance(work, query, tables.codes, row)
        if step <= distance <= hits.bounds[np.uint64(query)] and mask_has(work.allowed, row):
            for byte in range(n_bytes):
                work.difference[0, byte] = (
                    tables.codes[np.uint64(row), byte] ^ work.queries[np.uint64(query), byte]
                )
            if _first_step(ring, work.difference, distance, step) == step:
                record(hits, n_logged, query, distance, row, False)
                n_logged += 1
    return n_logged


@subroutine
def _read_buckets(
    ring: Ring,
    tables: Tables,
    costs: ProbeCosts,
    work: _Work,
    hits: Collector,
    step: int,
    count: int,
    n_logged: int,
) -> int:
    """Filter the queued buckets' rows by their sketches, and check those that pass."""
    flips, table = divmod(step, len(ring.quotas))
    at, n_rows = np.uint64(table), len(tables.codes)
    first_sketch = table * tables.sketches.shape[1]
    buckets, queued = work.buckets, 0
    for ahead in range(count + _LOOKAHEAD):
        if ahead < count:
            key = np.uint64(buckets[ahead, 2])
            start = tables.offsets[at, key]
            stop = min(tables.offsets[at, key + np.uint64(1)], n_rows)
            buckets[ahead, 2], buckets[ahead, 3] = start, stop
            prefetch(tables.sketches, first_sketch + start)
            for entry in range(start, min(stop, start + _FETCHED_ENTRIES), NEAR_LANES):
                prefetch(tables.sketches, first_sketch + entry + NEAR_LANES // 2)
                prefetch(tables.sketches, first_sketch + entry + NEAR_LANES - 1)
        if ahead < _LOOKAHEAD:
            continue
        slot = np.uint64(ahead - _LOOKAHEAD)
        query, start, stop = np.uint64(buckets[slot, 0]), buckets[slot, 2], buckets[slot, 3]
        work.spent[query] += costs.bucket + costs.entry * max(0, stop - start)
        if work.spent[query] > work.limit:
            continue
        quota = ring.quotas[at, np.uint64(hits.bounds[query])] - flips
        for entry in range(start, stop, NEAR_LANES):
            lanes = near_lanes(tables.sketches, first_sketch + entry, buckets[slot, 1], quota)
            lanes &= (1 << min(stop - entry, NEAR_LANES)) - 1
            if lanes:
                work.spent[query] += costs.candidate * popcount(lanes)
                prefetch(tables.rows, table * n_rows + entry + lowest_bit(lanes))
                while lanes:
                    work.candidates[np.uint64(queued), 0] = query
                    work.candidates[np.uint64(queued), 1] = entry + lowest_bit(lanes)
                    lanes &= lanes - 1
                    queued += 1
                if queued >= _QUEUE:
                    n_logged = _check_candidates(ring, tables, work, hits, step, queued, n_logged)
                    queued = 0
                    if n_logged < 0 or work.spent[query] > work.limit:
                        break
                    quota = ring.quotas[at, np.uint64(hits.bounds[query])] - flips
    return _check_candidates(ring, tables, work, hits, step, queued, n_logged)


@subroutine
def _time_allowed(time_limit: float, left: float) -> float:
    """How long a query may take before it is given up, if its remaining steps would take `left`.

    A query whose steps would pass the limit goes on for a while, since its bound may yet fall. The
    further past the limit they are, the less likely that is to be enough.
    """
    return (
        np.inf if left <= time_limit else time_limit / 4 * max(1 / 16, np.sqrt(time_limit / left))
    )


@kernel
def probe(
    ring: Ring,
    tables: Tables,
    costs: ProbeCosts,
    time_limit: float,
    allowed: np.ndarray,
    first_row: int,
    queries: np.ndarray,
    bounds: np.ndarray,
    k: int,
    log: np.ndarray,
) -> tuple[Found, np.ndarray, int, float] | None:
    """Each query's k nearest allowed rows within its bound, or None if `log` is too short.

    A query that would cost more than `time_limit` is given up and gets no hits. Returns the hits,
    which queries were given up, how many were not, and the cost. `bounds` is tightened in place.
    """
    hits = new_collector(k, log, bounds)
    work = _Work(
        queries,
        allowed,
        np.zeros(len(queries), np.float64),
        1.5 * time_limit,
        np.empty((_QUEUE, 4), np.int64),
        np.empty((_QUEUE + NEAR_LANES, 2), np.int64),
        np.empty((1, queries.shape[1]), np.uint8),
    )
    given_up = np.zeros(len(queries), np.bool_)
    n_tables, n_keys = len(ring.quotas), 1 << ring.key_bits
    n_logged = 0
    for step in range(min(hits.counts.shape[1], n_tables * (ring.key_bits + 1))):
        flips, table = divmod(step, n_tables)
        query, value, mask, queued, any_left = -1, 0, n_keys, 0, False
        while query < len(queries):
            if mask >= n_keys:
                query += 1
                if query < len(queries) and step <= bounds[query] and not given_up[query]:
                    left = costs.until_step[bounds[query] + 1] - costs.until_step[step]
                    given_up[query] = work.spent[query] > min(
                        work.limit, _time_allowed(time_limit, left)
                    )
                    if not given_up[query]:
                        value = signature(ring, table, queries, query, True)
                        mask, any_left = (1 << flips) - 1, True
            while mask < n_keys and queued < _QUEUE:
                key = np.uint32(value) ^ mask
                prefetch(tables.offsets, table * (n_keys + 1) + key)
                slot = np.uint64(queued)
                work.buckets[slot, 0], work.buckets[slot, 1] = query, value >> 32
                work.buckets[slot, 2] = key
                queued += 1
                # The next mask with as many bits set (Gosper).
                carried = mask + (mask & -mask)
                mask = carried | (mask ^ carried) >> 2 >> lowest_bit(mask) if mask else n_keys
            if queued == _QUEUE or query == len(queries):
                n_logged = _read_buckets(ring, tables, costs, work, hits, step, queued, n_logged)
                if n_logged < 0:
                    return None
                queued = 0
        if not any_left:
            break
    n_answered, cost = len(queries), 0.0
    for query in range(len(queries)):
        cost += min(work.spent[query], work.limit)
        given_up[query] |= work.spent[query] > work.limit
        if given_up[query]:
            n_answered -= 1
            for distance in range(hits.counts.shape[1]):
                hits.counts[query, distance] = 0
    in_row_order = sort_by_row(log, n_logged, len(tables.codes))
    return order_hits(hits, in_row_order, n_logged, first_row), given_up, n_answered, cost
