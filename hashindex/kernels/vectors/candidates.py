"""Finds the rows worth measuring: by their codes in the probed lists, and by links.

A row is worth it if its estimate, less a *margin* of typical errors, beats the bound. What is
typical is learned for each query from the rows that it has measured. No step depends on how entries
are packed into blocks, so lists that leave out forbidden rows give the same hits.
"""

from typing import Any

import numpy as np

from hashindex.kernels.hamming.planes import mask_has
from hashindex.kernels.instructions import prefetch
from hashindex.kernels.jit import subroutine
from hashindex.kernels.paging import ask_for
from hashindex.kernels.vectors.blocks import score_block
from hashindex.kernels.vectors.distances import INNER_PRODUCT
from hashindex.kernels.vectors.lanes import FAR, LANES, append, counted_from, filled, load, store
from hashindex.kernels.vectors.layout import Lists, Rows, Workspace
from hashindex.kernels.vectors.measuring import ask_for_rows, fetch_row, measure_keys
from hashindex.kernels.vectors.quantised import LINE
from hashindex.kernels.vectors.routing import allowance, list_at, note_misses
from hashindex.kernels.vectors.thresholds import NO_BOUND, kth_least, list_at_most, rough_least

_BYTES_AHEAD, _ENTRIES_AHEAD = 12_000, 64
_LATER_MARGIN = np.float32(0.6)  # more, within which entries are kept for the rounds to come


@subroutine
def _list_blocks(rows: Rows, lists: Lists, work: Workspace, n_lists: int) -> int:
    """List the blocks of the lists whose slots are in `picked`, and return their number."""
    state, n_due = work.state[0], 0
    for item in range(n_lists):
        slot = work.picked[item]
        number, key = list_at(work, slot), work.list_keys[slot]
        state.nearest = min(state.nearest, key)
        state.radius_sum += lists.sizes[number] * lists.radii[number]
        state.n_entries += lists.sizes[number]
        length = np.float32(1) if rows.metric == INNER_PRODUCT else np.sqrt(key)
        first = int(lists.starts[number])
        stop = min(int(lists.starts[number + 1]), len(lists.blocks))
        prefetch(lists.blocks, first * lists.blocks.shape[1])  # so that the page walks overlap
        if state.is_cold:
            ask_for(
                lists.blocks, first * lists.blocks.shape[1], (stop - first) * lists.blocks.shape[1]
            )
            ask_for(lists.entry_places, first * LANES, (stop - first) * LANES)
        for block in range(first, min(stop, first + len(work.due_blocks) - n_due)):
            work.due_blocks[np.uint64(n_due)], work.due_lengths[np.uint64(n_due)] = block, length
            n_due += 1
    return n_due


@subroutine
def _keep(work: Workspace, n_kept: int, slots: Any, keys: Any, spreads: Any, chosen: int) -> int:
    append(work.kept_slots, n_kept, slots, chosen)
    append(work.estimates, n_kept, keys, chosen)
    return append(work.spreads, n_kept, spreads, chosen)


@subroutine
def _drop_forbidden(rows: Rows, lists: Lists, work: Workspace, first: int, stop: int) -> int:
    """Of these kept entries, leave only the allowed ones. Returns where they then stop."""
    n_kept, last_row = np.uint64(first), np.uint32(len(rows.quantised) - 1)
    for item in range(np.uint64(first), np.uint64(stop)):
        prefetch(lists.entry_places, work.kept_slots[item + np.uint64(_ENTRIES_AHEAD)])
        slot = work.kept_slots[n_kept] = work.kept_slots[item]
        work.estimates[n_kept], work.spreads[n_kept] = work.estimates[item], work.spreads[item]
        row = min(lists.entry_places[slot], last_row)
        n_kept += np.uint64(mask_has(lists.allowed, np.int64(row)))
    return int(np.int64(n_kept))


