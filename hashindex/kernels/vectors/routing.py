"""Chooses the lists that a query probes.

Codes rank the groups of centroids, and then the centroids of the nearest groups. Those that may be
among the nearest are measured by their quantised rows.
"""

from typing import Any

import numpy as np

from hashindex.kernels.jit import subroutine
from hashindex.kernels.vectors.blocks import fill_tables, score_block
from hashindex.kernels.vectors.distances import INNER_PRODUCT
from hashindex.kernels.vectors.lanes import (
    FAR,
    LANES,
    append,
    counted_from,
    filled,
    greater,
    if_at_most,
    lane_min,
    lane_sum,
    lesser,
    load,
    store,
)
from hashindex.kernels.vectors.layout import Routes, Rows, Workspace
from hashindex.kernels.vectors.measuring import fetch_row, measure_keys
from hashindex.kernels.vectors.quantised import ROWS_AT_ONCE, multiply_rows
from hashindex.kernels.vectors.thresholds import NO_BOUND, kth_least, list_at_most, rough_least

_GROUPS_AHEAD = 8
_SPARE_GROUPS = 7  # that are opened, times the root of the lists to probe
_PRIOR_CHECKS = 2  # of estimates, with which a query starts


@subroutine
def note_misses(
    misses: np.ndarray, count: int, keys: np.ndarray, errors: np.ndarray, work: Workspace
) -> None:
    """Count in the errors, in spreads, of the estimates that were taken for these keys.

    A key's own error is not blamed on its estimate.
    """
    sums = squares = filled(0)
    for at in range(0, count, LANES):
        spreads = greater(greater(load(work.taken_spreads, at), load(errors, at)), 1e-30)
        own = (load(work.taken_estimates, at) - load(keys, at)) / spreads
        own = if_at_most(load(keys, at), NO_BOUND, lesser(greater(own, -4), 4), 0)
        sums, squares = sums + own, squares + own * own
    misses[0] += count
    misses[1] += lane_sum(sums)
    misses[2] += lane_sum(squares)


@subroutine
def allowance(misses: np.ndarray, least_noise: float, margin: float) -> Any:
    """The spreads by which an estimate may be too high: `margin` deviations, and any bias.

    The checked estimates were the lowest, so their mean lies about a deviation under the bias.
    """
    mean = misses[1] / misses[0]
    noise = max(np.sqrt(abs(misses[2] / misses[0] - mean * mean)), least_noise)
    return np.float32(noise * margin + max(0, mean + noise * np.float32(0.5)))


@subroutine(fastmath={"reassoc", "contract"}, inline=False)
def make_tables(rows: Rows, routes: Routes, work: Workspace) -> None:
    """Make the query's tables, and forget what the last query's estimates missed by."""
    state, n_bits, width = work.state[0], len(routes.directions), len(rows.mean)
    weights, order, step = work.weights, work.picked, state.step
    for bit in range(n_bits):
        order[bit] = bit
    for at in range(0, n_bits, ROWS_AT_ONCE):
        multiply_rows(routes.directions, order, at, work.octets, width, state.total, weights, None)
    origin = np.float32(0)
    for bit in range(n_bits):
        weights[bit] *= routes.direction_steps[bit] * step
        origin -= weights[bit] * np.float32(0.5)
    for dimension in range(width):
        origin += work.row[dimension] * routes.origin[dimension]
    unit, base = fill_tables(weights[:n_bits], work.tables)
    state.unit, state.base = unit, base + origin
    # Each lookup adds a twelfth of a squared unit, and a spread is about √width errors.
    state.rounding = unit * np.sqrt(np.float32(n_bits * width / 32))
    # An error in a random direction moves an estimate by 2 / √width of its spread.
    state.least_noise = 2 / np.sqrt(width)
    for misses in (state.row_misses, state.list_misses):
        misses[0], misses[1], misses[2] = _PRIOR_CHECKS, 0, _PRIOR_CHECKS * 4 / width
    state.n_opened = state.n_refined = 0


@subroutine
def _estimate_groups(routes: Routes, work: Workspace) -> None:
    state, blocks = work.state[0], routes.group_blocks
    doubt, unit, base = np.sqrt(state.squares) * state.least_noise, state.unit, state.base
    for item, block in enumerate(routes.ranked_blocks):
        keys, _, errors = score_block(blocks, block, block + 1, work.tables, unit, base)
        shifts = load(routes.group_shifts, block * LANES)
        store(work.closed, item * LANES, keys - errors * doubt + shifts)


