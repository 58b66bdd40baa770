"""Reads the attributes of new rows, and fits them to the rows and to the index."""

import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hashindex.errors import InputError, LimitError
from hashindex.limits import MAX_ATTRIBUTES
from hashindex.runtime.threads import run_tasks
from hashindex.sources.io.addresses import is_path, locate
from hashindex.sources.source import Source
from hashindex.sources.tables.columns import ColumnFile, open_column, require_length, titles_among
from hashindex.sources.tables.roles import ID_NAMES, plain
from hashindex.store import columns
from hashindex.store.ids import id_at
from hashindex.store.manifest import Manifest
from hashindex.strings import Column, Strings


def named_attributes(given: Any, manifest: Manifest, source: Source) -> dict[str, Any]:
    """Those given, and the index's others where the source's own local table has them."""
    if given is not None and not hasattr(given, "items"):
        raise InputError(
            "attributes must map each name to its values, as a dict or a data frame does"
        )
    named = {**source.own_attributes, **({} if given is None else dict(given.items()))}
    if len(named) > MAX_ATTRIBUTES:
        raise LimitError(f"there are {len(named)} attributes, and the limit is {MAX_ATTRIBUTES}")
    for name in named:
        if not (isinstance(name, str) and 0 < len(name) <= 256):
            raise InputError(
                f"an attribute's name is 1 to 256 characters of text, not {name!r:.60}"
            )
    if source.table and (path := _path_of(source)) and "://" not in path:
        titles = set(map(plain, source.table.titles))
        named = {n: ColumnFile(path, n) for n in manifest.attributes if plain(n) in titles} | named
    return named


class RowIds(NamedTuple):
    values: Column
    title: str | None  # of their column
    origin: Any  # the source or the argument that they came from


def read_attributes(
    named: Mapping[str, Any], manifest: Manifest, source: Source, ids: RowIds | None, threads: int
) -> dict[str, Column]:
    """A value for each row: by id from another table that has ids, and otherwise in order."""
    in_order = {None, _path_of(source), ids and _path_of(ids.origin)}

    def read(name: str) -> Any:
        if type(named[name]).__module__.startswith("pyarrow"):
            import pyarrow as pa

            return pa.chunked_array(getattr(named[name], "chunks", [named[name]]))
        as_text = manifest.attributes.get(name) == "str"
        return open_column(named[name], f"attribute {name!r}", as_text=as_text)

    found = dict(zip(named, run_tasks((partial(read, n) for n in named), threads), strict=True))
    matched: dict[tuple[str | None, int], np.ndarray | None] = {}  # once for each table
    for name, values in named.items():
        if ids is not None and source.n_rows and (path := _path_of(values)) not in in_order:
            if (table := (path, len(found[name]))) not in matched:
                matched[table] = _rows_by_id(getattr(values, "path", values), table[1], ids)
            if (rows := matched[table]) is not None:
                found[name] = columns.take(found[name], rows)
        require_length(found[name], f"attribute {name!r}", source.n_rows)
    return found


def _path_of(given: Any) -> str | None:
    if isinstance(given, Source):
        given = (given.location() or {}).get("source")
    given = given.path if isinstance(given, ColumnFile) else given
    if not is_path(given):
        return None
    if "://" in (address := os.fsdecode(given)):
        return address
    path = Path(address).expanduser()
    return str(path.resolve()) if path.is_file() else None  # a pipe cannot be read again


def _rows_by_id(path: Any, n_rows: int, ids: RowIds) -> np.ndarray | None:
    """The table's row for each id, or None if the table does not name its rows."""
    same = titles_among(path, [ids.title]) if ids.title else []
    is_unmatched = False
    for title in same or titles_among(path, ID_NAMES):
        keys, wanted = open_column(ColumnFile(path, title), "ids"), ids.values
        if columns.kind_of(keys) != columns.kind_of(wanted):
            keys, wanted = (_as_text(each) for each in (keys, wanted))
        elif isinstance(keys, Strings):
            is_unmatched = True  # numbers, by contrast, are often just a table's own count
        if len(keys) == n_rows and (rows := _rows_with(keys, wanted, path)) is not None:
            return rows
    if same or is_unmatched:
        raise _unclear(path, "no row", ids.values, 0)
    return None


def _as_text(column: Column) -> Strings:
    return column if isinstance(column, Strings) else Strings.of_integers(column)


def _rows_with(keys: Column, ids: Column, path: Any) -> np.ndarray | None:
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
        raise _unclear(path, "several rows" if is_found[row] else "no row", ids, row)
    return rows


def _unclear(path: Any, problem: str, ids: Column, row: int) -> InputError:
    return InputError(
        f"{locate(path).name} has {problem} for the id {id_at(ids, row)!r}; give it one for each, "
        "or to take its values in order, leave out its column of ids"
    )
