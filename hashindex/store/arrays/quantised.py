"""The stored vectors again, standardised and rounded to a byte for each dimension."""

from dataclasses import dataclass

import numpy as np

from hashindex.kernels.vectors.quantised import row_bytes
from hashindex.store.arrays.declaration import Declare, Reader
from hashindex.store.files import ArrayFile
from hashindex.store.manifest import Manifest


@dataclass(frozen=True)
class QuantisedRows[A: (np.ndarray, ArrayFile)]:
    values: A  # [row, byte]

    @staticmethod
    def declare(array: Declare[A], manifest: Manifest, n_rows: int) -> QuantisedRows[A]:
        return QuantisedRows(
            array("quantised", "uint8", (n_rows, row_bytes(manifest.n_dimensions)))
        )

    @staticmethod
    def open(reader: Reader, manifest: Manifest, n_rows: int) -> QuantisedRows[np.ndarray] | None:
        if not manifest.vectors or "quantised" not in reader:  # format 1 has none
            return None
        return QuantisedRows.declare(reader.require, manifest, n_rows)
