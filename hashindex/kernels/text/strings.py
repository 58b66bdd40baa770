"""Hashes, gathers and compares strings held as offsets into UTF-8 bytes."""

import numpy as np

from hashindex.kernels.instructions import prefetch
from hashindex.kernels.jit import kernel, subroutine

_AHEAD = 16  # rows whose scattered bytes are on their way from memory


@subroutine
def _span(offsets: np.ndarray, text: np.ndarray, row: int) -> tuple[int, int]:
    """Damaged offsets must not lead outside the text."""
    start = min(max(offsets[row], 0), len(text))
    return start, min(max(offsets[row + 1], start), len(text))


@kernel
def hash_strings(offsets: np.ndarray, text: np.ndarray) -> np.ndarray:
    """The 64-bit FNV-1a hash of each string."""
    hashes = np.empty(len(offsets) - 1, np.uint64)
    for row in range(len(hashes)):
        value = np.uint64(0xCBF29CE484222325)
        start, stop = _span(offsets, text, row)
        for byte in range(start, stop):
            value = (value ^ np.uint64(text[np.uint64(byte)])) * np.uint64(0x100000001B3)
        hashes[row] = value
    return hashes


@kernel
def measure_strings(
    offsets: np.ndarray,
    text: np.ndarray,
    rows: np.ndarray,
    slots: np.ndarray,
    max_length: int,
    lengths: np.ndarray,
) -> None:
    """Put each row's length in its slot."""
    for at in range(len(rows)):
        prefetch(offsets, rows[min(at + _AHEAD, len(rows) - 1)])
        start, stop = _span(offsets, text, rows[at])
        lengths[slots[at]] = min(stop - start, max_length)


@kernel
def copy_strings(
    offsets: np.ndarray,
    text: np.ndarray,
    rows: np.ndarray,
    slots: np.ndarray,
    taken_offsets: np.ndarray,
    taken: np.ndarray,
) -> None:
    """Copy each row's string to its slot, which `measure_strings` has sized."""
    for at in range(len(rows)):
        prefetch(text, offsets[rows[min(at + _AHEAD, len(rows) - 1)]])
        start, stop = _span(offsets, text, rows[at])
        first, last = _span(taken_offsets, taken, slots[at])
        for byte in range(min(stop - start, last - first)):
            taken[np.uint64(first + byte)] = text[np.uint64(start + byte)]


@kernel
def find_tags(offsets: np.ndarray, text: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The offsets of the tags, each of which ends with a NUL, and every row's first tag."""
    starts = np.zeros(len(offsets), np.int64)
    first = stop = min(max(offsets[0], 0), len(text))
    for row in range(len(offsets) - 1):
        start, stop, count = stop, min(max(offsets[row + 1], stop), len(text)), 0
        for byte in range(start, stop):
            count += text[np.uint64(byte)] == 0
        starts[row + 1] = starts[row] + count
    tags, count = np.full(starts[len(starts) - 1] + 1, first, np.int64), 0
    for byte in range(first, stop):
        if text[np.uint64(byte)] == 0 and count + 1 < len(tags):
            count += 1
            tags[count] = byte + 1
    return tags, starts


@subroutine
def compare_strings(
    offsets: np.ndarray, text: np.ndarray, row: int, others: np.ndarray, words: np.ndarray, at: int
) -> int:
    (a, a_stop), (b, b_stop) = _span(offsets, text, row), _span(others, words, at)
    while a < a_stop and b < b_stop:
        if text[np.uint64(a)] != words[np.uint64(b)]:
            return 1 if text[np.uint64(a)] > words[np.uint64(b)] else -1
        a, b = a + 1, b + 1
    return (a_stop - a) - (b_stop - b)


@kernel
def equal_strings(
    offsets: np.ndarray, text: np.ndarray, others: np.ndarray, words: np.ndarray
) -> np.ndarray:
    """Where two columns of one length agree."""
    equal = np.empty(len(offsets) - 1, np.bool_)
    for row in range(len(equal)):
        equal[row] = compare_strings(offsets, text, row, others, words, row) == 0
    return equal


@kernel
def place_strings(
    offsets: np.ndarray, text: np.ndarray, others: np.ndarray, words: np.ndarray
) -> np.ndarray:
    """Each string's place among other, sorted ones: 2i + 1 if it is the i-th, 2i just before."""
    places = np.empty(len(offsets) - 1, np.int32)
    for row in range(len(places)):
        low, high, equal = 0, len(others) - 1, 0
        while low < high:
            middle = (low + high) >> 1
            order = compare_strings(offsets, text, row, others, words, middle)
            if order > 0:
                low = middle + 1
            else:
                high, equal = middle, int(order == 0)
        places[row] = 2 * low + equal
    return places
