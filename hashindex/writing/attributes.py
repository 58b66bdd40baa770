"""Reads the attributes of new rows as Arrow columns, and matches them to the rows."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hashindex.errors import InputError, LimitError
from hashindex.limits import MAX_ATTRIBUTES
from hashindex.runtime.threads import spans
from hashindex.sources.io.addresses import common_location, is_path
from hashindex.sources.io.spool import ArrowSpool
from hashindex.sources.source import Source
from hashindex.sources.tables import columns as reading
from hashindex.sources.tables.clues import ID_NAMES, plain
from hashindex.sources.tables.columns import ColumnFile
from hashindex.store import columns
from hashindex.store.ids import id_at
from hashindex.store.manifest import Manifest
from hashindex.strings import Column, Strings

if TYPE_CHECKING:
    from hashindex.sources.tables.table import Table

_TAKEN_ROWS = 4_096  # at a time, since each may hold a long text


def listed_names(attributes: Any) -> list[str]:
    """The source's own columns that `attributes` names, if it is a list."""
    is_names = isinstance(attributes, list | tuple) and set(map(type, attributes)) <= {str}
    return list(attributes) if is_names else []


def named_attributes(given: Any, manifest: Manifest, source: Source) -> dict[str, Any]:
    """Those given, and the index's others where the source's own table has them."""
    if hasattr(given, "column_names"):
        given = dict(zip(given.column_names, given.columns, strict=True))
    elif hasattr(given, "get_columns"):
        given = {column.name: column for column in given.get_columns()}
    is_listed = isinstance(given, list | tuple) and len(given) == len(listed_names(given))
    if not (given is None or is_listed or hasattr(given, "items")):
        raise InputError(
            "attributes must list columns of the source, or map each name to its values, as a "
            "dict or a data frame does"
        )
    listed = {name: ColumnFile(source, name) for name in listed_names(given)}
    named = {
        **listed,
        **source.own_attributes,
        **({} if given is None or is_listed else dict(given.items())),
    }
    if len(named) > MAX_ATTRIBUTES:
        raise LimitError(f"there are {len(named)} attributes, and the limit is {MAX_ATTRIBUTES}")
    for name in named:
        if not (isinstance(name, str) and 0 < len(name) <= 256):
            raise InputError(
                f"an attribute's name is 1 to 256 characters of text, not {name!r:.60}"
            )
    titles = set(map(plain, source.roles.table.titles)) if source.roles else set()
    own = {name: ColumnFile(source, name) for name in manifest.attributes if plain(name) in titles}
    return own | named


class RowIds(NamedTuple):
    values: Column
    title: str | None  # of their column
    origin: Any  # the source or the argument that they came from


def read_attributes(
    named: Mapping[str, Any], manifest: Manifest, source: Source, ids: RowIds | None
) -> dict[str, Any]:
    """A value for each row: by id from another table that has ids, and otherwise in order."""
    found: dict[str, Any] = {}
    by_location: dict[Any, dict[str, ColumnFile]] = {}  # to read each once; None is the source
    location_of = cache(_location_of)  # a thousand shards take a while to list
    for name, values in named.items():
        if not (file := reading.column_file(values, manifest.attributes.get(name) == "str")):
            found[name] = _chunked(values, name)
            continue
        if file.path is source:
            location = None
        else:
            location = location_of(file.path) if is_path(file.path) else _location_of(file.path)
        is_own = location and location == location_of(source)
        by_location.setdefault(None if is_own else location, {})[name] = file
    for location, files in by_location.items():
        if location is None and source.roles:
            found |= _from_table(source.roles.table, files, None)
            continue
        if location is None:
            files = {name: replace(file, path=_own_file(source)) for name, file in files.items()}
        is_joined = ids and source.n_rows and isinstance(location, tuple)
        keys = ids if ids and is_joined and location != _location_of(ids.origin) else None
        titles = [keys.title] if keys and keys.title else []
        if table := reading.table_of(list(files.values()), list(files), *titles):
            found |= _from_table(table, files, keys)
        else:
            found |= {name: _chunked(reading.array_values(f), name) for name, f in files.items()}
    for name, values in found.items():
        reading.require_length(values, f"attribute {name!r}", source.n_rows)
    return found


def _chunked(values: Any, name: str) -> Any:
    import pyarrow as pa

    from hashindex.sources.tables.arrow import from_values

    array = from_values(values, f"attribute {name!r}")
    return pa.chunked_array(getattr(array, "chunks", [array]), array.type)


