"""Ranks a large share of the rows: measures them all, then places them with a counting sort."""

from typing import Any

import numpy as np

from hashindex.kernels.hamming.adders import (
    MATCH_ROW,
    STRIPE_ROWS,
    STRIPE_WORDS,
    next_match,
    unpack_totals,
)
from hashindex.kernels.hamming.scan import plane_lists
from hashindex.kernels.instructions import lowest_bit
from hashindex.kernels.jit import kernel, subroutine


@subroutine
def _four_totals(totals: np.ndarray, row: int) -> tuple[Any, ...]:
    """Read together, so that no read has to wait for the writes of the rows before it."""
    at = np.uint64(row)
    return (
        np.uint16(totals[at]),
        np.uint16(totals[at + np.uint64(1)]),
        np.uint16(totals[at + np.uint64(2)]),
        np.uint16(totals[at + np.uint64(3)]),
    )


@subroutine
def _claim(cursors: np.ndarray, total: int) -> int:
    slot = cursors[total]
    cursors[total] = slot + np.uint64(1)
    return slot


@kernel
def rank_rows(
    planes: np.ndarray,
    n_bits: int,
    allowed: np.ndarray,
    n_rows: int,
    first_row: int,
    queries: np.ndarray,
    totals: np.ndarray,
    distances: np.ndarray,
    rows: np.ndarray,
) -> None:
    """Fill `distances` and `rows` with each query's nearest allowed rows.

    `totals` is room for an int16 for each row of `planes`.
    """
    lists, terms = plane_lists(queries, n_bits, planes.shape[1])
    width, k = planes.shape[1] - n_bits - 1, rows.shape[1]
    left_out = 1 << width  # the total given to rows that are not allowed
    scratch = np.empty((MATCH_ROW + 1, STRIPE_WORDS), np.uint64)
    for query in range(len(queries)):
        for stripe in range(len(totals) // STRIPE_ROWS):
            # Every total reaches 0, so the matching lanes are the allowed ones.
            found = next_match(
                planes, n_bits, stripe, stripe + 1, lists, query, 0, 0, allowed, scratch
            )
            for word in range(STRIPE_WORDS):
                lanes = totals[stripe * STRIPE_ROWS + word * 64 :]
                unpack_totals(scratch, width, word, lanes)
                others = ~scratch[MATCH_ROW, word] if found == stripe else ~np.uint64(0)
                while others:
                    lanes[lowest_bit(others)] = left_out
                    others &= others - np.uint64(1)
        for row in range(n_rows, len(totals)):
            totals[row] = left_out
        counts = np.zeros((4, left_out + 1), np.uint32)
        for row in range(0, len(totals), 4):
            a, b, c, d = _four_totals(totals, row)
            counts[0, a] += 1
            counts[1, b] += 1
            counts[2, c] += 1
            counts[3, d] += 1
        base, sign = terms[query, 0], terms[query, 1]
        cursors, placed = np.empty(left_out + 1, np.uint64), 0
        for step in range(left_out):
            total = step if sign > 0 else left_out - 1 - step
            cursors[total] = placed
            count = counts[0, total] + counts[1, total] + counts[2, total] + counts[3, total]
            run = distances[query, placed : placed + np.int64(count)]
            for slot in range(len(run)):
                run[slot] = base + sign * total
            placed += len(run)
        cursors[left_out] = k
        ranked = rows[query]
        for row in range(0, len(totals), 4):
            a, b, c, d = _four_totals(totals, row)
            slots = _claim(cursors, a), _claim(cursors, b), _claim(cursors, c), _claim(cursors, d)
            for lane in range(4):
                if slots[lane] < np.uint64(k):
                    ranked[slots[lane]] = first_row + row + lane
        for slot in range(placed, k):  # only a damaged row mask leaves any
            distances[query, slot], ranked[slot] = n_bits, first_row
