"""Columns of Parquet files, and Arrow columns in memory."""

import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from hashindex.errors import InputError
from hashindex.runtime.memory import rows_within
from hashindex.sources.io.files import File, LocalFile
from hashindex.sources.io.spool import Spool, StringSpool
from hashindex.sources.matrix import Matrix
from hashindex.sources.tables.roles import (
    Table,
    column_number,
    id_column_in,
    several_columns,
    title_for,
    typed_columns,
)
from hashindex.sources.tables.values import ID_ROLES, ROWS_AT_ONCE, checked_strings, column_of
from hashindex.strings import Column, Strings
from hashindex.validation import import_extra

pa = import_extra("pyarrow", "parquet", "reading Parquet")
pq = import_extra("pyarrow.parquet", "parquet", "reading Parquet")

_BATCH_BYTES = 2**21


class ParquetMatrix(Matrix):
    """A column of equally long lists, of bytes, of integers or of strings.

    A row group can be far larger than memory and can be decoded only from its start, so each
    thread keeps its place in the file between reads.
    """

    def __init__(self, file: File, column: str | int | None, id_column: str | int | None) -> None:
        self._file, self._cursors = file, threading.local()
        with file.reading("a Parquet file"):
            file.require_unchanged()
            table = _open(file)
            schema, metadata = table.schema_arrow, table.metadata
            self._column, self.table = _choose_columns(schema, column, id_column, file.name)
            self.name = f"{file.name}:{self._column}"
            sizes = [metadata.row_group(i).num_rows for i in range(metadata.num_row_groups)]
            self._group_starts = np.cumsum([0, *sizes])
            head = next(table.iter_batches(1, columns=[self._column]), None)
            first = head[0] if head else pa.array([], schema.field(self._column).type)
            self.shape = (metadata.num_rows, *_row_shape(first))
            self.dtype = self._values(first, 0).dtype
        self._batch_rows = rows_within(_BATCH_BYTES, self.row_bytes)
        self.scratch_bytes = 4 * _BATCH_BYTES
        self._id_column = id_column
        if (position := self.table.id_position) is not None:
            self.ids = read_column(file, f"the ids in {file.name}", position + 1)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_cursors": None, "ids": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _cursors=threading.local())

    def read(self, start: int, stop: int) -> np.ndarray:
        rows = np.empty((stop - start, *self.shape[1:]), self.dtype)
        with self._file.reading("a Parquet file"):
            for first, values in self._pieces(start, stop):
                rows[first - start : first - start + len(values)] = self._values(values, first)
        return rows

    def strings(self, start: int, stop: int) -> Strings:
        strings = StringSpool()
        with self._file.reading("a Parquet file"):
            for first, values in self._pieces(start, stop):
                _refuse_nulls(values, self.name, first)
                strings.append(_arrow_strings(values))
        return strings.finish()

    def _pieces(self, start: int, stop: int) -> Iterator[tuple[int, Any]]:
        """Arrow arrays that cover the rows, each with its first row's number."""
        first, batch, batches = self._cursors.__dict__.pop("place", (stop, (), None))
        group = int(np.searchsorted(self._group_starts, start, "right")) - 1
        within_reach = first <= start and self._group_starts[group] <= first + len(batch)
        if start < stop and not within_reach:
            groups = range(group, len(self._group_starts) - 1)
            batches = _open(self._file).iter_batches(
                self._batch_rows, groups, [self._column], use_threads=False
            )
            first, batch = int(self._group_starts[group]), ()
        while start < stop:
            if start >= first + len(batch):
                first, batch = first + len(batch), next(batches)[0]
                continue
            piece = batch[start - first : stop - first]
            yield start, piece
            start += len(piece)
        if batches:
            self._cursors.place = (first, batch, batches)

    def _values(self, values: Any, first: int) -> np.ndarray:
        _refuse_nulls(values, self.name, first)
        if len(self.shape) == 1:
            return values.to_numpy(zero_copy_only=False)
        width = self.shape[1]
        if _is_bytes(values.type):
            strings = _arrow_strings(values)
            lengths = np.diff(strings.offsets)
            flat = strings.text[strings.offsets[0] : strings.offsets[-1]]
        else:
            lengths, items = values.value_lengths().to_numpy(), values.flatten()
            _refuse_nulls(items, self.name, first, width)
            flat = items.to_numpy(zero_copy_only=False)
        if len(wrong := np.flatnonzero(lengths != width)):
            raise InputError(
                f"row {first + wrong[0]:,} of {self.name} has {lengths[wrong[0]]:,} values, and "
                f"the first row {width:,}; give rows of one length"
            )
        return flat.reshape(len(values), width)

    def fingerprint(self) -> str:
        with self._file.reading("a Parquet file"):
            return f"{self._column} {self._file.stamp()}"

    def version(self) -> str:
        return self._file.require_unchanged()

    def location(self) -> dict[str, Any]:
        return self._file.location() | {"array": self._column, "id_column": self._id_column}


