"""Each row's id, and the way from an id back to its row."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hashindex.kernels.jit import read_only
from hashindex.kernels.lookup import find_numbers, find_strings
from hashindex.store import columns
from hashindex.store.arrays.column import open_column, write_column
from hashindex.store.arrays.declaration import Declare, Reader
from hashindex.store.draft import Draft
from hashindex.store.manifest import Manifest, SegmentRecord
from hashindex.strings import Column, Strings

_VALUES = "ids"


class Wanted:
    """Ids to look for, which are hashed once for all the segments."""

    def __init__(self, ids: Column) -> None:
        self.ids = ids

    @cached_property
    def hashes(self) -> tuple[np.ndarray, np.ndarray]:
        """The hashes sorted, so that searches share their pages, and the id of each."""
        keys = columns.hashes(self.ids)
        order = keys.argsort()
        return keys[order], order


@dataclass(frozen=True)
class CountedIds:
    """Ids that count up from one number, and so are not stored."""

    first: int
    n_rows: int

    def take(self, rows: np.ndarray) -> Column:
        return rows + self.first

    def find(self, wanted: Wanted) -> np.ndarray:
        """The row that has each id, deleted or not, or −1."""
        ids = wanted.ids
        assert isinstance(ids, np.ndarray)
        is_here = (ids >= self.first) & (ids <= self.first + self.n_rows - 1)
        return np.where(is_here, ids - self.first, -1)


@dataclass(frozen=True)
class StoredIds:
    values: Column
    hashes: np.ndarray  # of the values, sorted
    rows: np.ndarray  # of the hashes

    @staticmethod
    def _declare_lookup[A](array: Declare[A], n_rows: int) -> tuple[A, A]:
        return array("id_hashes", "uint64", (n_rows,)), array("id_rows", "uint32", (n_rows,))

    @staticmethod
    def open(reader: Reader, manifest: Manifest, record: SegmentRecord) -> CountedIds | StoredIds:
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

    def find(self, wanted: Wanted) -> np.ndarray:
        """The row that has each id, deleted or not, or −1."""
        keys, order = wanted.hashes
        lookup = self.hashes, self.rows, keys, order, self.hashes.searchsorted(keys)
        if isinstance(self.values, Strings) and isinstance(wanted.ids, Strings):
            arrays = *columns.kernel_arrays(self.values), *columns.kernel_arrays(wanted.ids)
            return find_strings(lookup, *arrays)
        assert isinstance(self.values, np.ndarray) and isinstance(wanted.ids, np.ndarray)
        return find_numbers(lookup, self.values, read_only(wanted.ids))


def _stored_kind(manifest: Manifest) -> str:
    return "str" if manifest.id_kind == "str" else "int"