@subroutine(inline=False)
def scan_lists(
    rows: Rows, lists: Lists, work: Workspace, n_lists: int, margin: float, room: int
) -> bool:
    """Score the lists whose slots are in `picked`, and keep the entries that may beat the bound.

    Returns False if they would fill the `room`.
    """
    state, blocks, n_due = work.state[0], lists.blocks, _list_blocks(rows, lists, work, n_lists)
    own = np.float32(0) if rows.metric == INNER_PRODUCT else state.squares
    unit, base, rounding, bound = state.unit, state.base, state.rounding, state.bound
    margin = allowance(state.row_misses, state.least_noise, margin + _LATER_MARGIN)
    ahead, done, n_kept = 1 + _BYTES_AHEAD // blocks.shape[1], 0, state.n_kept
    for item in range(min(ahead, n_due)):
        fetch_row(blocks, work.due_blocks[item])
    while done < n_due and n_kept < room:
        first = n_kept
        while done < n_due and n_kept < room:
            block, length = work.due_blocks[np.uint64(done)], work.due_lengths[np.uint64(done)]
            coming = work.due_blocks[np.uint64(min(done + ahead, n_due - 1))]
            keys, scales, errors = score_block(blocks, block, coming, work.tables, unit, base)
            keys, spreads = keys + own, errors * length + scales * rounding
            chosen = keys - spreads * margin <= bound
            if chosen:
                n_kept = _keep(work, n_kept, counted_from(block * LANES), keys, spreads, chosen)
            done += 1
        if len(lists.allowed) and not lists.has_only_allowed:
            n_kept = _drop_forbidden(rows, lists, work, first, n_kept)
    state.n_kept = n_kept
    return n_kept < room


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
def _take_promising(work: Workspace, margin: float, most: int) -> int:
    """Take about the best `most` of the kept entries that are worth measuring, or more if they tie.

    Returns their number; their slots are in `picked`. Those that have lost all hope are dropped.
    """
    state, hopes, n_entries, bound = (
        work.state[0],
        work.values,
        work.state[0].n_kept,
        work.state[0].bound,
    )
    later = allowance(state.row_misses, state.least_noise, margin + _LATER_MARGIN)
    margin = allowance(state.row_misses, state.least_noise, margin)
    store(work.estimates, n_entries, filled(FAR))
    store(work.spreads, n_entries, filled(0))
    for at in range(0, n_entries, LANES):
        store(hopes, at, load(work.estimates, at) - load(work.spreads, at) * margin)
    least, n_taken, n_kept = rough_least(hopes, n_entries, most, bound, work.rest), 0, 0
    for at in range(0, n_entries, LANES):
        slots, keys, spreads = (
            load(work.kept_slots, at),
            load(work.estimates, at),
            load(work.spreads, at),
        )
        taken = load(hopes, at) <= least
        append(work.taken_estimates, n_taken, keys, taken)
        append(work.taken_spreads, n_taken, spreads, taken)
        n_taken = append(work.picked, n_taken, slots, taken)
        n_kept = _keep(
            work, n_kept, slots, keys, spreads, (keys - spreads * later <= bound) & ~taken
        )
    state.n_kept = n_kept
    return n_taken


@subroutine
def _admit_taken(rows: Rows, lists: Lists, work: Workspace, n_taken: int) -> int:
    """Returns how many are new. Only their estimates stay among the taken."""
    first, count, estimates, spreads = (
        work.state[0].n_measured,
        0,
        work.taken_estimates,
        work.taken_spreads,
    )
    for item in range(np.uint64(n_taken)):
        work.picked[item] = lists.entry_places[work.picked[item]]
    for item in range(np.uint64(n_taken)):
        estimates[np.uint64(count)], spreads[np.uint64(count)] = estimates[item], spreads[item]
        count += _admit(work.picked[item], len(rows.quantised), lists.allowed, work, first + count)
    return count


@subroutine
def _follow_links(
    rows: Rows, lists: Lists, work: Workspace, beam: int, bound: float, spare: int
) -> int:
    """Admit the rows that those within the bound link to, and return their number."""
    state, links, count, start = work.state[0], lists.links, 0, work.state[0].n_measured
    most = min(beam, spare // links.shape[1])
    n_rows = min(most, list_at_most(work.unexpanded, state.n_measured, bound, work.picked))
    for item in range(n_rows):
        first = work.measured[work.picked[item]] * links.shape[1]
        if state.is_cold:
            ask_for(links, first, links.shape[1])
        for place in range(first, first + links.shape[1], LINE // links.itemsize):
            prefetch(links, place)
    for item in range(n_rows):
        work.unexpanded[work.picked[item]] = FAR
        for row in links[work.measured[work.picked[item]]]:
            count += _admit(row, len(rows.quantised), lists.allowed, work, start + count)
    return count


@subroutine
def _measure_admitted(rows: Rows, work: Workspace, count: int, k: int, has_estimates: bool) -> None:
    state, first = work.state[0], work.state[0].n_measured
    keys, errors = work.keys[first:], work.errors[first:]
    if state.is_cold:
        ask_for_rows(rows.quantised, work.measured[first:], count)
    measure_keys(rows.quantised, work.measured[first:], count, rows, work, keys, errors)
    for at in range(0, count, LANES):
        store(work.unexpanded, first + at, load(keys, at))
    store(work.unexpanded, first + count, filled(FAR))
    if has_estimates:
        note_misses(state.row_misses, count, keys, errors, work)
    state.n_measured = n_measured = first + count
    likely = np.float32(1 / np.sqrt(len(rows.mean)))  # the usual share of the greatest error
    for at in range(0, n_measured, LANES):
        store(work.values, at, load(work.keys, at) + load(work.errors, at) * likely)
    state.bound = kth_least(work.values, n_measured, k, 0, state.bound, work.rest)


@subroutine(inline=False)
def measure_candidates(
    rows: Rows, lists: Lists, work: Workspace, k: int, margin: float, beam: int, room: int
) -> bool:
    """Measure the promising entries, best first, and then follow links until none is new.

    Returns False if that would be more than `room` rows.
    """
    state, most, has_promise, widest = work.state[0], 2 * k + 8, True, NO_BOUND
    while state.n_measured + 64 <= room:
        spare = room - state.n_measured
        has_estimates = has_promise
        if has_promise:
            n_taken = _take_promising(work, margin, most)
            count = _admit_taken(rows, lists, work, min(n_taken, spare))
            has_promise, most = n_taken >= most, min(2 * most, room)
            room = room if n_taken <= spare else 0
        elif not lists.links.shape[1]:
            return True
        else:
            widest = kth_least(work.keys, state.n_measured, beam, beam // 8, widest, work.rest)
            count = _follow_links(rows, lists, work, beam, widest, spare)
            if not count:
                return True
        if count:
            _measure_admitted(rows, work, count, k, has_estimates)
    return False
