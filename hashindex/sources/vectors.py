"""Stored numbers as finite float32 vectors."""

import base64
import struct
from typing import Any

import numpy as np

from hashindex.errors import InputError
from hashindex.kernels.vectors.finite import all_finite
from hashindex.limits import MAX_DIMENSIONS
from hashindex.sources.base import Source
from hashindex.sources.matrix import Matrix
from hashindex.sources.stored import MatrixSource, ReadyArray, RowNumbers, as_rows
from hashindex.validation import whole_number


class Vectors(MatrixSource):
    kind = "vectors"

    def __init__(self, matrix: Matrix) -> None:
        matrix = as_rows(matrix, "vectors", MAX_DIMENSIONS)
        width = whole_number(matrix.shape[1], f"the dimension of {matrix.name}", 1, MAX_DIMENSIONS)
        # The CF conventions, by which xarray and netCDF pack floats into integers.
        attributes = matrix.attributes
        try:
            self._scale = np.asarray(attributes.get("scale_factor", 1), np.float64).item()
            self._offset = np.asarray(attributes.get("add_offset", 0), np.float64).item()
            marks = [attributes.get(key) for key in ("_FillValue", "missing_value")]
            self._missing = [number for mark in marks for number in _missing_values(mark)]
        except (ValueError, TypeError, struct.error):
            raise InputError(
                f"the scale_factor, add_offset or _FillValue of {matrix.name} is not a number"
            ) from None
        self._unsigned = matrix.dtype.kind == "i" and attributes.get("_Unsigned") == "true"
        self._scaled = (self._scale, self._offset) != (1, 0)
        copies = 4 * (matrix.dtype != np.float32) + 12 * self._scaled + bool(self._missing)
        super().__init__(matrix, width, matrix.row_bytes + width * copies)

    def _convert(self, stored: np.ndarray, rows: RowNumbers) -> np.ndarray:
        for mark in self._missing:
            if (missing := stored == mark).any():
                raise InputError(
                    f"row {rows[missing.any(axis=1).argmax()]:,} of {self.name} holds {mark}, "
                    "which its attributes mark as missing; fill or drop the row"
                )
        if self._unsigned:
            stored = stored.view(stored.dtype.str.replace("i", "u"))
        with np.errstate(over="ignore", invalid="ignore"):
            if self._scaled:
                stored = np.multiply(stored, self._scale, dtype=np.float64)
                stored += self._offset
            vectors = np.require(stored, np.float32, ["C", "A"])
        if not all_finite(vectors):
            raise _not_finite(self.name, vectors, rows)
        return vectors


class ReadyVectors(ReadyArray):
    kind = "vectors"

    def read(self, start: int, stop: int) -> np.ndarray:
        vectors = self._rows[start:stop]
        if not all_finite(vectors):
            raise _not_finite(self.name, vectors, range(start, stop))
        return vectors

    def _general(self, matrix: Matrix) -> Source:
        return Vectors(matrix)


def _not_finite(name: str, vectors: np.ndarray, rows: RowNumbers) -> InputError:
    row = rows[np.isfinite(vectors).all(axis=1).argmin()]
    return InputError(
        f"row {row:,} of {name} holds NaN, infinity or a number too large for float32; "
        "mend or drop the row"
    )


def _missing_values(mark: Any) -> list[float]:
    if isinstance(mark, str):  # how xarray writes a float's _FillValue to Zarr v3
        mark = struct.unpack("<d", base64.b64decode(mark))
    return [] if mark is None else [value for value in np.ravel(mark).tolist() if value == value]
