"""Columns of ids and attributes: arrays of numbers or `Strings`, handled alike."""

from collections.abc import Iterator, Sequence

import numpy as np

from hashindex.kernels.jit import read_only
from hashindex.kernels.text.strings import (
    copy_strings,
    equal_strings,
    hash_strings,
    measure_strings,
)
from hashindex.limits import MAX_TEXT_BYTES
from hashindex.runtime.threads import spans
from hashindex.strings import Column, Strings

NUMBER_TYPES = {"int": "int64", "float": "float64", "float32": "float32", "bool": "bool"}  # by kind
BATCH_ROWS = 2**16  # a batch of the longest strings takes 256 MiB, and one of usual strings 4


def kind_of(column: Column) -> str:
    if isinstance(column, Strings):
        return "str"
    if column.dtype.kind == "f":
        return "float32" if column.itemsize == 4 else "float"
    return "int"


def kernel_arrays(column: Strings) -> tuple[np.ndarray, np.ndarray]:
    offsets, text = column.offsets, column.text
    if offsets.flags.writeable or text.flags.writeable:
        return read_only(offsets), read_only(text)
    return offsets, text


def take(column: Column, rows: np.ndarray) -> Column:
    if isinstance(column, Strings):
        return gather_strings([(column, np.arange(len(rows)), rows)], len(rows), MAX_TEXT_BYTES)
    return column[rows]


def gather_strings(
    pieces: Sequence[tuple[Strings, np.ndarray, np.ndarray]], n_slots: int, longest: int
) -> Strings:
    """Each piece fills some slots from some of its rows. Only damage makes a string too long."""
    offsets = np.zeros(n_slots + 1, np.int64)
    sources = [(*kernel_arrays(column), rows, slots) for column, slots, rows in pieces]
    for source in sources:
        measure_strings(*source, longest, offsets[1:])
    np.add.accumulate(offsets, out=offsets)
    text = np.empty(offsets[-1], np.uint8)
    for source in sources:
        copy_strings(*source, offsets, text)
    return Strings(offsets, text)


def equal(left: Column, right: Column) -> np.ndarray:
    if isinstance(left, Strings) and isinstance(right, Strings):
        return equal_strings(*kernel_arrays(left), *kernel_arrays(right))
    return np.asarray(left == right)


def to_array(column: Column) -> np.ndarray:
    """As users get it: strings become an array of `str` objects."""
    return np.array(column.tolist(), object) if isinstance(column, Strings) else column


def hashes(column: Column) -> np.ndarray:
    """Evenly spread uint64 keys. These are stored, so the function is part of the format."""
    if isinstance(column, Strings):
        values = hash_strings(*kernel_arrays(column))
    elif column.dtype.kind == "f":
        values = (column.astype(np.float64) + 0.0).view(np.uint64)  # the sum turns −0 into 0
    else:
        values = column.astype(np.uint64)
    values ^= values >> np.uint64(32)
    values *= np.uint64(0x9E3779B97F4A7C15)
    return values


def _hash_ranges(
    column: Column, n_ranges: int
) -> Iterator[Iterator[tuple[np.ndarray, np.ndarray]]]:
    """For each range of hashes in turn, batches of those in it with their rows."""

    def batches(number: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for start, stop in spans(len(column), BATCH_ROWS):
            keys, rows = hashes(column[start:stop]), np.arange(start, stop)
            if n_ranges > 1:
                chosen = np.flatnonzero((keys >> 32) * n_ranges >> 32 == number)
                keys, rows = keys[chosen], rows[chosen]
            yield keys, rows

    return map(batches, range(n_ranges if len(column) else 0))


def rows_sharing_hashes(column: Column, max_bytes: int) -> Iterator[int]:
    """The rows whose hash another row has too. Rows of one hash come in order."""
    for batches in _hash_ranges(column, 1 + len(column) * 24 // max_bytes):
        keys = np.concatenate([keys for keys, _ in batches])
        keys.sort()
        shared = keys[1:][keys[1:] == keys[:-1]]
        for start, stop in spans(len(column) if len(shared) else 0, BATCH_ROWS):
            keys = hashes(column[start:stop])
            is_shared = shared.take(shared.searchsorted(keys), mode="clip") == keys
            yield from (np.flatnonzero(is_shared) + start).tolist()


def sorted_hashes(column: Column, max_bytes: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """A segment's hashes in order with their rows, one range of hashes at a time, so as to fit."""
    for batches in _hash_ranges(column, 1 + len(column) * 40 // max_bytes):
        parts = [(keys, rows.astype(np.uint32)) for keys, rows in batches]
        keys, rows = map(np.concatenate, zip(*parts, strict=True))
        del parts
        # A plain sort of keys with their indices in the low bits is far quicker than argsort.
        low_bits = np.uint64(2 ** len(keys).bit_length() - 1)
        order = np.arange(len(keys), dtype=np.uint64)
        order |= keys & ~low_bits
        order.sort()
        order &= low_bits
        keys, rows = keys[order.view(np.int64)], rows[order.view(np.int64)]
        del order
        # Keys that differ only in those bits are still in the order of their indices.
        ties = np.flatnonzero(keys[1:] ^ keys[:-1] <= low_bits)
        ties = np.union1d(ties, ties + 1)
        mended = ties[np.argsort(keys[ties])]
        keys[ties], rows[ties] = keys[mended], rows[mended]
        yield keys, rows