def titles_in(file: File) -> list[str]:
    with file.reading("a Parquet file"):
        return _open(file).schema_arrow.names


def read_column(file: File, name: str, column: str | int | None) -> Column:
    with file.reading("a Parquet file"):
        table = _open(file)
        names = table.schema_arrow.names
        if column is None:
            found = id_column_in(names) if name in ID_ROLES else None
            column = 1 if len(names) == 1 else title_for(name) if found is None else found + 1
        chosen = names[column_number(column, names, len(names), file.name)]
        batches = (batch[0] for batch in table.iter_batches(ROWS_AT_ONCE, columns=[chosen]))
        return _joined(batches, table.schema_arrow.field(chosen).type, name)


def arrow_column(values: Any, name: str) -> Column:
    if not isinstance(values, pa.Array | pa.ChunkedArray):
        raise InputError(f"{name} must be one Arrow column, not a {type(values).__name__}")
    return _joined(getattr(values, "chunks", [values]), values.type, name)


def _joined(chunks: Any, kind: Any, name: str) -> Column:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    floats = np.float64 if kind == pa.float64() else np.float32
    strings, numbers = StringSpool(), Spool(floats if pa.types.is_floating(kind) else np.int64)
    is_text, first = _is_text(kind) or _is_bytes(kind), 0
    if not (is_text or _is_number(kind)):
        raise InputError(f"{name} holds {kind} values; convert them to numbers or strings")
    for chunk in chunks:
        _refuse_nulls(chunk, name, first)
        if is_text:
            strings.append(_arrow_strings(chunk))
        else:
            part = column_of(chunk.to_numpy(zero_copy_only=False), name)
            assert isinstance(part, np.ndarray)
            numbers.append(part)
        first += len(chunk)
    return checked_strings(strings.finish(), name) if is_text else numbers.finish()


def _open(file: File) -> Any:
    place = str(file.path) if isinstance(file, LocalFile) else file.open()
    return pq.ParquetFile(place, buffer_size=2**20, pre_buffer=False)


def _choose_columns(
    schema: Any, wanted: str | int | None, id_column: str | int | None, name: str
) -> tuple[str, Table]:
    kinds = schema.types
    lists = [i for i, kind in enumerate(kinds) if _is_list(kind) and _is_number(kind.value_type)]
    found, table = typed_columns(name, schema.names, lists, wanted, id_column)
    if all(pa.types.is_floating(kinds[i]) for i in found):
        raise InputError(
            f"{name} needs a column with a whole vector in each row; where each dimension has a "
            "column, save them as .npy, or pass them in Python as a data frame"
        )
    if len(found) != 1:
        raise several_columns(name, schema.names)
    return schema.names[found[0]], table


def _row_shape(first: Any) -> tuple[int, ...]:
    if not (_is_list(first.type) or _is_bytes(first.type)):
        return ()
    row = first[0].as_py() if len(first) else None
    return (len(row) if row is not None else getattr(first.type, "list_size", 0),)


def _refuse_nulls(values: Any, name: str, first: int, per_row: int = 1) -> None:
    if values.null_count:
        row = first + int(values.is_null().to_numpy(zero_copy_only=False).argmax()) // per_row
        raise InputError(f"row {row:,} of {name} has a missing value; fill or drop the row")


def _arrow_strings(values: Any) -> Strings:
    values = values.cast(pa.large_binary())
    _, offsets, text = values.buffers()
    bounds = np.frombuffer(offsets or bytes(8), np.int64)[values.offset :][: len(values) + 1]
    return Strings(bounds.copy(), np.frombuffer(text or b"", np.uint8))


def _is_list(kind: Any) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _is_number(kind: Any) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)


def _is_text(kind: Any) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def _is_bytes(kind: Any) -> bool:
    return kind in (pa.binary(), pa.large_binary()) or pa.types.is_fixed_size_binary(kind)
