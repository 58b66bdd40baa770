"""Collects, orders and merges the hits of a batch of queries.

A search appends hits to a log and counts them by distance. The counts tighten each query's bound
in constant time, whatever k is, and then order the log with one counting sort. The result is
`(lims, distances, rows)`: query i owns `lims[i]:lims[i + 1]`, sorted by distance and then row.
"""

from typing import NamedTuple

import numpy as np

from hashindex.kernels.jit import kernel, subroutine

# A log entry is one int64: query, distance, row.
_ROW_BITS, _DISTANCE_BITS = 32, 14
MAX_BATCH = 2 ** (63 - _ROW_BITS - _DISTANCE_BITS)  # the queries that an entry can tell apart

Found = tuple[np.ndarray, np.ndarray, np.ndarray]


class Collector(NamedTuple):
    k: int
    log: np.ndarray
    bounds: np.ndarray  # the greatest distance that each query still wants; −1 for none
    counts: np.ndarray  # logged hits by query and distance
    within: np.ndarray  # logged hits inside each query's bound


@kernel
def new_collector(k: int, log: np.ndarray, bounds: np.ndarray) -> Collector:
    farthest = 0
    for bound in bounds:
        farthest = max(farthest, bound)
    counts = np.zeros((len(bounds), farthest + 1), np.uint32)
    return Collector(k, log, bounds, counts, np.zeros(len(bounds), np.int64))


@subroutine
def record(hits: Collector, slot: int, query: int, distance: int, row: int, in_order: bool) -> None:
    """Log a hit that is inside its query's bound.

    When rows arrive in order, a later row loses a tie with the k-th, so the bound excludes it.
    """
    at = np.uint64(query)
    hits.log[np.uint64(slot)] = (query << _DISTANCE_BITS | distance) << _ROW_BITS | row
    hits.counts[at, np.uint64(distance)] += 1
    within = hits.within[at] + 1
    if within >= hits.k:
        bound = hits.bounds[at]
        while within - (0 if in_order else hits.counts[at, bound]) >= hits.k:
            within -= hits.counts[at, bound]
            bound -= 1
        hits.bounds[at] = bound
    hits.within[at] = within


@kernel
def sort_by_row(log: np.ndarray, n_logged: int, n_rows: int) -> np.ndarray:
    """The start of the log in row order, in its own memory or in a copy."""
    row_mask = (1 << _ROW_BITS) - 1
    if n_logged <= 64:
        for end in range(1, n_logged):
            entry, slot = log[end], end
            while slot and log[slot - 1] & row_mask > entry & row_mask:
                log[slot] = log[slot - 1]
                slot -= 1
            log[slot] = entry
        return log
    spare = np.empty(n_logged, np.int64)
    shift = 0
    while n_rows >> shift:
        starts = np.zeros(257, np.int64)
        for slot in range(n_logged):
            starts[(log[slot] >> shift & 255) + 1] += 1
        for digit in range(256):
            starts[digit + 1] += starts[digit]
        for slot in range(n_logged):
            digit = log[slot] >> shift & 255
            spare[np.uint64(starts[digit])] = log[slot]
            starts[digit] += 1
        log, spare, shift = spare, log, shift + 8
    return log


@kernel
def order_hits(hits: Collector, log: np.ndarray, n_logged: int, first_row: int) -> Found:
    """The best k hits of each query, from a log in row order. Rows count from `first_row`.

    A query that has its k hits is left with the bound that any later row must meet.
    """
    n_queries, n_distances = hits.counts.shape
    lims = np.zeros(n_queries + 1, np.int64)
    for query in range(n_queries):
        nearer = 0
        for distance in range(n_distances):
            count = hits.counts[query, distance]
            hits.counts[query, distance] = nearer  # now the next rank at this distance
            if nearer < hits.k <= nearer + count:
                hits.bounds[query] = distance - 1
            nearer += count
        lims[query + 1] = lims[query] + min(nearer, hits.k)
    distances, rows = np.empty(lims[n_queries], np.int32), np.empty(lims[n_queries], np.int64)
    for position in range(n_logged):
        entry = log[position]
        at = np.uint64(entry >> (_ROW_BITS + _DISTANCE_BITS))
        distance = entry >> _ROW_BITS & ((1 << _DISTANCE_BITS) - 1)
        slot = lims[at] + hits.counts[at, distance]
        if slot < lims[at + np.uint64(1)]:
            hits.counts[at, distance] += 1
            distances[np.uint64(slot)] = distance
            rows[np.uint64(slot)] = first_row + (entry & ((1 << _ROW_BITS) - 1))
    return lims, distances, rows


@kernel
def merge_hits(earlier: Found, later: Found, k: int) -> Found:
    """The best k of two results. For each query, the rows of `earlier` come before `later`'s."""
    (a_lims, a_distances, a_rows), (b_lims, b_distances, b_rows) = earlier, later
    lims = np.zeros(len(a_lims), np.int64)
    for query in range(len(lims) - 1):
        count = a_lims[query + 1] - a_lims[query] + b_lims[query + 1] - b_lims[query]
        lims[query + 1] = lims[query] + min(count, k)
    distances, rows = np.empty(lims[-1], a_distances.dtype), np.empty(lims[-1], np.int64)
    for query in range(len(lims) - 1):
        a, a_stop, b, b_stop = a_lims[query], a_lims[query + 1], b_lims[query], b_lims[query + 1]
        for slot in range(lims[query], lims[query + 1]):
            if b == b_stop or (a < a_stop and a_distances[a] <= b_distances[b]):
                distances[slot], rows[slot] = a_distances[a], a_rows[a]
                a += 1
            else:
                distances[slot], rows[slot] = b_distances[b], b_rows[b]
                b += 1
    return lims, distances, rows
