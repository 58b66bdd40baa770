"""The vectors themselves, in an index that stores them."""

from dataclasses import dataclass

import numpy as np

from hashindex.store.arrays.declaration import Declare, Reader
from hashindex.store.files import ArrayFile
from hashindex.store.manifest import Manifest


@dataclass(frozen=True)
class StoredVectors[A: (np.ndarray, ArrayFile)]:
    values: A  # [row, dimension]

    @staticmethod
    def declare(array: Declare[A], manifest: Manifest, n_rows: int) -> StoredVectors[A] | None:
        if not manifest.vectors:
            return None
        return StoredVectors(array("vectors", manifest.vectors, (n_rows, manifest.n_dimensions)))

    @staticmethod
    def open(reader: Reader, manifest: Manifest, n_rows: int) -> StoredVectors[np.ndarray] | None:
        return StoredVectors.declare(reader.require, manifest, n_rows)
