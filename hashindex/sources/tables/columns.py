"""Ids and attributes: one value for each row, from memory or from a file."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hashindex.errors import InputError
from hashindex.sources.detection import format_of, open_matrix
from hashindex.sources.formats.packing import Packing
from hashindex.sources.io.addresses import is_path, locate
from hashindex.sources.io.files import File
from hashindex.sources.tables.roles import plain
from hashindex.sources.tables.values import ID_ROLES, column_of
from hashindex.strings import Column, Strings


@dataclass(frozen=True)
class ColumnFile:
    """A column in a file, for `ids`, `attributes`, `allow` or `labels`. A bare path works too.

    Args:
        path: a path, a URL or a binary stream.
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
    """A list, an array, a pandas or Arrow column or a file, as numbers or strings.

    Args:
        values: a str is a path.
        name: what the values are for, in messages. In a table, the column of this name is read.
        as_text: keep a text file's values as strings even if all are numbers, and write other
            sources' integers as strings.
    """
    column, allow_missing_chunks = None, False
    if isinstance(values, ColumnFile):
        column, allow_missing_chunks = values.column, values.allow_missing_chunks
        values, as_text = values.path, as_text or values.as_text
    if isinstance(values, str) and _is_absent(values):
        raise InputError(
            f"{values} does not exist; give {name} as the path of a file that lists the values, "
            "or in Python as a list, even of one"
        )
    if is_path(values):
        values = _from_file(locate(values), name, column, as_text, allow_missing_chunks)
    elif hasattr(values, "readable"):
        values = _from_text(values, "the input", name, column, as_text, table=False)
    elif type(values).__module__.startswith(("zarr", "h5py", "xarray")):
        values = _whole(values, column, allow_missing_chunks)
    found = column_of(values, name)
    if as_text and isinstance(found, np.ndarray) and (found.dtype == np.int64 or not len(found)):
        return Strings.of_integers(found)
    return found


def titles_among(path: Any, wanted: Sequence[str]) -> list[str]:
    """Those of the wanted titles that a file's header has, if it is a table of several columns."""
    file, rows = locate(path), []
    if (form := format_of(file)) == "parquet":
        from hashindex.sources.tables.parquet import titles_in

        rows = [titles_in(file)]
    elif form == "text":
        from hashindex.sources.tables.text_columns import top_rows_in

        with file.reading("text", OSError), file.open() as stream:
            rows = top_rows_in(stream, file.name)
    for row in rows:
        titles = set(map(plain, row)) - {""}
        if len(titles) > 1 and (found := [title for title in wanted if plain(title) in titles]):
            return found
    return []


def require_length(column: Column, name: str, n_rows: int) -> None:
    if len(column) != n_rows:
        raise InputError(
            f"{name} has {len(column):,} values for {n_rows:,} rows; give one for each"
        )


def _is_absent(path: str) -> bool:
    return "://" not in path and not os.path.exists(os.path.expanduser(path))  # noqa: PTH110, PTH111


def _from_file(
    file: File, name: str, column: str | int | None, as_text: bool, allow_missing: bool
) -> Any:
    form = format_of(file)
    if form == "parquet":
        from hashindex.sources.tables.parquet import read_column

        return read_column(file, name, column)
    if form == "json":
        import json

        with file.reading("JSON"), file.open() as stream:
            return json.load(stream)
    if form != "text":
        return _whole(file, column, allow_missing)
    with file.reading("text", OSError), file.open() as stream:
        table = file.suffix in (".csv", ".tsv")
        return _from_text(stream, file.name, name, column, as_text, table)


def _from_text(
    stream: Any, file: str, name: str, column: str | int | None, as_text: bool, table: bool
) -> Column:
    from hashindex.sources.tables import text_columns

    strings = text_columns.read_text_column(stream, file, name, column, table)
    if as_text:
        return strings
    if name in ID_ROLES:
        return text_columns.integers_or_strings(strings, name)
    return text_columns.numbers_or_strings(strings, name)


def _whole(source: Any, array: str | int | None, allow_missing: bool) -> np.ndarray:
    matrix = open_matrix(source, None if array is None else str(array), None, allow_missing)
    if matrix.shape[1:] not in ((), (1,)) or not matrix.shape:
        raise InputError(f"{matrix.name} has shape {matrix.shape}; give one value for each row")
    stored = matrix.read(0, matrix.shape[0])
    if stored.dtype.kind not in "iuf":
        return stored
    packing = Packing(matrix)
    values, missing = packing.unpack(stored), packing.is_missing(stored)
    return np.where(missing, np.nan, values) if missing.any() else values
