"""Exact search. The quantised rows rule out nearly all, and their errors have strict bounds."""

import numpy as np

from hashindex.kernels.bundles import unbundler
from hashindex.kernels.instructions import lowest_bit
from hashindex.kernels.jit import kernel, subroutine
from hashindex.kernels.vectors.lanes import LANES, load
from hashindex.kernels.vectors.layout import STATE, Rows, Workspace
from hashindex.kernels.vectors.measuring import (
    ask_for_rows,
    fetch_row,
    keep_nearest,
    key_lanes,
    key_of,
    measure_keys,
    read_terms,
    take_query,
)
from hashindex.kernels.vectors.quantised import ROWS_AT_ONCE, multiply_rows

_TILE_BYTES = 24 * 1024  # of rows, which stay in the first cache while every query passes
MOST_TILE_ROWS = _TILE_BYTES // 64
_rows_in, _workspace_in = unbundler(Rows), unbundler(Workspace)


def waiting_room(k: int) -> int:
    """The rows that may wait to be measured, for each query."""
    return max(2 * k, 256) + MOST_TILE_ROWS


@subroutine(inline=False)
def _settle(
    rows: Rows, work: Workspace, chosen: np.ndarray, distances: np.ndarray, positions: np.ndarray
) -> float:
    """Merge some rows into the hits of the query in hand, and return its bound."""
    for item in range(len(chosen)):
        work.measured[item] = chosen[item]
    measure_keys(rows.quantised, work.measured, len(chosen), rows, work, work.keys, work.errors)
    keep_nearest(rows, work, len(chosen), np.float32(1), distances, positions)
    return key_of(distances[-1], rows, work)


@kernel
def search_rows(
    row_words: np.ndarray,
    work_words: np.ndarray,
    chosen: np.ndarray,
    queries: np.ndarray,
    distances: np.ndarray,
    positions: np.ndarray,
    waiting: np.ndarray,
    is_cold: bool,
    is_sparse: bool,
) -> int:
    """Merge the rows at the chosen places into each query's hits. Returns 0, or as `search_lists`
    for a fault.

    `waiting` has a `waiting_room` for each query.
    """
    rows, work = _rows_in(row_words), _workspace_in(work_words)
    quantised, (n_queries, width) = rows.quantised, queries.shape
    work.state[0].is_cold = is_cold
    ask_for_rows(quantised, chosen, len(chosen) if is_cold and is_sparse else 0)
    states, bounds = np.empty(n_queries, STATE), np.empty(n_queries, np.float32)
    octets, counts = (
        np.empty((n_queries, quantised.shape[1]), np.uint8),
        np.zeros(n_queries, np.int64),
    )
    most = waiting.shape[1] - MOST_TILE_ROWS
    n_first = min(len(chosen), most // 2)
    for query in range(n_queries):
        if not take_query(queries[query], rows, work):
            return -1 - query
        states[query] = work.state[0]
        for place in range(octets.shape[1]):
            octets[query, place] = work.octets[place]
        bounds[query] = _settle(rows, work, chosen[:n_first], distances[query], positions[query])
    size = max(LANES, _TILE_BYTES // quantised.shape[1] // LANES * LANES)
    tile, products = np.empty(size, np.uint32), np.empty(size, np.float32)
    for first in range(n_first, len(chosen), size):
        n_rows = min(size, len(chosen) - first)
        n_lanes = (n_rows + LANES - 1) // LANES * LANES
        for item in range(n_lanes):
            tile[item] = chosen[first + min(item, n_rows - 1)]
        read_terms(quantised, tile, 0, n_lanes, work)
        coming = first + size
        for query in range(n_queries):
            state, bound, count, own = states[query], bounds[query], counts[query], octets[query]
            for at in range(0, n_lanes, ROWS_AT_ONCE):
                if query == 0:
                    for item in range(coming + at, min(coming + at + ROWS_AT_ONCE, len(chosen))):
                        fetch_row(quantised, chosen[item])
                multiply_rows(quantised, tile, at, own, width, state.total, products, None)
            for at in range(0, n_lanes, LANES):
                keys, errors = key_lanes(load(products, at), at, rows.metric, state, work)
                lanes = keys - errors <= bound
                while lanes:
                    item = at + lowest_bit(lanes)
                    waiting[query, count] = tile[item]
                    count += item < n_rows
                    lanes &= lanes - 1
            counts[query] = count
        for query in range(n_queries):
            if counts[query] >= (most if coming < len(chosen) else 1):
                take_query(queries[query], rows, work)
                listed, counts[query] = waiting[query, : counts[query]], 0
                bounds[query] = _settle(rows, work, listed, distances[query], positions[query])
    return 0
