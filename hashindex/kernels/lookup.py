"""Finds rows: by id, by the hash of a value, and in a row mask."""

import numpy as np

from hashindex.kernels.instructions import lowest_bit, popcount
from hashindex.kernels.jit import kernel
from hashindex.kernels.text.strings import compare_strings

# A segment's sorted hashes of ids, and their rows. Then the sorted hashes of the wanted ids, the
# id that each belongs to, and where each would come among the segment's.
Lookup = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]


@kernel
def find_numbers(lookup: Lookup, stored: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The row of each wanted number, or −1."""
    hashes, rows, keys, order, firsts = lookup
    found = np.full(len(keys), -1, np.int64)
    for number in range(len(keys)):
        slot, at = order[number], firsts[number]
        while at < len(hashes) and hashes[at] == keys[number]:
            if rows[at] < len(rows) and stored[rows[at]] == wanted[slot]:
                found[slot] = rows[at]
            at += 1
    return found


@kernel
def find_strings(
    lookup: Lookup, offsets: np.ndarray, text: np.ndarray, others: np.ndarray, words: np.ndarray
) -> np.ndarray:
    """The row among `offsets` and `text` of each string in `others` and `words`, or −1."""
    hashes, rows, keys, order, firsts = lookup
    found = np.full(len(keys), -1, np.int64)
    for number in range(len(keys)):
        slot, at = order[number], firsts[number]
        while at < len(hashes) and hashes[at] == keys[number]:
            row = np.int64(rows[at])
            if row < len(rows) and compare_strings(offsets, text, row, others, words, slot) == 0:
                found[slot] = row
            at += 1
    return found


@kernel
def rows_with_hashes(
    entries: np.ndarray, run_length: int, hashes: np.ndarray, n_rows: int, most: int
) -> tuple[np.ndarray, int]:
    """The rows that a value index lists under the hashes, unless over `most`, and their count."""
    low_bits, count = np.uint64(0xFFFFFFFF), 0
    found = np.empty((len(hashes) * -(-len(entries) // run_length), 2), np.int64)
    for slot in range(len(found)):
        first, key = slot // len(hashes) * run_length, hashes[slot % len(hashes)]
        run = entries[first : first + run_length]
        start = np.searchsorted(run, key & ~low_bits)
        stop = max(start, np.searchsorted(run, key | low_bits))
        found[slot, 0], found[slot, 1] = first + start, first + stop
        count += stop - start
    rows, filled = np.empty(count if count <= most else 0, np.int64), 0
    for slot in range(len(found) if count <= most else 0):
        for at in range(found[slot, 0], found[slot, 1]):
            row = np.int64(entries[at] & low_bits)
            rows[filled] = row if row < n_rows else 0  # damage must not lead outside the segment
            filled += 1
    return rows, count


@kernel
def count_set_bits(words: np.ndarray) -> int:
    count = np.int64(0)
    for at in range(len(words)):
        count += np.int64(popcount(words[at]))
    return int(count)


@kernel
def list_rows(mask: np.ndarray, start: int, stop: int) -> np.ndarray:
    """The rows from `start` to `stop` that are set in a mask."""
    words, one = mask[start >> 6 : (stop + 63) >> 6], np.uint64(1)
    rows, count = np.empty(count_set_bits(words), np.int64), 0
    for at in range(len(words)):
        word = words[at]
        while word:
            row = 64 * ((start >> 6) + at) + np.int64(lowest_bit(word))
            if start <= row < stop and count < len(rows):
                rows[count] = row
                count += 1
            word &= word - one
    return rows[:count]
