"""The rows that hold each value of an attribute, so that an equality reads only its matches.

An entry is the top 32 bits of a value's hash, and then a row. Entries are sorted in runs of a fixed
length, so that writing them takes one pass and little memory.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from hashindex.kernels.lookup import rows_with_hashes
from hashindex.store import columns
from hashindex.store.arrays.declaration import Declare, Reader
from hashindex.store.draft import Draft
from hashindex.strings import Column

RUN_ENTRIES = 2**21


@dataclass(frozen=True)
class ValueIndex:
    entries: np.ndarray
    n_rows: int

    @staticmethod
    def _declare[A](array: Declare[A], prefix: str, n_entries: int | None) -> A:
        return array(f"{prefix}_index", "uint64", (n_entries,))

    @staticmethod
    def open(reader: Reader, prefix: str, n_rows: int) -> ValueIndex | None:
        if f"{prefix}_index" not in reader:
            return None
        return ValueIndex(ValueIndex._declare(reader.require, prefix, None), n_rows)

    @staticmethod
    def write(draft: Draft, prefix: str, batches: Iterable[tuple[np.ndarray, np.ndarray]]) -> None:
        """Each batch has the hashes of some values, and their rows."""
        file, n_entries = ValueIndex._declare(draft.create, prefix, None), 0
        run = np.empty(RUN_ENTRIES, np.uint64)

        def write_run(length: int) -> None:
            run[:length].sort()
            draft.write(file, n_entries - length, run[:length])

        for hashes, rows in batches:
            entries = hashes >> 32 << 32 | rows.view(np.uint64)
            while len(entries):
                filled = n_entries % RUN_ENTRIES
                taken, entries = np.split(entries, [RUN_ENTRIES - filled])
                run[filled:][: len(taken)] = taken
                n_entries += len(taken)
                if n_entries % RUN_ENTRIES == 0:
                    write_run(RUN_ENTRIES)
        write_run(n_entries % RUN_ENTRIES)
        ValueIndex._declare(draft.create, prefix, n_entries)

    def candidates(self, values: Column, most: int) -> np.ndarray | None:
        """The rows that may hold one of the values, or None if they are more than `most`."""
        hashes = columns.hashes(values)
        rows, count = rows_with_hashes(self.entries, RUN_ENTRIES, hashes, self.n_rows, most)
        return rows if count <= most else None
