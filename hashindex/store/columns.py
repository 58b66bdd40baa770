"""Columns of ids and attributes: arrays of numbers or `Strings`, handled alike."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from hashindex.execution import spans
from hashindex.kernels.text_columns import equal_strings, hash_strings, take_strings
from hashindex.limits import MAX_TEXT_BYTES
from hashindex.store.parts import Draft
from hashindex.strings import Strings

Column = np.ndarray | Strings

BATCH_ROWS = 2**16  # a batch of the longest strings takes 256 MiB, and one of usual strings 4


def kind_of(column: Column) -> str:
    if isinstance(column, Strings):
        return "str"
    return "float" if column.dtype.kind == "f" else "int"


def kernel_arrays(column: Strings) -> tuple[np.ndarray, np.ndarray]:
    """Read-only views, so that each kernel compiles once."""
    offsets, text = column.offsets.view(), column.text.view()
    offsets.flags.writeable = text.flags.writeable = False
    return offsets, text


def take(column: Column, rows: np.ndarray) -> Column:
    if isinstance(column, Strings):
        return Strings(*take_strings(*kernel_arrays(column), rows, MAX_TEXT_BYTES))
    return column[rows]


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
    else:
        values = column.astype(np.uint64)
    values ^= values >> np.uint64(32)
    values *= np.uint64(0x9E3779B97F4A7C15)
    return values


def sorted_hashes(column: Column, max_bytes: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The hashes in order with their rows, one range of hashes at a time, so as to fit."""
    n_ranges = 1 + len(column) * 56 // max_bytes
    for number in range(n_ranges):
        found, found_rows = [np.empty(0, np.uint64)], [np.empty(0, np.int64)]
        for start, stop in spans(len(column), BATCH_ROWS):
            keys = hashes(column[start:stop])
            rows = np.flatnonzero((keys >> np.uint64(32)) * n_ranges >> np.uint64(32) == number)
            found.append(keys[rows])
            found_rows.append(rows + start)
        keys, rows = np.concatenate(found), np.concatenate(found_rows)
        del found, found_rows
        order = np.argsort(keys)
        yield keys[order], rows[order]


def column_layout(name: str, kind: str, n_rows: int) -> dict[str, tuple[str, tuple[int, ...]]]:
    """The type and shape of a column's arrays; −1 is any length."""
    if kind == "str":
        return {f"{name}_offsets": ("int64", (n_rows + 1,)), f"{name}_text": ("uint8", (-1,))}
    return {name: (f"{kind}64", (n_rows,))}


def stored_column(arrays: Mapping[str, np.ndarray], name: str) -> Column:
    if name in arrays:
        return arrays[name]
    return Strings(arrays[f"{name}_offsets"], arrays[f"{name}_text"])


def write_column(
    draft: Draft, name: str, kind: str, n_rows: int, batches: Iterable[Column]
) -> Column:
    """Store a column that arrives in batches, and return it mapped."""
    layout = column_layout(name, kind, n_rows)
    main, *text = (
        draft.create(array, dtype, (max(0, length),))
        for array, (dtype, (length,)) in layout.items()
    )
    row = n_bytes = 0
    for batch in batches:
        if isinstance(batch, Strings):
            first, last = int(batch.offsets[0]), int(batch.offsets[-1])
            main.write(row, batch.offsets - first + n_bytes)
            text[0].write(n_bytes, batch.text[first:last])
            n_bytes += last - first
        else:
            main.write(row, batch)
        row += len(batch)
    if text:
        draft.create(f"{name}_text", "uint8", (n_bytes,))  # its length is known only now
    return stored_column({array: draft.files[array].read() for array in layout}, name)
