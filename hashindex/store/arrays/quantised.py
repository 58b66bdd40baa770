"""The stored vectors again, standardised and rounded to a byte for each dimension.

In a segment with an inverted file, near rows lie together: a row's *place* is its number in that
order.
"""

from dataclasses import dataclass

import numpy as np

from hashindex.kernels.vectors.quantised import row_bytes
from hashindex.store.arrays.declaration import Declare, Reader
from hashindex.store.arrays.inverted_file import LEAST_ROWS
from hashindex.store.files import ArrayFile
from hashindex.store.manifest import Manifest


@dataclass(frozen=True)
class QuantisedRows[A: (np.ndarray, ArrayFile)]:
    values: A  # [place, byte]
    row_places: A | None  # [row]; None where the rows are in their own order

    @staticmethod
    def declare(array: Declare[A], manifest: Manifest, n_rows: int) -> QuantisedRows[A]:
        return QuantisedRows(
            array("quantised", "uint8", (n_rows, row_bytes(manifest.n_dimensions))),
            array("row_places", "uint32", (n_rows,)) if n_rows >= LEAST_ROWS else None,
        )

    @staticmethod
    def open(reader: Reader, manifest: Manifest, n_rows: int) -> QuantisedRows[np.ndarray] | None:
        if not manifest.vectors or "quantised" not in reader:  # format 1 has none
            return None
        return QuantisedRows.declare(reader.require, manifest, n_rows)

    def places_of(self: QuantisedRows[np.ndarray], rows: np.ndarray) -> np.ndarray:
        """A damaged place must not lead outside the segment."""
        if self.row_places is None:
            return rows
        return np.minimum(self.row_places.take(rows), len(self.values) - 1, dtype=np.int64)
