"""Stored numbers as finite float32 vectors."""

import numpy as np

from hashindex.errors import InputError
from hashindex.kernels.vectors.finite import all_finite
from hashindex.limits import MAX_DIMENSIONS
from hashindex.sources.formats.packing import Packing
from hashindex.sources.matrix import Matrix
from hashindex.sources.matrix_source import MatrixSource, ReadyArray, RowNumbers, as_rows
from hashindex.sources.source import Source
from hashindex.validation import whole_number


class Vectors(MatrixSource):
    """A matrix of any real type, unpacked and checked as it is read."""

    kind = "vectors"

    def __init__(self, matrix: Matrix, rounds: bool = True) -> None:
        matrix = as_rows(matrix, "vectors", MAX_DIMENSIONS)
        width = whole_number(matrix.shape[1], f"the dimension of {matrix.name}", 1, MAX_DIMENSIONS)
        self._packing, self._rounds = Packing(matrix), rounds
        copies = 4 * (matrix.dtype != np.float32) + 12 * self._packing.is_scaled + 8 * (not rounds)
        copies += 2 * bool(self._packing.missing_marks)
        super().__init__(matrix, width, matrix.row_bytes + width * copies)

    def unrounded(self) -> Source:
        is_narrow = np.can_cast(self.matrix.dtype, np.float32) and not self._packing.is_scaled
        return self if is_narrow or not self._rounds else Vectors(self.matrix, rounds=False)

    def _convert(self, stored: np.ndarray, rows: RowNumbers) -> np.ndarray:
        if self._packing.missing_marks and (missing := self._packing.is_missing(stored)).any():
            raise InputError(
                f"row {rows[missing.any(axis=1).argmax()]:,} of {self.name} holds "
                f"{stored[missing][0]}, which its attributes mark as missing; fill or drop the row"
            )
        unpacked = self._packing.unpack(stored)
        vectors = finite_float32(unpacked, self.name, rows)
        return vectors if self._rounds else unpacked.astype(np.float64, copy=False)


class ReadyVectors(ReadyArray):
    """float32 rows in memory, which need only be checked."""

    kind = "vectors"

    def read(self, start: int, stop: int) -> np.ndarray:
        vectors = self._rows[start:stop]
        if not all_finite(vectors):
            raise _not_finite(self.name, vectors, range(start, stop))
        return vectors

    def _general(self, matrix: Matrix) -> Source:
        return Vectors(matrix)


def finite_float32(values: np.ndarray, name: str, rows: RowNumbers) -> np.ndarray:
    """The values in C order. A row that is not finite is refused by its number in `rows`."""
    with np.errstate(over="ignore", invalid="ignore"):
        vectors = np.require(values, np.float32, ["C", "A"])
    if not all_finite(vectors):
        raise _not_finite(name, vectors, rows)
    return vectors


def _not_finite(name: str, vectors: np.ndarray, rows: RowNumbers) -> InputError:
    row = rows[np.isfinite(vectors).all(axis=1).argmin()]
    return InputError(
        f"row {row:,} of {name} holds NaN, infinity or a number too large for float32; "
        "mend or drop the row"
    )
