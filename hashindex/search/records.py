"""Reads the attributes, vectors and codes of rows, by their ids or their positions."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from hashindex.errors import InputError
from hashindex.results import Neighbors
from hashindex.search.where.operands import kind_named
from hashindex.sources.tables.columns import open_column
from hashindex.store import columns, kinds
from hashindex.store.arrays.attributes import gather
from hashindex.store.ids import as_id_kind, id_at
from hashindex.store.segment import Segment
from hashindex.store.snapshot import Snapshot
from hashindex.store.values import Values
from hashindex.strings import Column

KindValues = tuple[kinds.Kind, Values]

_BATCH_BYTES = 2**21  # writing text out takes several times its size


def given_ids(ids: Any) -> Column:
    """One id, several, or the path of a list of them. A matrix of ids is read row by row."""
    if isinstance(ids, str | int | np.integer):
        ids = [ids]
    return open_column(ids.ravel() if isinstance(ids, np.ndarray) else ids, "ids")


def has_id(snapshot: Snapshot, value: Any) -> bool:
    if not isinstance(value, str | int | np.integer):
        return False
    try:
        ids = as_id_kind(given_ids(value), snapshot.manifest.id_kind, "ids")
    except InputError:  # no row of this index can have such an id
        return False
    return bool(snapshot.positions_of(ids)[0] >= 0)


def field_names(snapshot: Snapshot, fields: Iterable[str] | None) -> list[str]:
    """The attributes asked for, each once. By default all of them."""
    attributes = snapshot.manifest.attributes
    if fields is None:
        return list(attributes)
    names = [fields] if isinstance(fields, str) or not isinstance(fields, Iterable) else [*fields]
    names = [name for name in names if name != "id" or name in attributes]  # it is always there
    for name in names:
        kind_named(attributes, name)
    return list(dict.fromkeys(names))


def titles_after(fixed: Sequence[str], fields: Sequence[str]) -> list[str]:
    """The titles of a table's columns. A field named as a fixed one gets an underscore."""
    titles = list(fixed)
    for name in fields:
        title = name
        while title in titles or (title != name and title in fields):
            title += "_"
        titles.append(title)
    return titles


def values_at(snapshot: Snapshot, positions: np.ndarray, names: Sequence[str]) -> list[KindValues]:
    pieces, listed = [piece for piece in snapshot.by_segment(positions) if len(piece[1])], []
    for name in names:
        kind = kinds.KINDS[snapshot.manifest.attributes[name]]
        own = [(segment.attributes[name], slots, rows) for segment, slots, rows in pieces]
        listed.append((kind, gather(kind, own, len(positions))))
    return listed


def stored_rows(segment: Segment, as_codes: bool) -> np.ndarray:
    if as_codes:
        return segment.codes.packed
    assert segment.vectors
    return segment.vectors.values


def gather_rows(snapshot: Snapshot, positions: np.ndarray, as_codes: bool) -> np.ndarray:
    """The packed codes at some positions, or the stored vectors as float32."""
    width = -(-snapshot.manifest.n_bits // 8) if as_codes else snapshot.manifest.n_dimensions
    matrix = np.empty((len(positions), width), np.uint8 if as_codes else np.float32)
    for segment, slots, rows in snapshot.by_segment(positions):
        matrix[slots] = stored_rows(segment, as_codes).take(rows, axis=0)
    return matrix


class Records:
    """The rows that have some ids, in the order asked."""

    def __init__(self, snapshot: Snapshot, ids: Any) -> None:
        self._snapshot = snapshot
        self.ids = as_id_kind(given_ids(ids), snapshot.manifest.id_kind, "ids")
        self._positions = snapshot.positions_of(self.ids)
        if len(self.ids) and self._positions.min() < 0:
            missing = id_at(self.ids, int(self._positions.argmin()))
            raise InputError(
                f"the id {missing!r} is not in the index; check it with `id in index`"
                + (", and leave out the padding of a search" if missing == -1 else "")
            )

    def values(self, names: Sequence[str], rows: slice = slice(None)) -> list[KindValues]:
        return values_at(self._snapshot, self._positions[rows], names)

    def batches(self, names: Sequence[str]) -> Iterator[tuple[slice, list[KindValues]]]:
        """Runs of the rows with their values, each with a modest amount of text."""
        sizes = np.full(len(self._positions), 8 * len(names))
        for segment, slots, rows in self._snapshot.by_segment(self._positions):
            for name in names:
                sizes[slots] += segment.attributes[name].text_bytes(rows)
        cuts = np.flatnonzero(np.diff(sizes.cumsum() // _BATCH_BYTES)) + 1
        for start, stop in pairwise([0, *cuts.tolist(), len(sizes)]):
            yield slice(start, stop), self.values(names, slice(start, stop))

    def table(self, fields: Iterable[str] | None) -> Any:
        from hashindex.store.to_arrow import to_table

        names, id_kind = field_names(self._snapshot, fields), kinds.KINDS[columns.kind_of(self.ids)]
        ids = self.ids if id_kind == kinds.TEXT else np.array(self.ids)  # not the caller's memory
        listed = [(id_kind, Values(ids, None)), *self.values(names)]
        return to_table(titles_after(["id"], names), listed)

    def codes(self) -> np.ndarray:
        return gather_rows(self._snapshot, self._positions, as_codes=True)

    def vectors(self, centre: np.ndarray | None) -> np.ndarray:
        """`centre` is what was taken off float64 rows before they were stored."""
        if not self._snapshot.manifest.vectors:
            raise InputError(
                "this index stores no vectors; build it with --store-vectors (store_vectors=True)"
            )
        vectors = gather_rows(self._snapshot, self._positions, as_codes=False)
        return vectors if centre is None else vectors + centre

    def without_themselves(self, found: Neighbors) -> Neighbors:
        """From one more neighbour than is wanted of each row. Among copies it may not be listed."""
        is_own = found.ids == columns.to_array(self.ids)[:, None]
        is_past = np.logical_or.accumulate(is_own, axis=1)[:, :-1]
        return Neighbors(*(np.where(is_past, each[:, 1:], each[:, :-1]) for each in found))
