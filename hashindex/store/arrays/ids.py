"""Each row's id, and the way from an id back to its row."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from hashindex.store import columns
from hashindex.store.arrays.column import open_column, write_column
from hashindex.store.arrays.declaration import A, Declare, Reader
from hashindex.store.draft import Draft
from hashindex.store.manifest import Manifest, SegmentRecord
from hashindex.strings import Column

_VALUES = "ids"


@dataclass(frozen=True)
class CountedIds:
    """Ids that count up from one number, and so are not stored."""

    first: int
    n_rows: int

    def take(self, rows: np.ndarray) -> Column:
        return rows + self.first

    def find(self, ids: Column) -> np.ndarray:
        """The row that has each id, deleted or not, or −1."""
        assert isinstance(ids, np.ndarray)
        is_here = (ids >= self.first) & (ids <= self.first + self.n_rows - 1)
        return np.where(is_here, ids - self.first, -1)


@dataclass(frozen=True)
class StoredIds:
    values: Column
    hashes: np.ndarray  # of the values, sorted
    rows: np.ndarray  # of the hashes

    @staticmethod
    def _declare_lookup(array: Declare[A], n_rows: int) -> tuple[A, A]:
        return array("id_hashes", "uint64", (n_rows,)), array("id_rows", "uint32", (n_rows,))

    @staticmethod
    def open(reader: Reader, manifest: Manifest, record: SegmentRecord) -> "CountedIds | StoredIds":
        if record.first_id is None:
            values = open_column(reader, _VALUES, _stored_kind(manifest), record.n_rows)
            return StoredIds(values, *StoredIds._declare_lookup(reader.require, record.n_rows))
        if manifest.id_kind == "str":
            raise reader.fault(_VALUES)
        return CountedIds(record.first_id, record.n_rows)

    @staticmethod
    def write(
        draft: Draft, manifest: Manifest, n_rows: int, batches: Iterable[Column], max_bytes: int
    ) -> None:
        values = write_column(draft, _VALUES, _stored_kind(manifest), n_rows, batches)
        hashes_file, rows_file = StoredIds._declare_lookup(draft.create, n_rows)
        start = 0
        for hashes, rows in columns.sorted_hashes(values, max_bytes):
            draft.write(hashes_file, start, hashes)
            draft.write(rows_file, start, rows)
            start += len(rows)

    def take(self, rows: np.ndarray) -> Column:
        return columns.take(self.values, rows)

    def find(self, ids: Column) -> np.ndarray:
        """The row that has each id, deleted or not, or −1."""
        keys, n_rows = columns.hashes(ids), len(self.rows)
        rows = np.full(len(ids), -1)
        asked = np.argsort(keys)  # sorted searches share their pages
        slots = self.hashes.searchsorted(keys[asked])
        while len(asked):  # a second round only where two strings share a hash
            listed = (slots < n_rows) & (self.hashes.take(slots, mode="clip") == keys[asked])
            asked, slots = asked[listed], slots[listed]
            named = self.rows[slots].astype(np.int64).clip(max=n_rows - 1)
            same = columns.equal(self.take(named), columns.take(ids, asked))
            rows[asked[same]] = named[same]
            asked, slots = asked[~same], slots[~same] + 1
        return rows


def _stored_kind(manifest: Manifest) -> str:
    return "str" if manifest.id_kind == "str" else "int"
