"""Reads the attributes of new rows, and fits them to the rows and to the index."""

import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hashindex.errors import InputError, LimitError
from hashindex.execution import run_tasks
from hashindex.limits import MAX_ATTRIBUTES
from hashindex.sources.base import Source
from hashindex.sources.columns import ColumnFile, ids_beside, open_column, require_length
from hashindex.sources.files import is_path
from hashindex.sources.tables import plain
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
    named = {} if given is None else dict(given.items())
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


def read_attributes(
    named: Mapping[str, Any],
    manifest: Manifest,
    source: Source,
    ids_given_as: Any,
    ids: Column | None,
    threads: int,
) -> dict[str, Column]:
    """A value for each row: by id from another table that has ids, and otherwise in order."""
    in_order = {_path_of(source), _path_of(ids_given_as)}

    def read(name: str) -> Column:
        values, role = named[name], f"attribute {name!r}"
        column = open_column(values, role, as_text=manifest.attributes.get(name) == "str")
        if ids is not None and (path := _path_of(values)) and path not in in_order:
            keys = ids_beside(getattr(values, "path", values), isinstance(ids, Strings))
            if keys is not None and columns.kind_of(keys) == columns.kind_of(ids):
                column = _by_id(column, keys, ids, path)
        require_length(column, role, source.n_rows)
        return column

    tasks = [partial(read, name) for name in named]
    return dict(zip(named, run_tasks(tasks, threads if source.n_rows > 2**15 else 1), strict=True))


def as_kind(column: Column, kind: str, name: str) -> Column:
    if (given := columns.kind_of(column)) == kind:
        return column
    if isinstance(column, np.ndarray):
        if kind == "str" and given == "int":
            return Strings.of_integers(column)
        if kind != "str":
            with np.errstate(invalid="ignore", over="ignore"):
                converted = column.astype(columns.NUMBER_TYPES[kind])
                # A float32 stands for the shortest decimal that rounds to it, as it prints.
                if given == "float32" and kind == "float":
                    return column.astype(str).astype(np.float64)
                is_lost = (converted.astype(column.dtype) != column) & ~np.isnan(converted)
                if kind == "float32" and given == "float":
                    is_lost[is_lost] = (
                        converted[is_lost].astype(str).astype(float) != column[is_lost]
                    )
            if not is_lost.any():
                return converted
    raise InputError(
        f"attribute {name!r} holds {kind} values in this index, and cannot hold these {given} "
        "values exactly; convert them, or build the index again with the wider type"
    )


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


def _by_id(column: Column, keys: Column, ids: Column, file: str) -> Column:
    """The values whose keys are the ids. Keys that match no id name something else."""
    if not len(keys) or len(keys) != len(column):
        return column
    hashes, wanted = columns.hashes(keys), columns.hashes(ids)
    if np.array_equal(hashes, wanted):
        return column
    order = hashes.argsort()
    first, stop = (hashes[order].searchsorted(wanted, side) for side in ("left", "right"))
    rows = order.take(first, mode="clip")
    is_found = columns.equal(columns.take(keys, rows), ids)
    if not is_found.any():
        return column
    if (is_unclear := ~is_found | (stop - first > 1)).any():
        row = int(is_unclear.argmax())
        raise InputError(
            f"{file} has {'several rows' if is_found[row] else 'no row'} for the id "
            f"{id_at(ids, row)!r}; give it one for each"
        )
    return columns.take(column, rows)
