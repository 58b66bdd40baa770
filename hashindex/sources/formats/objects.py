"""Arrays in memory: NumPy's, torch's, SciPy's sparse ones, and lists."""

from typing import Any

import numpy as np

from hashindex.errors import InputError
from hashindex.sources.io.files import LocalFile
from hashindex.sources.matrix import Matrix, MemoryMatrix, content_digest


class _SparseRows(Matrix):
    name = "the sparse matrix"

    def __init__(self, matrix: Any) -> None:
        self._rows = (matrix.reshape(1, -1) if matrix.ndim == 1 else matrix).tocsr()
        self.shape, self.dtype = self._rows.shape, self._rows.dtype

    def read(self, start: int, stop: int) -> np.ndarray:
        return self._rows[start:stop].toarray()

    def take(self, rows: np.ndarray, max_rows: int) -> np.ndarray:
        return self._rows[rows].toarray()

    def fingerprint(self) -> str:
        parts = self._rows.data, self._rows.indices, self._rows.indptr
        return " ".join(content_digest(MemoryMatrix(part)) for part in parts)

    version = fingerprint


def open_object(source: Any) -> Matrix:
    if hasattr(source, "tocsr"):
        return _SparseRows(source)
    if np.ma.is_masked(source):
        raise InputError("the array has masked values; fill them or drop their rows")
    try:
        values = np.asarray(_detached(source))
        if values.dtype == object and values.ndim == 1 and len(values) and np.ndim(values[0]):
            values = np.stack(list(values))
    except ValueError:
        raise InputError("the rows differ in length; give a matrix") from None
    matrix = MemoryMatrix(values)
    if isinstance(source, np.memmap) and source.filename and source.mode == "r":
        matrix.mapped_file = LocalFile(str(source.filename))
    return matrix


def _detached(source: Any) -> Any:
    """NumPy takes no tensor that has a gradient, lies on a GPU, or is in bfloat16."""
    if isinstance(source, list | tuple) and source and hasattr(source[0], "detach"):
        return list(map(_detached, source))
    if not hasattr(source, "detach"):
        return source
    tensor = source.detach().cpu()
    return tensor.float() if tensor.is_floating_point() and tensor.element_size() < 4 else tensor
