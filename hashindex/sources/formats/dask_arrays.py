"""Arrays that compute or load their rows when sliced: Dask's and xarray's."""

import math
from typing import Any

import numpy as np

from hashindex.errors import InputError
from hashindex.sources.matrix import Matrix, choose_array, content_digest


class DaskMatrix(Matrix):
    """An array that computes its rows when it is sliced."""

    def __init__(self, array: Any, name: str) -> None:
        if any(math.isnan(size) for size in array.shape):
            raise InputError(f"{name} has unknown chunk sizes; call compute_chunk_sizes() first")
        self._array, self.name = array, name
        self.shape, self.dtype = tuple(array.shape), np.dtype(array.dtype)
        # xarray moves a scale out of `attrs` once it has applied it.
        self.attributes = dict(getattr(array, "attrs", {}))
        chunks = getattr(array, "chunks", None) or getattr(array, "encoding", {}).get("chunks")
        if chunks and len(chunks) == len(self.shape):
            sides = [int(np.max(sizes)) for sizes in chunks]
            self.chunk_rows = max(1, sides[0])
            self.scratch_bytes = 2 * math.prod(sides) * self.dtype.itemsize

    def read(self, start: int, stop: int) -> np.ndarray:
        rows = self._array[start:stop]
        if hasattr(rows, "dask") or hasattr(rows, "variable"):
            # Callers read from many threads or workers, each within its own share of memory.
            rows = rows.compute(scheduler="synchronous")
        return np.asarray(rows)

    def fingerprint(self) -> str:
        # Dask's token names a computation, and stays the same when the files behind it change.
        return content_digest(self)


def open_dask(source: Any, array: str | None) -> Matrix:
    name = f"the {type(source).__module__.partition('.')[0]} array"
    if hasattr(source, "shape"):
        if array is not None:
            raise InputError(f"{name} is one array; leave out array=")
        return DaskMatrix(source, name)
    shapes = {str(key): value.shape for key, value in source.items() if hasattr(value, "shape")}
    return DaskMatrix(source[choose_array("the data set", shapes, array)], name)
