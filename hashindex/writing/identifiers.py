"""Checks the ids and attributes of new rows, before any long work starts."""

from dataclasses import replace
from typing import Any

from hashindex.errors import InputError
from hashindex.limits import MAX_ROWS
from hashindex.sources.source import Source
from hashindex.sources.tables.clues import plain
from hashindex.sources.tables.columns import open_column, require_length
from hashindex.store.columns import kind_of
from hashindex.store.ids import as_id_kind, require_distinct
from hashindex.store.manifest import Manifest
from hashindex.strings import Column, Strings
from hashindex.validation import whole_number
from hashindex.writing.attribute_kinds import fit_attributes
from hashindex.writing.attributes import RowIds, named_attributes, read_attributes
from hashindex.writing.resources import Resources
from hashindex.writing.rows import NewRows


def label_rows(
    manifest: Manifest, source: Source, ids: Any, attributes: Any, resources: Resources
) -> tuple[Manifest, NewRows]:
    """The rows to add, and the manifest that fits them.

    An index that has never held a row takes its kind of id from these.
    """
    n_rows = source.n_rows
    n_stored = sum(segment.n_rows for segment in manifest.segments)
    whole_number(n_stored + n_rows, "the number of rows", 0, MAX_ROWS)
    named = named_attributes(attributes, manifest, source)
    if ids is None:
        given_ids, id_title = _own_ids(source, manifest, list(named))
    else:
        given_ids, id_title = open_column(ids, "ids", as_text=manifest.id_kind == "str"), None
        require_length(given_ids, "ids", n_rows)
    known = None if given_ids is None else RowIds(given_ids, id_title, ids)
    given = {name: values for name, values in named.items() if values is not None}
    read = read_attributes(given, manifest, source, known)
    arrays = {name: read.get(name) for name in named}
    if n_rows == 0:
        return manifest, NewRows(source, None, manifest.next_id, {}, 0, 0)
    if _has_held_no_row(manifest):
        manifest = replace(
            manifest,
            id_kind="auto" if given_ids is None else kind_of(given_ids),
            id_column=id_title,
        )
    manifest, values = fit_attributes(manifest, arrays, n_rows)
    if given_ids is None:
        if manifest.id_kind != "auto":
            raise InputError(
                "the rows of this index have ids of your own; give the new rows ids too"
            )
        row_ids: Column | int = manifest.next_id
        next_id = whole_number(manifest.next_id + n_rows, "the next automatic id", 0, 2**63)
    else:
        row_ids = as_id_kind(given_ids, manifest.id_kind, "ids")
        require_distinct(row_ids, resources.max_bytes, _guess_remedy(source) if ids is None else "")
        # Automatic ids stay clear of any that were given.
        largest = -1 if isinstance(row_ids, Strings) else int(row_ids.max())
        next_id = max(manifest.next_id, largest + 1)
    return replace(manifest, next_id=next_id), NewRows(source, None, row_ids, values, 0, n_rows)


def _has_held_no_row(manifest: Manifest) -> bool:
    return manifest.id_kind == "auto" and manifest.next_id == 0


def _own_ids(
    source: Source, manifest: Manifest, attributes: list[str]
) -> tuple[Column | None, str | None]:
    """The source's ids and their column's title. A guess gives way to what the user has said."""
    roles = source.roles
    title = roles.id_title if roles else None
    if roles and roles.is_guessed:
        rivals = [rival for rival in roles.id_rivals if rival not in attributes]
        if len(rivals) > 1 and _has_held_no_row(manifest):
            raise InputError(
                f"the columns {' and '.join(map(repr, rivals))} of {source.name} could each be "
                "its ids; choose one, or none, with id_column= (--id-column)"
            )
        earlier, guess = plain(manifest.id_column or ""), plain(title or "")
        if earlier and earlier != guess and earlier in map(plain, roles.table.titles):
            raise InputError(
                f"the index's ids came from the column {manifest.id_column!r}, which {source.name} "
                "has too; choose the column of its ids with id_column= (--id-column)"
            )
        is_attribute = guess != earlier and guess in map(plain, attributes)
        is_numbered = manifest.id_kind == "auto" and manifest.next_id > 0
        if not roles.is_titled_id and (is_attribute or is_numbered):
            return None, None
    return source.ids, title or None


def _guess_remedy(source: Source) -> str:
    if source.roles and source.roles.is_guessed and source.roles.id_position is not None:
        return (
            f", or if column {source.roles.id_position + 1} holds no ids, name another or none "
            "with id_column= (--id-column)"
        )
    return ""
