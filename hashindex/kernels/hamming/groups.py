"""Groups linked rows in a union-find forest whose roots are first rows, and picks rows to keep."""

import numpy as np

from hashindex.kernels.instructions import load_word, prefetch
from hashindex.kernels.jit import kernel, subroutine

_AHEAD = 16  # rows whose slots are being fetched


@subroutine
def _root(parents: np.ndarray, row: int) -> int:
    while parents[row] != row:
        parents[row] = parents[parents[row]]
        row = parents[row]
    return row


@kernel
def link_pairs(parents: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    for pair in range(len(left)):
        a, b = _root(parents, left[pair]), _root(parents, right[pair])
        parents[max(a, b)] = min(a, b)


@kernel
def roots_of(parents: np.ndarray, rows: np.ndarray) -> np.ndarray:
    roots = np.empty(len(rows), np.int64)
    for slot in range(len(rows)):
        roots[slot] = _root(parents, rows[slot])
    return roots


@kernel
def keep_or_drop(matches: np.ndarray, rows: np.ndarray, lims: np.ndarray, hits: np.ndarray) -> int:
    """Keep each row in turn unless it has been dropped, and drop its undecided hits.

    `matches` holds for each row its kept row plus one, or 0 while it is undecided. Returns the
    number of hits that belong to dropped rows, and so were found for nothing.
    """
    n_unused = 0
    for slot in range(len(rows)):
        row = rows[slot]
        if matches[row] != 0 and matches[row] != row + 1:
            n_unused += lims[slot + 1] - lims[slot]
            continue
        matches[row] = row + 1
        for hit in range(lims[slot], lims[slot + 1]):
            if matches[hits[hit]] == 0:
                matches[hits[hit]] = row + 1
    return n_unused


@kernel
def list_groups(parents: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The limits and rows of the groups of two or more, by first row and then by row.

    `sizes` is a zero for each row.
    """
    for row in range(len(parents)):
        parents[row] = parents[parents[row]]  # a parent comes first, so it has its root already
        sizes[parents[row]] += 1
    n_groups = 0
    for size in sizes:
        n_groups += int(size > 1)
    lims, group = np.zeros(n_groups + 1, np.int64), 0
    for row in range(len(parents)):
        size, sizes[row] = sizes[row], -1  # now the group's next slot
        if size > 1:
            sizes[row], lims[group + 1] = lims[group], lims[group] + size
            group += 1
    rows = np.empty(lims[n_groups], np.int64)
    for row in range(len(parents)):
        slot = sizes[parents[row]]
        if slot >= 0:
            rows[slot] = row
            sizes[parents[row]] += 1
    return lims, rows


@subroutine
def _hash(text: np.ndarray, start: int, stop: int) -> np.int64:
    """32 evenly spread bits."""
    value = np.uint64(0)
    while start < stop:
        is_word = start + 8 <= stop
        part = np.uint64(load_word(text, start)) if is_word else np.uint64(text[start])
        value = (value ^ value >> np.uint64(29) ^ part) * np.uint64(0x9E3779B97F4A7C15)
        start += 8 if is_word else 1
    return np.int64(value >> np.uint64(32))


@kernel
def link_copies(
    codes: np.ndarray, seen: np.ndarray, first_position: int, parents: np.ndarray, mask: np.ndarray
) -> None:
    """Link each row of the mask to the first that has its code, and leave only those in the mask.

    `seen` is uint32 zeros, more than the rows. It gets a row plus one, by open addressing.
    """
    text, width = codes.reshape(-1), codes.shape[1]
    slots = np.empty(_AHEAD, np.int64)
    for row in range(-_AHEAD, len(codes)):
        slot, coming = slots[row % _AHEAD], row + _AHEAD
        if coming < len(codes):
            slots[row % _AHEAD] = (
                _hash(text, coming * width, (coming + 1) * width) * len(seen) >> 32
            )
            prefetch(seen, slots[row % _AHEAD])
        bit = np.uint64(1) << np.uint64(row & 63)
        if row < 0 or not mask[row >> 6] & bit:
            continue
        while seen[slot]:
            other, byte = np.int64(seen[slot]) - 1, 0
            while byte < width and codes[other, byte] == codes[row, byte]:
                byte += 1
            if byte == width:
                parents[first_position + row] = first_position + other
                mask[row >> 6] ^= bit
                break
            slot = slot + 1 if slot + 1 < len(seen) else 0
        else:
            seen[slot] = row + 1
