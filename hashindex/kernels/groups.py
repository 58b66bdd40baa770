"""Groups rows that are linked by pairs, with a union-find forest whose roots are first rows."""

import numpy as np

from hashindex.kernels.jit import kernel, subroutine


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
def list_groups(parents: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The limits and rows of the groups of two or more, by first row and then by row."""
    sizes = np.zeros(len(parents), np.int64)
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


@kernel
def find_copies(codes: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """For each of the rows, the first of them that has the same code."""
    size_bits = 1
    while 1 << size_bits < 2 * len(rows):
        size_bits += 1
    seen = np.zeros(1 << size_bits, np.uint32)  # a row plus one, by open addressing
    firsts = np.empty(len(rows), np.int64)
    for at in range(len(rows)):
        row, value = rows[at], np.uint64(0)
        for byte in range(codes.shape[1]):
            value = (value ^ value >> np.uint64(29) ^ codes[row, byte]) * np.uint64(
                0x9E3779B97F4A7C15
            )
        slot = np.int64(value >> np.uint64(64 - size_bits))
        while True:
            if not seen[slot]:
                seen[slot] = row + 1
            other, byte = np.int64(seen[slot]) - 1, 0
            while byte < codes.shape[1] and codes[other, byte] == codes[row, byte]:
                byte += 1
            if byte == codes.shape[1]:
                break
            slot = (slot + 1) & (len(seen) - 1)
        firsts[at] = other
    return firsts