def _own_file(source: Source) -> Any:
    """A Zarr group or an HDF5 file may hold the attributes beside the rows."""
    if (path := (source.location() or {}).get("source")) is None:
        raise InputError(f"{source.name} has no columns; map each attribute's name to its values")
    return path


def _location_of(given: Any) -> Any:
    """A tuple of addresses for files that can be read again, and an identity for all else."""
    given = given.path if isinstance(given, ColumnFile) else given
    if isinstance(given, Source):
        addresses = (given.location() or {}).get("source")
    elif is_path(given):
        origin = reading.column_origin(ColumnFile(given), "an attribute")
        addresses = common_location(origin.parts)["source"]
    else:
        addresses = None
    listed = [addresses] if isinstance(addresses, str) else addresses
    if not listed or Path(listed[0]).is_fifo():
        return id(given)
    return tuple(each if "://" in each else os.path.realpath(each) for each in listed)


def _from_table(
    table: Table, files: Mapping[str, ColumnFile], ids: RowIds | None
) -> dict[str, Any]:
    table.load()
    positions = [reading.position_in(table, file, name) for name, file in files.items()]
    names = [f"attribute {name!r}" for name in files]
    arrays = reading.typed_columns(table, positions, names, [f.as_text for f in files.values()])
    if ids and len(table.titles) > 1 and (rows := _rows_by_id(table, ids)) is not None:
        arrays = [_taken(array, rows) for array in arrays]
    return dict(zip(files, arrays, strict=True))


def _taken(array: Any, rows: np.ndarray) -> Any:
    """From each chunk by itself: Arrow's own `take` would first join them all in memory."""
    import pyarrow as pa

    spool, starts = ArrowSpool(), np.cumsum([0, *map(len, array.chunks)])
    size = max(_TAKEN_ROWS, 2**24 * len(array) // max(array.nbytes, 1))
    for start, stop in spans(len(rows), size):
        order = rows[start:stop].argsort()
        wanted = rows[start:stop][order]
        cuts = wanted.searchsorted(starts)
        parts = [
            chunk.take(wanted[cuts[i] : cuts[i + 1]] - starts[i])
            for i, chunk in enumerate(array.chunks)
        ]
        spool.append({0: pa.concat_arrays(parts).take(order.argsort())})
    return pa.chunked_array([part[0] for part in spool.finish()], array.type)


def _rows_by_id(table: Table, ids: RowIds) -> np.ndarray | None:
    """The table's row for each id, or None if the table does not name its rows."""
    titles = list(map(plain, table.titles))

    def positions(wanted: Sequence[str]) -> list[int]:
        return [titles.index(plain(title)) for title in wanted if plain(title) in titles]

    same, is_unmatched = positions([ids.title] if ids.title else []), False
    for position in same or positions(ID_NAMES):
        keys, wanted = reading.ids_at(table, position, "ids"), ids.values
        if columns.kind_of(keys) != columns.kind_of(wanted):
            keys, wanted = (_as_text(each) for each in (keys, wanted))
        elif isinstance(keys, Strings):
            is_unmatched = True  # numbers, by contrast, are often just a table's own count
        if (rows := _rows_with(keys, wanted, table.name)) is not None:
            return rows
    if same or is_unmatched:
        raise _unclear(table.name, "no row", ids.values, 0)
    return None


def _as_text(column: Column) -> Strings:
    return column if isinstance(column, Strings) else Strings.of_integers(column)


def _rows_with(keys: Column, ids: Column, name: str) -> np.ndarray | None:
    """The row of each id, or None if the keys hold none of them."""
    hashes, wanted = columns.hashes(keys), columns.hashes(ids)
    order = hashes.argsort()
    first, stop = (hashes[order].searchsorted(wanted, side) for side in ("left", "right"))
    if (first == stop).all():
        return None
    rows = order.take(first, mode="clip")
    is_found = columns.equal(columns.take(keys, rows), ids)
    if (is_unclear := ~is_found | (stop - first > 1)).any():
        row = int(is_unclear.argmax())
        raise _unclear(name, "several rows" if is_found[row] else "no row", ids, row)
    return rows


def _unclear(name: str, problem: str, ids: Column, row: int) -> InputError:
    return InputError(
        f"{name} has {problem} for the id {id_at(ids, row)!r}; give it one for each, "
        "or to take its values in order, leave out its column of ids"
    )
