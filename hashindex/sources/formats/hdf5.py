"""Data sets in HDF5 files."""

import math
import os
from typing import Any

import numpy as np

from hashindex.errors import InputError
from hashindex.sources.io.files import File, LocalFile
from hashindex.sources.matrix import Matrix, choose_array
from hashindex.validation import import_extra

_CF_ATTRIBUTES = ("scale_factor", "add_offset", "_FillValue", "missing_value")


class Hdf5Matrix(Matrix):
    def __init__(self, file: File, array: str | None, allow_missing: bool) -> None:
        h5py = import_extra("h5py", "hdf5", "reading HDF5")
        self._file = file
        self._opened: tuple[int, Any] | None = None
        shapes: dict[str, tuple[int, ...]] = {}

        def note(path: str, node: Any) -> None:
            if isinstance(node, h5py.Dataset):
                shapes[path] = node.shape or ()

        with file.reading("an HDF5 file"):
            self._handle.visititems(note)
            self._path = choose_array(file.name, shapes, array)
            data = self._handle[self._path]
            self.name, self.shape, self.dtype = f"{file.name}/{self._path}", data.shape, data.dtype
            self.attributes = {key: data.attrs[key] for key in _CF_ATTRIBUTES if key in data.attrs}
            if data.chunks:
                self.chunk_rows = data.chunks[0]
                self.scratch_bytes = 2 * math.prod(data.chunks) * data.dtype.itemsize
            # Where the rows lie in one piece, mapping them beats h5py, which copies under a lock.
            self._offset = data.id.get_offset() if data.dtype.kind in "biuf" else None
            if not (allow_missing or _is_written(data)):
                raise InputError(
                    f"part of {self.name} was never written; finish writing it, or pass "
                    "allow_missing_chunks=True (--allow-missing-chunks) to read the fill value"
                )

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_opened": None}

    @property
    def _handle(self) -> Any:
        if self._opened is None or self._opened[0] != os.getpid():
            h5py = import_extra("h5py", "hdf5", "reading HDF5")
            place = self._file.path if isinstance(self._file, LocalFile) else self._file.open()
            self._opened = (os.getpid(), h5py.File(place, "r"))
        return self._opened[1]

    def read(self, start: int, stop: int) -> np.ndarray:
        with self._file.reading("an HDF5 file"):
            if self._offset is None:
                return self._handle[self._path][start:stop]
            first, last = (self._offset + row * self.row_bytes for row in (start, stop))
            values = self._file.view(first, last).view(self.dtype)
            return values.reshape(stop - start, *self.shape[1:])

    def fingerprint(self) -> str:
        with self._file.reading("an HDF5 file"):
            return f"{self._path} {self._file.stamp()}"

    def location(self) -> dict[str, Any]:
        return self._file.location() | {"array": self._path}


def _is_written(data: Any) -> bool:
    """Unlike Zarr, HDF5 stores every chunk that was written, even one of fill values."""
    if not data.size or data.is_virtual:
        return True
    if not data.chunks:
        return data.id.get_storage_size() > 0
    grid = [-(-n // size) for n, size in zip(data.shape, data.chunks, strict=True)]
    return data.id.get_num_chunks() == math.prod(grid)
