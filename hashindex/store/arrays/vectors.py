"""The vectors themselves, in an index that stores them."""

from dataclasses import dataclass
from typing import Generic

import numpy as np

from hashindex.store.arrays.declaration import A, Declare, Reader
from hashindex.store.manifest import Manifest


@dataclass(frozen=True)
class StoredVectors(Generic[A]):
    values: A  # [row, dimension]

    @staticmethod
    def declare(array: Declare[A], manifest: Manifest, n_rows: int) -> "StoredVectors[A] | None":
        if not manifest.vectors:
            return None
        return StoredVectors(array("vectors", manifest.vectors, (n_rows, manifest.n_dimensions)))

    @staticmethod
    def open(reader: Reader, manifest: Manifest, n_rows: int) -> "StoredVectors[np.ndarray] | None":
        return StoredVectors.declare(reader.require, manifest, n_rows)
