"""Where each row came from: its number among the rows of all the manifest's sources, in order."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from hashindex.store.arrays.column import write_column
from hashindex.store.arrays.declaration import Reader
from hashindex.store.draft import Draft
from hashindex.store.manifest import Manifest, SegmentRecord
from hashindex.strings import Column

_NUMBERS = "serials"


@dataclass(frozen=True)
class SourceRows:
    numbers: np.ndarray | int  # or the first, where they count up from it

    @staticmethod
    def open(reader: Reader, manifest: Manifest, record: SegmentRecord) -> SourceRows | None:
        if not manifest.sources:
            reader.ignore(_NUMBERS)  # a later add brought rows that no file holds
            return None
        if record.first_source_row is not None:
            return SourceRows(record.first_source_row)
        return SourceRows(reader.require(_NUMBERS, "int64", (record.n_rows,)))

    @staticmethod
    def write(draft: Draft, n_rows: int, batches: Iterable[Column]) -> None:
        write_column(draft, _NUMBERS, "int", n_rows, batches)

    def take(self, rows: np.ndarray) -> np.ndarray:
        return rows + self.numbers if isinstance(self.numbers, int) else self.numbers[rows]
