"""Exact search through multi-index tables (Norouzi, Punjani and Fleet; see also `tables`).

Step s reads the buckets of table s % m whose keys are s // m flips from the query's. After step
D every code within distance D has been seen, so a query ends once the steps pass its bound.
A batch takes each step together, in stages that prefetch for the next, so cache misses overlap.
"""

from typing import Annotated, NamedTuple

import numpy as np

from hashindex.kernels.bundles import ByteRows, Doubles, NumberRows, Words, unbundler
from hashindex.kernels.hamming.hits import (
    Collector,
    Found,
    new_collector,
    order_hits,
    record,
    sort_by_row,
)
from hashindex.kernels.hamming.planes import mask_has
from hashindex.kernels.hamming.tables import Ring, row_at, row_byte, signature
from hashindex.kernels.instructions import (
    NEAR_LANES,
    load_word,
    lowest_bit,
    near_lanes,
    popcount,
    prefetch,
)
from hashindex.kernels.jit import kernel, subroutine
from hashindex.kernels.paging import ask_for

_QUEUE = 256  # buckets, or candidate rows, that pass through a stage together
_LOOKAHEAD = 12  # buckets whose sketches are being fetched
_FETCHED_ENTRIES = 256  # of each bucket; past these the processor follows by itself


class Tables(NamedTuple):
    codes: ByteRows
    offsets: NumberRows  # [table, key + 1] where each bucket starts
    sketches: Annotated[np.ndarray, np.uint16, 2]  # [table, entry + padding]
    sketch_size: int  # in uint16
    rows: ByteRows  # [table, byte]
    row_bits: int
    is_cold: int  # whether to ask for each stage's pages first


class ProbeCosts(NamedTuple):
    """What the work is expected to take, in nanoseconds."""

    bucket: float
    entry: float
    candidate: float
    until_step: Doubles  # all steps before each one, if buckets are even


class Probed(NamedTuple):
    """A segment under one row mask."""

    ring: Ring
    tables: Tables
    costs: ProbeCosts
    allowed: Words
    first_row: int


_probed_in = unbundler(Probed)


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


@subroutine(inline=False)
def _check_candidates(
    ring: Ring, tables: Tables, work: _Work, hits: Collector, step: int, count: int, n_logged: int
) -> int:
    """Log the queued candidates that are hits; returns the log's length, or −1 if it is full."""
    if n_logged < 0 or n_logged + count > len(hits.log):
        return -1
    table, (n_rows, n_bytes) = step % len(ring.quotas), tables.codes.shape
    rows, row_bits = tables.rows, tables.row_bits
    for slot in range(count * tables.is_cold):
        ask_for(rows, row_byte(rows, table, work.candidates[slot, 1], row_bits), 8)
    for slot in range(count):
        # A damaged table must not lead outside the codes.
        row = min(row_at(rows, table, work.candidates[slot, 1], row_bits), n_rows - 1)
        work.candidates[slot, 1] = row
        prefetch(tables.codes, row * n_bytes)
        prefetch(tables.codes, row * n_bytes + n_bytes - 1)
    for slot in range(count * tables.is_cold):
        ask_for(tables.codes, work.candidates[slot, 1] * n_bytes, n_bytes)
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


@subroutine(inline=False)
def _ask_for_buckets(tables: Tables, table: int, buckets: np.ndarray, count: int) -> None:
    offsets, size = tables.offsets, tables.sketch_size
    for slot in range(count):
        ask_for(offsets, table * offsets.shape[1] + buckets[slot, 2], 2)
    for slot in range(count):
        start, stop = offsets[table, buckets[slot, 2]], offsets[table, buckets[slot, 2] + 1]
        first = table * tables.sketches.shape[1] + start * size
        ask_for(tables.sketches, first, (np.int64(stop) - start + NEAR_LANES) * size)


@subroutine
def _find_bucket(tables: Tables, table: int, buckets: np.ndarray, slot: np.uint64) -> None:
    """Turn a queued key into its bucket's entries, and fetch their sketches."""
    at, key, size = np.uint64(table), np.uint64(buckets[slot, 2]), tables.sketch_size
    start = int(tables.offsets[at, key])
    stop = min(int(tables.offsets[at, key + np.uint64(1)]), len(tables.codes))
    buckets[slot, 2], buckets[slot, 3] = start, stop
    place = table * tables.sketches.shape[1] + start * size
    end = place + min(stop - start, _FETCHED_ENTRIES) * size
    prefetch(tables.sketches, place)
    while place < end:
        prefetch(tables.sketches, place + NEAR_LANES // 2 * size - 1)
        prefetch(tables.sketches, place + NEAR_LANES * size - 1)
        place += NEAR_LANES * size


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
    sketches, size, quotas = tables.sketches, tables.sketch_size, ring.quotas[table]
    first_sketch, buckets, queued = table * (sketches.shape[1] // size), work.buckets, 0
    if tables.is_cold:
        _ask_for_buckets(tables, table, buckets, count)
    for slot in range(min(count, _LOOKAHEAD)):
        _find_bucket(tables, table, buckets, np.uint64(slot))
    for slot in range(np.uint64(count)):
        if np.int64(slot) + _LOOKAHEAD < count:
            _find_bucket(tables, table, buckets, slot + np.uint64(_LOOKAHEAD))
        query, entry, stop = np.uint64(buckets[slot, 0]), buckets[slot, 2], buckets[slot, 3]
        work.spent[query] += costs.bucket + costs.entry * max(0, stop - entry)
        if work.spent[query] > work.limit:
            continue
        sketch, quota = buckets[slot, 1], quotas[np.uint64(hits.bounds[query])] - flips
        while entry < stop:
            lanes = near_lanes(sketches, size == 2, first_sketch + entry, sketch, quota)
            lanes &= (1 << min(stop - entry, NEAR_LANES)) - 1
            if lanes:
                work.spent[query] += costs.candidate * popcount(lanes)
                first = entry + lowest_bit(lanes)
                prefetch(tables.rows, row_byte(tables.rows, table, first, tables.row_bits))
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
                    quota = quotas[np.uint64(hits.bounds[query])] - flips
            entry += NEAR_LANES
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
    probed_words: np.ndarray,
    time_limit: float,
    queries: np.ndarray,
    bounds: np.ndarray,
    k: int,
    log: np.ndarray,
) -> tuple[Found, np.ndarray, int, float] | None:
    """Each query's k nearest allowed rows within its bound, or None if `log` is too short.

    A query that would cost more than `time_limit` is given up and gets no hits. Returns the hits,
    which queries were given up, how many were not, and the cost. `bounds` is tightened in place.
    """
    probed, hits = _probed_in(probed_words), new_collector(k, log, bounds)
    ring, tables, costs = probed.ring, probed.tables, probed.costs
    work = _Work(
        queries,
        probed.allowed,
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
    return order_hits(hits, in_row_order, n_logged, probed.first_row), given_up, n_answered, cost
