"""Finds the rows worth measuring: by their codes in the probed lists, and by links.

A row is worth it if its estimate, less a *margin* of typical errors, beats the bound. What is
typical is learned for each query from the rows that it has measured. No step depends on how entries
are packed into blocks, so lists that leave out forbidden rows give the same hits.
"""

import numpy as np

from hashindex.kernels.hamming.planes import mask_has
from hashindex.kernels.instructions import lowest_bit, prefetch
from hashindex.kernels.jit import subroutine
from hashindex.kernels.vectors.blocks import score_block
from hashindex.kernels.vectors.distances import INNER_PRODUCT
from hashindex.kernels.vectors.lanes import FAR, LANES, filled, if_at_most, lesser, load, store
from hashindex.kernels.vectors.layout import Lists, Rows, Workspace
from hashindex.kernels.vectors.measuring import fetch_row, measure_keys
from hashindex.kernels.vectors.quantised import LINE
from hashindex.kernels.vectors.routing import allowance, list_at, note_miss
from hashindex.kernels.vectors.thresholds import NO_BOUND, kth_least, list_at_most, rough_least

_BYTES_AHEAD = 5_000
_WIDEST_SPREAD = np.float32(1e30)  # a damaged one must not bring a taken entry back from FAR
_LATER_MARGIN = np.float32(0.7)  # more, within which entries are kept for the rounds to come


@subroutine
def _list_blocks(rows: Rows, lists: Lists, work: Workspace, n_lists: int) -> int:
    """List the blocks of the lists whose slots are in `places`, and return their number."""
    state, n_due = work.state[0], 0
    for item in range(n_lists):
        slot = work.places[item]
        number, key = list_at(work, slot), work.list_keys[slot]
        state.nearest = min(state.nearest, key if lists.sizes[number] >= lists.least_size else FAR)
        state.radius_sum += lists.sizes[number] * lists.radii[number]
        state.n_entries += lists.sizes[number]
        length = np.float32(1) if rows.metric == INNER_PRODUCT else np.sqrt(key)
        first = int(lists.starts[number])
        stop = min(int(lists.starts[number + 1]), len(lists.blocks))
        for block in range(first, min(stop, first + len(work.due_blocks) - n_due)):
            work.due_blocks[np.uint64(n_due)], work.due_lengths[np.uint64(n_due)] = block, length
            n_due += 1
    return n_due


@subroutine
def _drop_forbidden(rows: Rows, lists: Lists, work: Workspace, first: int) -> None:
    """Of the blocks kept from `first`, leave only the allowed entries and the blocks with any."""
    state, n_kept, last_row = work.state[0], first, np.uint32(len(rows.quantised) - 1)
    for item in range(first, state.n_kept):
        if item + 8 < state.n_kept:
            prefetch(lists.entry_rows, work.kept_blocks[item + 8] * LANES)
        block, at, count = work.kept_blocks[item], np.uint64(n_kept * LANES), 0
        store(work.estimates, at, load(work.estimates, item * LANES))
        store(work.spreads, at, load(work.spreads, item * LANES))
        lanes = load(work.estimates, at) <= NO_BOUND
        while lanes:
            lane = np.uint64(lowest_bit(lanes))
            lanes &= lanes - 1
            row = np.uint64(min(lists.entry_rows[np.uint64(block * LANES) + lane], last_row))
            is_allowed = mask_has(lists.allowed, np.int64(row))
            work.estimates[at + lane] = work.estimates[at + lane] if is_allowed else FAR
            count += is_allowed
        work.kept_blocks[n_kept] = block
        n_kept += count > 0
    state.n_kept = n_kept


@subroutine(inline=False)
def scan_lists(
    rows: Rows, lists: Lists, work: Workspace, n_lists: int, margin: float, room: int
) -> bool:
    """Score the lists whose slots are in `places`, and keep the entries that may beat the bound.

    Returns False if their blocks would be more than `room`.
    """
    state, blocks, n_due = work.state[0], lists.blocks, _list_blocks(rows, lists, work, n_lists)
    own = np.float32(0) if rows.metric == INNER_PRODUCT else state.squares
    unit, base, rounding, bound = state.unit, state.base, state.rounding, state.bound
    margin, ahead = (
        allowance(state.row_misses, state.least_noise, margin + _LATER_MARGIN),
        1 + _BYTES_AHEAD // blocks.shape[1],
    )
    for item in range(min(ahead, n_due)):
        fetch_row(blocks, work.due_blocks[item])
    done = 0
    while done < n_due and state.n_kept < room:
        first = n_kept = state.n_kept
        while done < n_due and n_kept < room:
            if done + ahead < n_due:
                fetch_row(blocks, work.due_blocks[np.uint64(done + ahead)])
            block, length = work.due_blocks[np.uint64(done)], work.due_lengths[np.uint64(done)]
            keys, scales, errors = score_block(blocks, block, work.tables, unit, base)
            keys, spreads = keys + own, errors * length + scales * rounding
            hopes = keys - spreads * margin
            work.kept_blocks[np.uint64(n_kept)] = block
            store(work.estimates, n_kept * LANES, if_at_most(hopes, bound, keys, FAR))
            store(work.spreads, n_kept * LANES, lesser(spreads, _WIDEST_SPREAD))
            n_kept += (hopes <= bound) != 0
            done += 1
        state.n_kept = n_kept
        if len(lists.allowed) and not lists.has_only_allowed:
            _drop_forbidden(rows, lists, work, first)
    return done == n_due


