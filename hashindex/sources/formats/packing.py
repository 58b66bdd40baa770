"""The CF conventions, by which xarray and netCDF pack floats into integers."""

import base64
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from hashindex.errors import InputError
from hashindex.sources.matrix import Matrix

CF_ATTRIBUTES = ("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned")


class Packing:
    """How a matrix's attributes say that its stored values are to be read."""

    missing_marks: Sequence[float] = ()
    is_scaled = _is_unsigned = False

    def __init__(self, matrix: Matrix) -> None:
        if not (attributes := matrix.attributes):
            return
        try:
            self._scale = np.asarray(attributes.get("scale_factor", 1), np.float64).item()
            self._offset = np.asarray(attributes.get("add_offset", 0), np.float64).item()
            marks = [attributes.get(key) for key in ("_FillValue", "missing_value")]
            self.missing_marks = [number for mark in marks for number in _numbers(mark)]
        except ValueError, TypeError, struct.error:
            raise InputError(
                f"the scale_factor, add_offset or _FillValue of {matrix.name} is not a number"
            ) from None
        is_marked_unsigned = attributes.get("_Unsigned") in ("true", b"true")
        self._is_unsigned = matrix.dtype.kind == "i" and is_marked_unsigned
        self.is_scaled = (self._scale, self._offset) != (1, 0)

    def is_missing(self, stored: np.ndarray) -> np.ndarray:
        missing = np.zeros(stored.shape, bool)
        for mark in self.missing_marks:
            missing |= stored == mark
        return missing

    def unpack(self, stored: np.ndarray) -> np.ndarray:
        if self._is_unsigned:
            stored = stored.view(stored.dtype.str.replace("i", "u"))
        if self.is_scaled:
            with np.errstate(over="ignore", invalid="ignore"):
                stored = np.multiply(stored, self._scale, dtype=np.float64)
                stored += self._offset
        return stored


def _numbers(mark: Any) -> list[float]:
    if isinstance(mark, str):  # how xarray writes a float's _FillValue to Zarr v3
        mark = struct.unpack("<d", base64.b64decode(mark))
    return [] if mark is None else [value for value in np.ravel(mark).tolist() if value == value]
