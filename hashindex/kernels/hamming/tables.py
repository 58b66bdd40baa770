"""Multi-index hash tables: which bits each one reads, and the counting sort that fills it.

The useful bits of a code are split into m equal substrings, one for each table, laid in a ring. A
table's key is the start of its substring, and its sketch is the next 16 or 32 bits of the ring.
Give the substrings quotas that add up to D + 1. If two codes are within distance D, then from some
substring onwards every run of substrings holds fewer differing bits than its quotas (the cycle
lemma). So that table finds the pair with a key difference under its quota, and the sketch stored
beside each row rules out almost all others without reading their codes.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np

from hashindex.kernels.instructions import NEAR_LANES, load_word, prefetch
from hashindex.kernels.jit import kernel, subroutine

SKETCH_PADDING = NEAR_LANES  # a vector load may run past a table's last entry
ROW_PADDING = 8  # bytes, since a row is read as part of a word
_STAGE_ROWS = 128


class Ring(NamedTuple):
    """How the tables read a code. A signature is a table's key, with its sketch above bit 32."""

    key_bits: int
    # [table, n] the bytes that a signature reads, the key's first
    byte_numbers: Annotated[np.ndarray, np.int64, 2]
    # [table, 2] how many of them the key needs, and the signature
    byte_counts: Annotated[np.ndarray, np.int64, 2]
    # [table, n, 256] what each value of such a byte adds
    byte_values: Annotated[np.ndarray, np.int64, 3]
    # [table, D] the sum of the quotas of the substrings in a signature
    quotas: Annotated[np.ndarray, np.int32, 2]


def make_ring(bits: np.ndarray, key_bits: int, sketch_bits: int, n_bits: int) -> Ring:
    """The ring of a [table, place] array of bit numbers."""
    n_tables, length = bits.shape
    n_read = min(key_bits + sketch_bits, bits.size)
    places = np.arange(n_read)
    weights = np.int64(1) << np.where(places < key_bits, places, places - key_bits + 32)
    read = bits.ravel().astype(np.int64)[
        (np.arange(n_tables)[:, None] * length + places) % bits.size
    ]
    bytes_read = [list(dict.fromkeys(row)) for row in (read // 8).tolist()]
    numbers = np.zeros((n_tables, max(map(len, bytes_read))), np.int64)
    counts = np.zeros((n_tables, 2), np.int64)
    bit_weights = np.zeros((*numbers.shape, 8), np.int64)
    for table, listed in enumerate(bytes_read):
        numbers[table, : len(listed)] = listed
        slots = [listed.index(byte) for byte in (read[table] // 8).tolist()]
        counts[table] = max(slots[:key_bits]) + 1, len(listed)
        bit_weights[table, slots, read[table] % 8] = weights
    values = bit_weights @ np.unpackbits(np.arange(256, dtype=np.uint8)[None], axis=0)
    own = (np.arange(n_bits + 1) - np.arange(n_tables)[:, None]) // n_tables + 1
    quotas = sum(np.roll(own, -step, axis=0) for step in range(math.ceil(n_read / length)))
    return Ring(key_bits, numbers, counts, values, np.ascontiguousarray(quotas, np.int32))


@subroutine
def signature(ring: Ring, table: int, codes: np.ndarray, row: int, whole: bool) -> int:
    """A code's signature in a table; unless `whole`, only its key is complete."""
    at, code, value = np.uint64(table), np.uint64(row), 0
    for slot in range(ring.byte_counts[at, np.uint64(whole)]):
        byte = codes[code, np.uint64(ring.byte_numbers[at, slot])]
        value |= ring.byte_values[at, slot, byte]
    return value


@kernel
def count_buckets(ring: Ring, table: int, codes: np.ndarray, counts: np.ndarray) -> None:
    """Add each code to its bucket's count."""
    for row in range(len(codes)):
        counts[np.uint32(signature(ring, table, codes, row, False))] += 1


@kernel
def fill_buckets(
    ring: Ring,
    table: int,
    codes: np.ndarray,
    first_row: int,
    cursors: np.ndarray,
    first_entry: int,
    entries: np.ndarray,
) -> None:
    """Put codes in their buckets' next slots, keeping those that fall inside `entries`.

    An entry is one int64, a sketch above a row, so that placing it touches one cache line.
    """
    # Three stages over a few rows at a time, each fetching what the next one touches.
    values, slots = np.empty(_STAGE_ROWS, np.int64), np.empty(_STAGE_ROWS, np.uint64)
    for first in range(0, len(codes), _STAGE_ROWS):
        count = min(_STAGE_ROWS, len(codes) - first)
        for at in range(count):
            values[at] = signature(ring, table, codes, first + at, True)
            prefetch(cursors, np.uint32(values[at]))
        n_kept = np.uint64(0)
        for at in range(count):
            key = np.uint32(values[at])
            slot = np.uint64(cursors[key] - first_entry)
            cursors[key] += 1
            slots[n_kept], values[n_kept] = slot, values[at] >> 32 << 32 | first_row + first + at
            is_kept = slot < np.uint64(len(entries))
            prefetch(entries, slot * np.uint64(is_kept))
            n_kept += np.uint64(is_kept)
        for at in range(n_kept):
            entries[slots[at]] = values[at]


@kernel
def pack_rows(entries: np.ndarray, row_bits: int) -> np.ndarray:
    """The bytes that hold the entries' rows end to end, each in `row_bits`, low bit first."""
    halves = np.empty(len(entries) * row_bits // 32 + 1, np.uint32)
    pending = n_pending = n_halves = 0
    for entry in entries:
        pending |= (entry & 0xFFFFFFFF) << n_pending
        n_pending += row_bits
        halves[np.uint64(n_halves)] = pending
        n_halves += n_pending >> 5
        pending, n_pending = pending >> (n_pending & 32), n_pending & 31
    halves[n_halves] = pending
    return halves.view(np.uint8)[: (len(entries) * row_bits + 7) // 8]


@subroutine
def row_byte(rows: np.ndarray, table: int, entry: int, row_bits: int) -> int:
    """Where an entry's row starts among the bytes of all the tables' rows."""
    return table * rows.shape[1] + (entry * row_bits >> 3)


@subroutine
def row_at(rows: np.ndarray, table: int, entry: int, row_bits: int) -> int:
    byte = row_byte(rows, table, entry, row_bits)
    first = min(byte, rows.size - 8)  # format 1 has no padding
    shift = 8 * (byte - first) + (entry * row_bits & 7)
    return load_word(rows, first) >> shift & (1 << row_bits) - 1
