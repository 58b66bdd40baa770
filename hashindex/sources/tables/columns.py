"""Ids, labels and attributes: one value for each row, from memory or from a file."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from hashindex.errors import InputError
from hashindex.sources.detection import TABLES, Origin, open_matrix, open_table, origin_of
from hashindex.sources.formats.packing import Packing
from hashindex.sources.io.addresses import is_path
from hashindex.sources.io.files import File
from hashindex.sources.tables.clues import (
    LABEL_NAMES,
    column_list,
    column_number,
    id_columns,
    plain,
)
from hashindex.sources.tables.layout import Purpose
from hashindex.sources.tables.values import ID_ROLES, column_of, integers_or_strings
from hashindex.strings import Column, Strings

if TYPE_CHECKING:
    from hashindex.sources.tables.table import Table

_ARRAY_LIBRARIES = ("zarr", "h5py", "xarray")


@dataclass(frozen=True)
class ColumnFile:
    """A column in a file, for `ids`, `attributes`, `allow` or `labels`. A bare path works too.

    Args:
        path: a file, a URL, or a folder or glob of shards.
        column: a column of a table, by name or by number from 1, or an array of a Zarr group or
            an HDF5 file. By default the one with the attribute's name, or that of the ids.
        as_text: keep the values as strings even if all are numbers.
        allow_missing_chunks: read absent Zarr chunks as the fill value.
    """

    path: Any
    column: str | int | None = None
    as_text: bool = False
    allow_missing_chunks: bool = False


def open_column(values: Any, name: str, *, as_text: bool = False) -> Column:
    """Ids or labels, as numbers or strings with none missing.

    Args:
        values: a list, an array, a pandas or Arrow column, a `ColumnFile` or a path.
        name: what the values are for: one of `ID_ROLES`, or the title of their column.
        as_text: keep a text file's values as strings even if all are numbers, and write other
            sources' integers as strings.
    """
    if file := column_file(values, as_text):
        as_text = file.as_text
        if table := table_of([file], [name]):
            position = position_in(table, file, name)
            if name in ID_ROLES and not as_text:
                return ids_at(table, position, name)
            (values,) = typed_columns(table, [position], [name], [as_text])
        else:
            values = array_values(file)
    found = _as_column(values, name)
    if as_text and isinstance(found, np.ndarray) and (found.dtype == np.int64 or not len(found)):
        return Strings.of_integers(found)
    return found


def column_file(values: Any, as_text: bool) -> ColumnFile | None:
    """Where the values are to be read from; None if they are in memory."""
    if isinstance(values, ColumnFile):
        return replace(values, as_text=as_text or values.as_text)
    is_stored = type(values).__module__.startswith(_ARRAY_LIBRARIES)
    if is_path(values) or is_stored or hasattr(values, "readable"):
        return ColumnFile(values, as_text=as_text)
    return None


def table_of(files: Sequence[ColumnFile], names: Sequence[str], *more: str) -> Table | None:
    """The table in which these columns lie, or None if their file holds arrays."""
    origin = column_origin(files[0], names[0])
    if origin.form not in TABLES:
        return None
    titles = [*more]
    for file, name in zip(files, names, strict=True):
        usual = ["ids", "left"] if name in ID_ROLES else LABEL_NAMES if name == "labels" else [name]
        titles += usual if file.column is None else [str(file.column)]
    is_table = any(file.column is not None for file in files)
    is_table |= getattr(origin.parts[0], "suffix", "") in (".csv", ".tsv")
    return open_table(origin, Purpose(titles, has_rows=False, is_table=is_table))


def position_in(table: Table, file: ColumnFile, name: str) -> int:
    """The column that was asked for, or else the one that suits the values' name."""
    titles, wanted = table.titles, file.column
    if len(titles) == 1 and (wanted is None or not titles[0]):
        return 0 if wanted is None else column_number(wanted, titles, table.name)
    if wanted is not None:
        return column_number(wanted, titles, table.name)
    found = id_columns(titles) if name in ID_ROLES else []
    if plain(name) in map(plain, titles):
        named = column_number(name, titles, table.name)
        if found in ([], [named]):  # beside a column of ids, either could be meant
            return named
        found.append(named)
    if name == "labels":
        found = [i for i, title in enumerate(titles) if plain(title) in LABEL_NAMES]
    if len(found) != 1:
        raise InputError(
            f"{table.name} has several columns; choose one as FILE:COLUMN, or as "
            f"ColumnFile(path, column), from {column_list(titles)}"
        )
    return found[0]


def ids_at(table: Table, position: int, name: str) -> Column:
    ids = _as_column(table.columns([position])[0], name)
    return integers_or_strings(ids) if table.is_text and isinstance(ids, Strings) else ids


def typed_columns(
    table: Table, positions: Sequence[int], names: Sequence[str], as_text: Sequence[bool]
) -> list[Any]:
    """Columns as Arrow's chunked arrays. Text becomes what it spells, unless it is to stay text."""
    from hashindex.sources.tables.arrow import is_text
    from hashindex.sources.tables.table import in_parallel
    from hashindex.sources.tables.text_values import typed

    def read(column: Any, name: str, stays: bool) -> Any:
        if stays or not (table.is_text and is_text(column.type)):
            return column
        return typed(column, name, table.has_decimal_commas, times_only=not table.is_untyped)

    wanted = zip(table.columns(positions), names, as_text, strict=True)
    return list(in_parallel(partial(read, *each) for each in wanted))


def array_values(file: ColumnFile) -> Any:
    """A JSON list, or a stored array. What its attributes mark as missing is masked."""
    origin = column_origin(file, "the values")
    if origin.form == "json":
        return _json_values(origin.parts)
    array = None if file.column is None else str(file.column)
    matrix = open_matrix(origin, array, file.allow_missing_chunks)
    if matrix.shape[1:] not in ((), (1,)) or not matrix.shape:
        raise InputError(f"{matrix.name} has shape {matrix.shape}; give one value for each row")
    stored = matrix.read(0, matrix.shape[0])
    if stored.dtype.kind not in "iuf":
        return stored
    packing = Packing(matrix)
    return np.ma.masked_array(packing.unpack(stored), packing.is_missing(stored))


def _json_values(shards: Sequence[File]) -> list[Any]:
    values: list[Any] = []
    for shard in shards:
        with shard.reading("JSON"), shard.open() as stream:
            part = json.load(stream)
        if not isinstance(part, list):
            raise InputError(f"{shard.name} is no JSON list; give a list of the values")
        values += part
    return values


def require_length(column: Any, name: str, n_rows: int) -> None:
    if len(column) != n_rows:
        raise InputError(
            f"{name} has {len(column):,} values for {n_rows:,} rows; give one for each"
        )


def column_origin(file: ColumnFile, name: str) -> Origin:
    advice = f"give {name} as the path of a file that lists the values, or in Python as a list"
    return origin_of(file.path, None, f"{advice}, even of one")


def _as_column(values: Any, name: str) -> Column:
    if not type(values).__module__.startswith(("pyarrow", "polars")):
        return column_of(values, name)
    from hashindex.sources.tables import arrow

    if not hasattr(values := arrow.from_values(values, name), "null_count"):
        raise InputError(f"{name} must be one Arrow column, not a {type(values).__name__}")
    return arrow.to_column(getattr(values, "chunks", [values]), name)
