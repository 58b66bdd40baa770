"""Files of uncompressed rows: .npy, the .fvecs family and the .fbin family."""

import math
from typing import Any

import numpy as np

from hashindex.errors import InputError
from hashindex.sources.io.files import File, LocalFile
from hashindex.sources.matrix import Matrix

VECS_TYPES = {".fvecs": "<f4", ".ivecs": "<i4", ".bvecs": "u1"}
BIN_TYPES = {".fbin": "<f4", ".ibin": "<i4", ".u8bin": "u1", ".i8bin": "i1"}


class FlatMatrix(Matrix):
    """Rows that follow a header. In a .fvecs file each has its length as a `prefix`."""

    def __init__(
        self,
        file: File,
        header: int,
        shape: tuple[int, ...],
        dtype: np.dtype,
        *,
        prefix: int = 0,
        fortran: bool = False,
    ) -> None:
        self.name, self.shape, self.dtype = file.name, shape, dtype
        self._file, self._header, self._prefix, self._fortran = file, header, prefix, fortran
        self._stride = prefix + dtype.itemsize * math.prod(shape[1:])
        self._size = header + self._stride * (shape[0] if shape else 1)
        if (size := file.size()) != self._size:
            problem = "truncated" if size < self._size else "longer than its header says"
            raise InputError(
                f"{file.name} is {problem}: {'×'.join(map(str, shape))} values of {dtype} take "
                f"{self._size:,} bytes, and it has {size:,}; copy or write it again"
            )

    def read(self, start: int, stop: int) -> np.ndarray:
        if self._fortran:
            return self._columns(start, stop)
        records = self._read_bytes(start * self._stride, stop * self._stride)
        return self._values(records.reshape(stop - start, self._stride), range(start, stop))

    def take(self, rows: np.ndarray, max_rows: int) -> np.ndarray:
        if not isinstance(self._file, LocalFile):
            return super().take(rows, max_rows)
        with self._file.reading("the array that was opened"):
            content = self._file.map()[self._header :]
        if self._fortran:
            return content.view(self.dtype).reshape(self.shape[::-1]).T[rows]
        return self._values(content.reshape(-1, self._stride)[rows], rows)

    def fingerprint(self) -> str:
        with self._file.reading("an array"):
            return self._file.stamp()

    def version(self) -> str:
        return self._file.require_unchanged()

    def location(self) -> dict[str, Any]:
        return self._file.location()

    def _read_bytes(self, start: int, stop: int) -> np.ndarray:
        with self._file.reading("the array that was opened"):
            return self._file.read(self._header + start, self._header + stop)

    def _values(self, records: np.ndarray, rows: range | np.ndarray) -> np.ndarray:
        if self._prefix:
            lengths = records[:, : self._prefix].view("<i4")[:, 0]
            if len(wrong := np.flatnonzero(lengths != self.shape[1])):
                raise InputError(
                    f"row {rows[wrong[0]]:,} of {self.name} claims {lengths[wrong[0]]:,} values, "
                    f"and the first row {self.shape[1]:,}; the file is damaged or of another type"
                )
        return records[:, self._prefix :].view(self.dtype).reshape(len(records), *self.shape[1:])

    def _columns(self, start: int, stop: int) -> np.ndarray:
        n, size = self.shape[0], self.dtype.itemsize
        firsts = range(0, n * self._stride, n * size)
        columns = [self._read_bytes(first + start * size, first + stop * size) for first in firsts]
        return np.stack(columns).view(self.dtype).T


def open_npy(file: File) -> Matrix:
    with file.reading("a .npy file"), file.open() as stream:
        if np.lib.format.read_magic(stream) == (1, 0):
            shape, fortran, dtype = np.lib.format.read_array_header_1_0(stream)
        else:
            shape, fortran, dtype = np.lib.format.read_array_header_2_0(stream)
        if dtype.hasobject:
            raise InputError(
                f"{file.name} holds pickled objects, which are never loaded; "
                "save it as numbers or with dtype=str"
            )
        fortran = fortran and len(shape) > 1 and 0 not in shape
        return FlatMatrix(file, stream.tell(), shape, dtype, fortran=fortran)


def open_vecs(file: File) -> Matrix:
    dtype = np.dtype(VECS_TYPES[file.suffix])
    with file.reading(f"a {file.suffix} file"):
        (width,) = _header(file, 1)
        n_rows = -(-file.size() // (4 + width * dtype.itemsize))
        return FlatMatrix(file, 0, (n_rows, width), dtype, prefix=4)


def open_bin(file: File) -> Matrix:
    with file.reading(f"a {file.suffix} file"):
        n_rows, width = _header(file, 2)
        dtype = np.dtype(BIN_TYPES[file.suffix])
        # In big-ann-benchmarks' neighbour files, the ids are followed by as many distances.
        has_distances = file.suffix == ".ibin" and file.size() == 8 + 8 * n_rows * width
        matrix = FlatMatrix(file, 8, (n_rows * (1 + has_distances), width), dtype)
        matrix.shape = n_rows, width
        return matrix


def _header(file: File, count: int) -> list[int]:
    if file.size() < 4 * count:
        raise InputError(f"{file.name} is truncated: it ends inside its header")
    return file.read(0, 4 * count).view("<u4").tolist()
