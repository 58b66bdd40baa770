"""The last two stages of every search: keys from the quantised rows, then true distances."""

from typing import Any

import numpy as np

from hashindex.kernels.instructions import prefetch
from hashindex.kernels.jit import subroutine
from hashindex.kernels.paging import ask_for
from hashindex.kernels.vectors.distances import COSINE, INNER_PRODUCT, L2, true_distance
from hashindex.kernels.vectors.lanes import (
    FAR,
    LANES,
    filled,
    greater,
    high_half,
    load,
    low_half,
    root,
    store,
)
from hashindex.kernels.vectors.layout import Rows, Workspace
from hashindex.kernels.vectors.projection import FARTHEST
from hashindex.kernels.vectors.quantised import (
    ERROR_AND_STEP,
    LINE,
    ROWS_AT_ONCE,
    SQUARES,
    multiply_rows,
    round_vector,
    row_of,
    term_of,
)
from hashindex.kernels.vectors.selection import is_farther, sink
from hashindex.kernels.vectors.thresholds import NO_BOUND, kth_least, list_at_most

_ROWS_AHEAD, _VECTOR_BYTES_AHEAD = 24, 16_384


@subroutine(fastmath={"reassoc", "contract"}, inline=False)
def take_query(vector: np.ndarray, rows: Rows, work: Workspace) -> bool:
    """Fill the workspace's forms of a query, unless it is not finite or has no direction."""
    state, width, mean, squares = work.state[0], len(vector), rows.mean, 0.0
    for dimension in range(width):
        squares += np.float64(vector[dimension]) ** 2
    if not squares < np.inf or (rows.metric == COSINE and squares == 0):
        return False
    shrink = 1 / np.sqrt(squares) if squares and rows.metric != L2 else 1.0
    stretch, wide, row, product = shrink if rows.metric == COSINE else 1.0, work.wide, work.row, 0.0
    shift, scale = (0.0, 1.0) if rows.metric == INNER_PRODUCT else (1.0, rows.scale)
    for dimension in range(width):
        wide[dimension] = vector[dimension] * stretch
        value = (vector[dimension] * shrink - shift * mean[dimension]) * scale
        row[dimension] = min(max(value, -FARTHEST), FARTHEST)
        product += vector[dimension] * mean[dimension]
    state.key_origin = product if rows.metric == INNER_PRODUCT else 0.0
    state.to_key = 2 * rows.scale * shrink if rows.metric == INNER_PRODUCT else rows.scale**2
    octets, total = work.octets, 0
    store(octets, width // LINE * LINE, filled(0))
    state.step, state.squares, state.error = round_vector(row[:width], octets, 0)
    for dimension in range(width):
        total += int(np.int8(octets[dimension]))
    state.total = total
    return True


@subroutine
def key_of(distance: float, rows: Rows, work: Workspace) -> Any:
    """The greatest key of a row at a true distance."""
    state, widest = work.state[0], distance + 2e-7 * abs(np.float64(distance))
    term = widest + state.key_origin if rows.metric == INNER_PRODUCT else 2 * widest
    return min((widest**2 if rows.metric == L2 else term) * state.to_key, NO_BOUND)


@subroutine
def fetch_row(quantised: np.ndarray, row: int) -> None:
    for place in range(row * quantised.shape[1], (row + 1) * quantised.shape[1], LINE):
        prefetch(quantised, place)


@subroutine(inline=False)
def ask_for_rows(matrix: np.ndarray, chosen: np.ndarray, count: int) -> None:
    for item in range(count):
        ask_for(matrix, chosen[item] * matrix.shape[1], matrix.shape[1])


@subroutine
def read_terms(
    quantised: np.ndarray, chosen: np.ndarray, first: int, stop: int, work: Workspace
) -> None:
    for item in range(np.uint64(first), np.uint64(stop)):
        row = chosen[item]
        work.errors_and_steps[item] = term_of(quantised, row, ERROR_AND_STEP)
        work.squares[item] = term_of(quantised, row, SQUARES)


@subroutine
def key_lanes(products: Any, at: int, metric: int, state: Any, work: Workspace) -> tuple[Any, Any]:
    """The keys of rows whose terms have been read, and the most that each can be wrong by."""
    squares, pairs = load(work.squares, at), load(work.errors_and_steps, at)
    keys, errors = products * high_half(pairs) * (-2 * state.step), low_half(pairs)
    if metric == INNER_PRODUCT:
        return keys, (errors * 1.01 + root(squares) * state.error) * 2
    keys, errors = greater(keys + squares + state.squares, 0), errors + state.error
    return keys, (root(keys) * 2 + errors) * errors


@subroutine(inline=False)
def measure_keys(
    quantised: np.ndarray,
    chosen: np.ndarray,
    count: int,
    rows: Rows,
    work: Workspace,
    keys: np.ndarray,
    errors: np.ndarray,
) -> None:
    """Measure the first `count` chosen rows. Each array has room for whole lanes past those."""
    for place in range(0, quantised.shape[1], LINE):  # across the rows, so page walks overlap
        for item in range(min(count, _ROWS_AHEAD)):
            prefetch(quantised, chosen[np.uint64(item)] * quantised.shape[1] + place)
    last = chosen[max(0, count - 1)]
    for item in range(_ROWS_AHEAD + ROWS_AT_ONCE):
        chosen[np.uint64(count + item)] = last
    width, total = len(rows.mean), work.state[0].total
    for at in range(0, count, ROWS_AT_ONCE):
        multiply_rows(quantised, chosen, at, work.octets, width, total, keys, at + _ROWS_AHEAD)
        read_terms(quantised, chosen, at, at + ROWS_AT_ONCE, work)
    for at in range(0, count, LANES):
        near, error = key_lanes(load(keys, at), at, rows.metric, work.state[0], work)
        store(keys, at, near)
        store(errors, at, error)
    store(keys, count, filled(FAR))
    store(errors, count, filled(0))


@subroutine
def _fetch_vector(rows: Rows, row: int, size: int, stride: int) -> None:
    """Every `stride`-th of its `size` bytes."""
    for place in range(row * size, (row + 1) * size + stride - 1, stride):
        byte = min(place, (row + 1) * size - 1)
        if len(rows.halves):
            prefetch(rows.halves, byte >> 1)
        else:
            prefetch(rows.singles, byte >> 2)


@subroutine(inline=False)
def keep_nearest(
    rows: Rows,
    work: Workspace,
    count: int,
    doubt: float,
    distances: np.ndarray,
    positions: np.ndarray,
) -> None:
    """Merge the first `count` measured rows into a query's sorted hits, by true distance.

    A row is passed over if its key is too great even when less `doubt` times its error. Without
    vectors, the hits are the rows' keys and places.
    """
    k, values = len(distances), work.values
    bound = np.float32(key_of(distances[-1], rows, work))
    for at in range(0, count, LANES):
        store(values, at, load(work.keys, at) + load(work.errors, at) * doubt)
    bound = kth_least(values, count, k, 0, bound, work.rest)
    for at in range(0, count, LANES):
        store(values, at, load(work.keys, at) - load(work.errors, at) * doubt)
    n_near = list_at_most(values, count, bound, work.picked)
    if not n_near:
        return
    near, hits = work.best_distances, work.best_positions
    for slot in range(k):  # backwards, they are a heap
        near[slot], hits[slot] = distances[k - 1 - slot], positions[k - 1 - slot]
    is_halved, found = len(rows.halves) > 0, work.picked
    has_vectors, size = is_halved or len(rows.singles) > 0, len(rows.mean) * (4 - 2 * is_halved)
    ahead = 1 + _VECTOR_BYTES_AHEAD // size
    for item in range(n_near * has_vectors):
        found[item] = row_of(rows.quantised, work.measured[found[item]])
    if work.state[0].is_cold and has_vectors:
        for row in found[:n_near]:
            if is_halved:
                ask_for(rows.halves, row * len(rows.mean), len(rows.mean))
            else:
                ask_for(rows.singles, row * len(rows.mean), len(rows.mean))
    for item in range(min(n_near, _ROWS_AHEAD) * has_vectors):  # so that the page walks overlap
        _fetch_vector(rows, found[item], size, size - 1)
    for item in range(-ahead * has_vectors, n_near):
        if item + ahead < n_near * has_vectors:
            _fetch_vector(rows, found[item + ahead], size, LINE)
        if item < 0:
            continue
        row = np.int64(found[item])
        hits[k] = rows.first_position + row
        if is_halved:
            near[k] = true_distance(rows.halves[row], work.wide, rows.metric)
        elif has_vectors:
            near[k] = true_distance(rows.singles[row], work.wide, rows.metric)
        else:
            near[k], hits[k] = work.keys[row], work.measured[row]
        if is_farther(near, hits, 0, k):
            near[0], hits[0] = near[k], hits[k]
            sink(near, hits, 0, k)
    for slot in range(k - 1, -1, -1):
        distances[slot], positions[slot] = near[0], hits[0]
        near[0], hits[0] = near[slot], hits[slot]
        sink(near, hits, 0, slot)