@subroutine
def _admit(row: int, n_rows: int, allowed: np.ndarray, work: Workspace, slot: int) -> bool:
    """Put a row in a slot of `measured`. It counts if it is allowed and was not there before."""
    is_real = np.uint64(row) < np.uint64(n_rows)
    own = np.uint64(row if is_real else 0)
    word, bit = own >> np.uint64(6), np.uint64(is_real) << (own & np.uint64(63))
    if len(allowed):
        bit &= allowed[word]
    work.measured[np.uint64(slot)] = own
    marks = work.is_measured[word]
    work.is_measured[word] = marks | bit
    return bit & ~marks != 0


@subroutine
def _take_promising(
    rows: Rows, lists: Lists, work: Workspace, margin: float, most: int, spare: int
) -> tuple[int, int]:
    """Admit the best `most` of the kept entries that are worth measuring, or `spare` if they tie.

    Returns how many were taken and how many admitted. The latter's places and estimates are in
    `places` and `others`.
    """
    state, hopes, places = work.state[0], work.values, work.places
    n_entries, margin = state.n_kept * LANES, allowance(state.row_misses, state.least_noise, margin)
    for at in range(0, n_entries, LANES):
        store(hopes, at, load(work.estimates, at) - load(work.spreads, at) * margin)
    bound = rough_least(hopes, n_entries, most, state.bound, work.others)
    n_listed = list_at_most(hopes, n_entries, bound, places, n_entries)
    for item in range(n_listed):
        hopes[item] = hopes[places[item]]
        prefetch(lists.entry_rows, work.kept_blocks[places[item] // LANES] * LANES)
    store(hopes, n_listed, filled(FAR))
    bound = kth_least(hopes, n_listed, most, 0, bound)
    n_taken = count = 0
    for item in range(n_listed):
        if hopes[item] <= bound and n_taken < spare:
            place = places[item]
            row = lists.entry_rows[work.kept_blocks[place // LANES] * LANES + place % LANES]
            places[count], work.others[count] = place, work.estimates[place]
            work.estimates[place] = FAR
            count += _admit(row, len(rows.quantised), lists.allowed, work, state.n_measured + count)
            n_taken += 1
    return n_taken, count


@subroutine
def _follow_links(rows: Rows, lists: Lists, work: Workspace, beam: int, spare: int) -> int:
    """Admit the rows that the nearest `beam` link to, and return their number."""
    state, links, count = work.state[0], lists.links, 0
    bound = kth_least(work.keys, state.n_measured, beam, beam // 8, NO_BOUND)
    most = min(beam, spare // links.shape[1])
    n_rows = list_at_most(work.unexpanded, state.n_measured, bound, work.places, most)
    for item in range(n_rows):
        first = work.measured[work.places[item]] * links.shape[1]
        for place in range(first, first + links.shape[1], LINE // links.itemsize):
            prefetch(links, place)
    for item in range(n_rows):
        work.unexpanded[work.places[item]] = FAR
        for row in links[work.measured[work.places[item]]]:
            count += _admit(row, len(rows.quantised), lists.allowed, work, state.n_measured + count)
    return count


@subroutine
def _measure_admitted(rows: Rows, work: Workspace, count: int, k: int, has_estimates: bool) -> None:
    state, first = work.state[0], work.state[0].n_measured
    keys, errors = work.keys[first:], work.errors[first:]
    measure_keys(rows.quantised, work.measured[first:], count, rows, work, keys, errors)
    for at in range(0, count, LANES):
        store(work.unexpanded, first + at, load(keys, at))
    store(work.unexpanded, first + count, filled(FAR))
    if has_estimates:
        for item in range(count):
            spread = work.spreads[work.places[item]]
            note_miss(state.row_misses, keys[item], work.others[item], spread, errors[item])
    state.n_measured = n_measured = first + count
    likely = np.float32(1 / np.sqrt(len(rows.mean)))  # the usual share of the greatest error
    for at in range(0, n_measured, LANES):
        store(work.values, at, load(work.keys, at) + load(work.errors, at) * likely)
    state.bound = kth_least(work.values, n_measured, k, 0, state.bound)


@subroutine(inline=False)
def measure_candidates(
    rows: Rows, lists: Lists, work: Workspace, k: int, margin: float, beam: int, room: int
) -> bool:
    """Measure the promising entries, best first, and then follow links until none is new.

    Returns False if that would be more than `room` rows.
    """
    most, has_promise = 2 * k + 8, True
    while work.state[0].n_measured + 64 <= room:
        spare = room - work.state[0].n_measured
        has_estimates = has_promise
        if has_promise:
            n_taken, count = _take_promising(rows, lists, work, margin, most, spare)
            has_promise, most = n_taken >= min(most, spare), min(2 * most, room)
        else:
            count = _follow_links(rows, lists, work, beam, spare) if lists.links.shape[1] else 0
            if not count:
                return True
        if count:
            _measure_admitted(rows, work, count, k, has_estimates)
    return False
