"""The values of one attribute in a segment, which of them are null, and an index of them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from hashindex.kernels.text.strings import measure_strings
from hashindex.limits import MAX_VALUE_BYTES
from hashindex.runtime.memory import rows_within
from hashindex.runtime.threads import spans
from hashindex.store import columns, masks
from hashindex.store.arrays.column import has_column, open_column, write_column
from hashindex.store.arrays.declaration import Declare, Reader
from hashindex.store.arrays.value_index import ValueIndex
from hashindex.store.draft import Draft
from hashindex.store.kinds import KINDS, NULL, TAGS, Kind
from hashindex.store.manifest import Manifest
from hashindex.store.values import BATCH_TEXT_BYTES, Values, split_tags
from hashindex.strings import Column, Strings

INDEXED_ROWS = 4_096  # fewer are scanned as quickly
_SPAN_ROWS = 2**17


@dataclass(frozen=True)
class Attribute:
    kind: Kind
    values: Column | None = None  # None in a segment that is older than the attribute
    nulls: np.ndarray | None = None  # a row mask. Floats have none: their nulls are NaN
    index: ValueIndex | None = None

    @staticmethod
    def _declare_nulls[A](array: Declare[A], prefix: str, n_rows: int) -> A:
        return array(f"{prefix}_nulls", "uint64", (masks.mask_words(n_rows),), steers=True)

    @staticmethod
    def open(reader: Reader, manifest: Manifest, name: str, n_rows: int) -> Attribute:
        kind, prefix = KINDS[manifest.attributes[name]], _prefix(manifest, name)
        if not has_column(reader, prefix, kind.stored_as):
            return Attribute(kind)
        values, nulls = open_column(reader, prefix, kind.stored_as, n_rows), None
        if f"{prefix}_nulls" in reader:
            nulls = Attribute._declare_nulls(reader.require, prefix, n_rows)
        return Attribute(kind, values, nulls, ValueIndex.open(reader, prefix, n_rows))

    @staticmethod
    def write(
        draft: Draft, manifest: Manifest, name: str, n_rows: int, batches: Iterable[Values]
    ) -> None:
        kind, prefix = KINDS[manifest.attributes[name]], _prefix(manifest, name)
        if kind == NULL:
            return
        nulls = masks.empty_mask(n_rows)

        def noting_nulls() -> Iterator[Column]:
            start = 0
            for column, present in batches:
                if present is not None and not _is_float(column):
                    masks.add_rows(nulls, np.flatnonzero(~present) + start)
                start += len(column)
                yield column

        written = Attribute(
            kind, write_column(draft, prefix, kind.stored_as, n_rows, noting_nulls())
        )
        if nulls.any():
            draft.write(Attribute._declare_nulls(draft.create, prefix, n_rows), 0, nulls)
            written = replace(written, nulls=nulls)
        if written.lacks_index(n_rows):
            ValueIndex.write(draft, prefix, written._hashes_and_rows(n_rows))

    def lacks_index(self, n_rows: int) -> bool:
        is_wanted = self.kind.is_indexed and self.values is not None and n_rows >= INDEXED_ROWS
        return is_wanted and self.index is None

    def take(self, rows: np.ndarray) -> Values:
        return gather(self.kind, [(self, np.arange(len(rows)), rows)], len(rows))

    def batches(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, Values]]:
        """Some rows with their values, as many at a time as hold a modest amount of text."""
        is_long = isinstance(self.values, Strings) and len(self.values.text) > BATCH_TEXT_BYTES
        if is_long and len(rows) > 1 and self.text_bytes(rows).sum() > BATCH_TEXT_BYTES:
            for half in np.array_split(rows, 2):
                yield from self.batches(half)
        else:
            yield rows, self.take(rows)

    def text_bytes(self, rows: np.ndarray) -> np.ndarray:
        lengths = np.zeros(len(rows), np.int64)
        if isinstance(self.values, Strings):
            arrays = columns.kernel_arrays(self.values)
            measure_strings(*arrays, rows, np.arange(len(rows)), MAX_VALUE_BYTES, lengths)
        return lengths

    def scan(self, n_rows: int) -> Iterator[tuple[int, Values]]:
        """Every row's value without a copy, in batches that start at multiples of 8."""
        if (values := self.values) is None:
            for start, stop in spans(n_rows, _SPAN_ROWS):
                yield start, self.take(np.arange(start, stop))
            return
        row_bytes = len(values.text) // n_rows if isinstance(values, Strings) else 0
        size = min(_SPAN_ROWS, 8 * rows_within(BATCH_TEXT_BYTES, 8 * row_bytes + 1))
        for start, stop in spans(n_rows, size):
            column = values[start:stop]
            present = None if self.nulls is None else ~masks.flags_of(self.nulls, start, stop)
            yield start, Values(column, _not_nan(column) if _is_float(column) else present)

    def _hashes_and_rows(self, n_rows: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for start, (column, present) in self.scan(n_rows):
            rows = np.arange(start, start + len(column))
            if self.kind == TAGS and isinstance(column, Strings):
                tags, starts = split_tags(column)
                yield columns.hashes(tags), rows.repeat(np.diff(starts))
            else:
                listed = slice(None) if present is None else present
                yield columns.hashes(column)[listed], rows[listed]


Piece = tuple[Attribute, np.ndarray, np.ndarray]  # slots to fill, and the rows to fill them from


def gather(kind: Kind, pieces: Sequence[Piece], n_slots: int) -> Values:
    """Values from several segments. A slot that no piece fills is null."""
    pieces = [piece for piece in pieces if piece[0].values is not None]
    column: Column
    if kind.stored_as == "str":
        texts = [
            (a.values, slots, rows) for a, slots, rows in pieces if isinstance(a.values, Strings)
        ]
        column = columns.gather_strings(texts, n_slots, MAX_VALUE_BYTES)
    else:
        column = np.zeros(n_slots, columns.NUMBER_TYPES[kind.stored_as])
        if _is_float(column):
            column.fill(np.nan)
        for attribute, slots, rows in pieces:
            assert isinstance(attribute.values, np.ndarray)
            column[slots] = attribute.values.take(rows)
    if _is_float(column):
        return Values(column, _not_nan(column))
    if sum(len(rows) for each, _, rows in pieces if each.nulls is None) == n_slots:
        return Values(column, None)
    present = np.zeros(n_slots, bool)
    for attribute, slots, rows in pieces:
        present[slots] = attribute.nulls is None or ~masks.has_rows(attribute.nulls, rows)
    return Values(column, present)


def _is_float(column: Column) -> bool:
    return isinstance(column, np.ndarray) and column.dtype.kind == "f"


def _not_nan(column: Column) -> np.ndarray:
    return np.asarray(column == column)


def _prefix(manifest: Manifest, name: str) -> str:
    """Attributes are stored by number, so that no user's text becomes a path."""
    return f"attribute{list(manifest.attributes).index(name)}"