@subroutine
def list_at(work: Workspace, slot: int) -> int:
    return work.opened[np.uint64(slot // LANES)] * LANES + slot % LANES


@subroutine
def _open_groups(rows: Rows, routes: Routes, work: Workspace, count: int) -> None:
    """Estimate the centroids of about `count` of the nearest groups that are closed."""
    state, blocks, first = work.state[0], routes.centroid_blocks, work.state[0].n_opened
    n_ranked = len(routes.ranked_blocks) * LANES
    bound = rough_least(work.closed, n_ranked, count, NO_BOUND, work.rest)
    state.n_opened = stop = first + list_at_most(work.closed, n_ranked, bound, work.opened[first:])
    for item in range(np.uint64(first), np.uint64(stop)):
        at = work.opened[item]
        work.closed[at] = FAR
        work.opened[item] = routes.ranked_blocks[at >> 4] * LANES + (at & LANES - 1)
    own = np.float32(0) if rows.metric == INNER_PRODUCT else state.squares
    length, unit, base, rounding = np.sqrt(state.squares), state.unit, state.base, state.rounding
    for item in range(first, min(first + _GROUPS_AHEAD, stop)):
        fetch_row(blocks, work.opened[item])
    for item in range(first, stop):
        group, at = work.opened[np.uint64(item)], item * LANES
        coming = work.opened[np.uint64(min(item + _GROUPS_AHEAD, stop - 1))]
        keys, scales, errors = score_block(blocks, group, coming, work.tables, unit, base)
        store(work.list_keys, at, keys + own)
        store(work.waiting, at, lesser(keys + own + load(routes.shifts, group * LANES), FAR))
        store(work.list_spreads, at, errors * length + scales * rounding)


@subroutine
def _refine_centroids(rows: Rows, routes: Routes, work: Workspace, count: int) -> None:
    """Measure the centroids that may be among the nearest `count` that wait."""
    state, waiting, spreads = work.state[0], work.waiting, work.list_spreads
    n_slots, fresh, n_fresh = state.n_opened * LANES, work.refined[state.n_refined :], 0
    bound = rough_least(waiting, n_slots, count, NO_BOUND, work.rest)
    noise = allowance(state.list_misses, state.least_noise, 1)
    for at in range(0, n_slots, LANES):
        spread = load(spreads, at)
        lanes = (load(waiting, at) - spread * noise <= bound) & ~(spread <= -1)
        n_fresh = append(fresh, n_fresh, counted_from(at), lanes)
    for item in range(np.uint64(n_fresh)):
        slot = fresh[item]
        work.picked[item] = list_at(work, slot)
        work.taken_estimates[item], work.taken_spreads[item] = work.list_keys[slot], spreads[slot]
    measure_keys(routes.centroids, work.picked, n_fresh, rows, work, work.values, work.others)
    note_misses(state.list_misses, n_fresh, work.values, work.others, work)
    for item in range(np.uint64(n_fresh)):
        slot, key = fresh[item], work.values[item]
        work.list_keys[slot], spreads[slot] = key, -1
        waiting[slot] = key + routes.shifts[work.picked[item]]
    state.n_refined += n_fresh


@subroutine
def take_lists(rows: Rows, routes: Routes, work: Workspace, numbers: np.ndarray) -> int:
    """Put the slots of some lists in `picked`, as if they had been chosen. Returns their number."""
    for item, number in enumerate(numbers):
        work.picked[item] = number
    measure_keys(routes.centroids, work.picked, len(numbers), rows, work, work.values, work.others)
    for item, number in enumerate(numbers):
        work.opened[item], work.picked[item] = number // LANES, item * LANES + number % LANES
        work.list_keys[work.picked[item]] = work.values[item]
    return len(numbers)


@subroutine(inline=False)
def next_lists(
    rows: Rows, routes: Routes, work: Workspace, n_probed: int, count: int
) -> tuple[int, float]:
    """Put the slots of the nearest `count` lists that wait in `picked`; more, where they tie.

    Returns their number, and the shifted key of the nearest list that then still waits, or FAR.
    """
    state, total = work.state[0], n_probed + count
    if not state.n_opened:
        _estimate_groups(routes, work)
    n_groups = int(_SPARE_GROUPS * np.sqrt(total)) + total - state.n_opened
    if n_groups > 0:
        _open_groups(rows, routes, work, n_groups)
    _refine_centroids(rows, routes, work, count + 2)
    for item in range(state.n_refined):
        work.values[item] = work.waiting[work.refined[item]]
    store(work.values, state.n_refined, filled(FAR))
    bound = kth_least(work.values, state.n_refined, count, 0, NO_BOUND, work.rest)
    n_chosen, least = 0, filled(FAR)
    for at in range(0, state.n_refined, LANES):
        keys = load(work.values, at)
        n_chosen = append(work.picked, n_chosen, load(work.refined, at), keys <= bound)
        least = lesser(if_at_most(keys, bound, FAR, keys), least)
    for item in range(n_chosen):
        work.waiting[work.picked[item]] = FAR
    return n_chosen, lane_min(least)
