"""Between Arrow's arrays, Python's values and the package's own columns."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from hashindex.errors import InputError
from hashindex.sources.io.spool import Spool, StringSpool
from hashindex.sources.tables.values import checked_strings, column_of, encoded, prints_as_itself
from hashindex.strings import Column, Strings

_TEXT = (pa.string(), pa.large_string(), pa.string_view())
_BYTES = (pa.binary(), pa.large_binary(), pa.binary_view())


def is_text(kind: Any) -> bool:
    return kind in _TEXT


def is_bytes(kind: Any) -> bool:
    return kind in _BYTES or pa.types.is_fixed_size_binary(kind)


def is_number(kind: Any) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)


def is_list(kind: Any) -> bool:
    return pa.types.is_nested(kind) and hasattr(kind, "value_type")


def bare(values: Any) -> Any:
    """An array without its dictionary, or the extension that wraps it. UUIDs become text."""
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if values.type == pa.uuid():
        return from_values(values.to_pylist(), "the UUIDs")
    return getattr(values, "storage", values)


def in_one_piece(values: Any) -> Any:
    """An array. `combine_chunks` would copy even a lone chunk."""
    chunks = getattr(values, "chunks", [values])
    return chunks[0] if len(chunks) == 1 else values.combine_chunks()


def as_numpy(values: Any) -> np.ndarray:
    """Numbers without nulls. `to_numpy` would import pandas, which takes longer than most files."""
    if not len(values) or values.type == pa.bool_():
        return values.to_numpy(zero_copy_only=False)
    return np.asarray(values.to_tensor())


def require_values(values: Any, place: Callable[[int], str], per_row: int = 1) -> None:
    if values.null_count:
        row = int(as_numpy(values.is_null()).argmax()) // per_row
        raise InputError(f"{place(row)} has a missing value; fill or drop the row")


def to_strings(values: Any) -> Strings:
    """Text, bytes, or numbers as they print. A null is empty."""
    values = bare(values)
    if values.type != pa.large_string():
        values = values.cast(pa.large_binary() if is_bytes(values.type) else pa.large_string())
    _, offsets, text = (values.fill_null("") if values.null_count else values).buffers()
    first = 0 if values.null_count else values.offset
    bounds = np.frombuffer(offsets or bytes(8), np.int64, len(values) + 1, 8 * first)
    return Strings(bounds, np.frombuffer(text or b"", np.uint8))


def from_column(column: Column) -> Any:
    """Without a copy. Text keeps any bytes that are not UTF-8, as file names may have."""
    if isinstance(column, Strings):
        buffers = [None, pa.py_buffer(column.offsets), pa.py_buffer(column.text)]
        return pa.Array.from_buffers(pa.large_string(), len(column), buffers)
    kind = pa.from_numpy_dtype(column.dtype)
    return pa.Array.from_buffers(kind, len(column), [None, pa.py_buffer(column)])


def to_column(chunks: Sequence[Any], name: str) -> Column:
    """Ids or labels: numbers or strings, with none missing."""
    strings, numbers, first = StringSpool(), None, 0
    for chunk in map(bare, chunks):
        require_values(chunk, lambda row: f"row {first + row:,} of {name}")  # noqa: B023
        if is_number(chunk.type):
            part: Any = column_of(as_numpy(chunk), name)
            numbers = numbers or Spool(part.dtype)
            numbers.append(part)
        elif is_text(chunk.type) or is_bytes(chunk.type):
            strings.append(to_strings(chunk))
        elif len(chunk):
            raise InputError(f"{name} holds {chunk.type} values; make them numbers or strings")
        first += len(chunk)
    return numbers.finish() if numbers else checked_strings(strings.finish(), name)


def from_values(values: Any, name: str) -> Any:
    """A list, an array or a column of any library's, exactly. What has no one type is JSON."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if type(values).__module__.startswith("polars"):
        return values.to_arrow()
    if hasattr(values, "__array__") and not hasattr(values, "iloc"):
        values = np.asanyarray(values)
        values = values[:, 0] if values.shape[1:] == (1,) else values
        if values.ndim != 1:
            raise InputError(f"{name} has shape {values.shape}; give one value for each row")
        values = values.astype(values.dtype.newbyteorder("="), copy=False)
    if getattr(getattr(values, "dtype", None), "kind", "O") in "biufMm":
        with suppress(pa.ArrowException):
            return pa.array(values)
    if isinstance(values, str | bytes | dict) or not hasattr(values, "__iter__"):
        raise InputError(f"{name} must be a list, an array or a path, not {type(values).__name__}")
    if hasattr(values, "iloc"):
        with suppress(pa.ArrowException, OverflowError, UnicodeError):
            if not pa.types.is_struct((found := pa.array(values)).type):
                return found
        values = values.astype(object).where(values.notna(), None)
    return _from_list(values.tolist() if hasattr(values, "tolist") else list(values), name)


def _from_list(values: list[Any], name: str) -> Any:
    classes = set(map(type, values)) - {type(None)}
    if classes and all(map(prints_as_itself, classes)):
        text = from_column(encoded(["" if value is None else str(value) for value in values], name))
        if all(value is not None for value in values):
            return text
        present = np.packbits([value is not None for value in values], bitorder="little")
        buffers = [pa.py_buffer(present), *text.buffers()[1:]]
        return pa.Array.from_buffers(text.type, len(text), buffers)
    for kind in [None] * (dict not in classes) + [pa.uint64()] * (classes == {int}):
        with suppress(pa.ArrowException, OverflowError, UnicodeError, TypeError):
            return pa.array(values, kind, from_pandas=not classes <= {int, float})
    if classes == {int}:  # too large for any type of Arrow's
        return _from_list([None if value is None else str(value) for value in values], name)
    texts = [None if value is None else json.dumps(value, default=_plain) for value in values]
    return pa.array(texts, pa.json_())


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def joined(chunks: Sequence[Any]) -> Any:
    """One chunked array of parts whose types may differ, as each block of JSON has its own."""
    with suppress(pa.ArrowException):
        tables = [pa.Table.from_arrays([chunk], ["values"]) for chunk in chunks]
        return pa.concat_tables(tables, promote_options="permissive")[0]
    values = [
        json.loads(value) if value and chunk.type == pa.json_() else value
        for chunk in chunks
        for value in chunk.to_pylist()
    ]
    return pa.chunked_array([_from_list(values, "the column")])
