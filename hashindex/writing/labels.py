"""Checks the ids and attributes of new rows, before any long work starts."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from hashindex.errors import InputError, LimitError
from hashindex.limits import MAX_ATTRIBUTES, MAX_ROWS
from hashindex.sources.base import Source
from hashindex.sources.columns import open_column
from hashindex.store.columns import kind_of
from hashindex.store.ids import as_id_kind, require_distinct
from hashindex.store.manifest import Manifest
from hashindex.strings import Column, Strings
from hashindex.validation import whole_number
from hashindex.writing.rows import NewRows


def label_rows(
    manifest: Manifest, source: Source, ids: Any, attributes: Any, max_bytes: int
) -> tuple[Manifest, NewRows]:
    """The rows to add, and the manifest that fits them.

    An index that has never held a row takes its kind of id and its attributes from these.
    """
    n_rows = source.n_rows
    n_stored = sum(segment.n_rows for segment in manifest.segments)
    whole_number(n_stored + n_rows, "the number of rows", 0, MAX_ROWS)
    is_blank = manifest.id_kind == "auto" and manifest.next_id == 0
    given_ids = source.ids if ids is None else ids
    if given_ids is not None:
        given_ids = _column(given_ids, "ids", n_rows)
    values = _attribute_columns({} if attributes is None else attributes, n_rows)
    if n_rows == 0:
        return manifest, NewRows(source, None, manifest.next_id, {}, 0, 0)
    if is_blank:
        manifest = replace(
            manifest,
            id_kind="auto" if given_ids is None else kind_of(given_ids),
            attributes={name: kind_of(column) for name, column in values.items()},
        )
    if values.keys() != manifest.attributes.keys():
        raise InputError(
            f"the index has the attributes {list(manifest.attributes)}, but the new rows have "
            f"{list(values)}; give the same ones"
        )
    values = {
        name: _as_kind(values[name], kind, name) for name, kind in manifest.attributes.items()
    }
    if given_ids is None:
        if manifest.id_kind != "auto":
            raise InputError(
                "the rows of this index have ids of your own; give the new rows ids too"
            )
        row_ids: Column | int = manifest.next_id
        next_id = whole_number(manifest.next_id + n_rows, "the next automatic id", 0, 2**63)
    else:
        row_ids = as_id_kind(given_ids, manifest.id_kind, "ids")
        require_distinct(row_ids, max_bytes)
        # Automatic ids stay clear of any that were given.
        largest = -1 if isinstance(row_ids, Strings) else int(row_ids.max())
        next_id = max(manifest.next_id, largest + 1)
    return replace(manifest, next_id=next_id), NewRows(source, None, row_ids, values, 0, n_rows)


def _column(values: Any, name: str, n_rows: int) -> Column:
    column = open_column(values, name)
    if len(column) != n_rows:
        raise InputError(
            f"{name} has {len(column):,} values for {n_rows:,} rows; give one for each"
        )
    return column


def _attribute_columns(attributes: Any, n_rows: int) -> Mapping[str, Column]:
    if not hasattr(attributes, "items"):
        raise InputError(
            "attributes must map each name to its values, as a dict or a data frame does"
        )
    named = dict(attributes.items())
    if len(named) > MAX_ATTRIBUTES:
        raise LimitError(f"there are {len(named)} attributes, and the limit is {MAX_ATTRIBUTES}")
    for name in named:
        if not (isinstance(name, str) and 0 < len(name) <= 256):
            raise InputError(
                f"an attribute's name is 1 to 256 characters of text, not {name!r:.60}"
            )
    return {name: _column(values, f"attribute {name!r}", n_rows) for name, values in named.items()}


def _as_kind(column: Column, kind: str, name: str) -> Column:
    if kind_of(column) == kind:
        return column
    if isinstance(column, np.ndarray):
        if kind == "str" and kind_of(column) == "int":
            return Strings.of_integers(column)
        if kind != "str":
            with np.errstate(invalid="ignore"):
                converted = column.astype(f"{kind}64")
                if np.array_equal(converted.astype(column.dtype), column):
                    return converted
    raise InputError(
        f"attribute {name!r} holds {kind} values in this index, and cannot hold these "
        f"{kind_of(column)} values exactly"
    )
