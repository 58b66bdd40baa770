"""What the sources of vectors and of codes share: a matrix, and a conversion of its rows."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import xxhash

from hashindex.errors import InputError
from hashindex.sources.formats.shards import Shards
from hashindex.sources.matrix import Matrix, MemoryMatrix
from hashindex.sources.source import Source

RowNumbers = range | np.ndarray


class MatrixSource(Source):
    """A source that converts the rows of a matrix. `options` say how, and go in its location."""

    # Of text whose rows were parsed on opening: its location, and the function that opens that.
    parsed_from: tuple[dict[str, Any], Callable[..., Source]] | None = None

    def __init__(self, matrix: Matrix, width: int, bytes_per_row: int, **options: Any) -> None:
        self.matrix, self._options = matrix, options
        self.name, self.n_rows, self.width = matrix.name, matrix.shape[0], width
        self.bytes_per_row, self.chunk_rows = bytes_per_row, matrix.chunk_rows

    @abstractmethod
    def _convert(self, stored: np.ndarray, rows: RowNumbers) -> np.ndarray: ...

    def read(self, start: int, stop: int) -> np.ndarray:
        stop = min(stop, self.n_rows)
        return self._convert(self.matrix.read(start, stop), range(start, stop))

    def take(self, rows: np.ndarray, max_bytes: int) -> np.ndarray:
        rows = np.asarray(rows, np.int64)
        step = self.batch_rows(max_bytes)
        if len(rows) <= step:
            return self._convert(self.matrix.take(rows, step), rows)
        # In parts, since stored rows can be far larger than converted ones; cut between chunks.
        cuts = np.searchsorted(rows, rows[step::step] - rows[step::step] % self.chunk_rows)
        taken, done = None, 0
        for part in np.split(rows, cuts):
            converted = self._convert(self.matrix.take(part, step), part)
            if taken is None:
                taken = np.empty((len(rows), converted.shape[1]), converted.dtype)
            taken[done : done + len(part)] = converted
            done += len(part)
        assert taken is not None
        return taken

    def batch_rows(self, max_bytes: int) -> int:
        return super().batch_rows(self.matrix.spare_bytes(max_bytes))

    def fingerprint(self) -> str:
        options = [f"{key}={value}" for key, value in self._options.items()]
        return " ".join([self.kind, self.matrix.fingerprint(), *options])

    def version(self) -> str:
        return self.matrix.version()

    def location(self) -> dict[str, Any] | None:
        if self.parsed_from:
            return {"kind": self.kind, **self.parsed_from[0]}
        place = self.matrix.location()
        return place and {"kind": self.kind, **place, **self._options}

    def section(self, start: int, stop: int) -> Source:
        part = object.__new__(type(self))
        part.__dict__.update(vars(self), matrix=self.matrix.section(start, stop), ids=None)
        part.parsed_from = part.roles = None
        return part

    def __reduce_ex__(self, protocol: Any) -> Any:
        if self.parsed_from:
            return self.parsed_from[1], (self.location(),)
        return super().__reduce_ex__(protocol)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "roles": None}


class ReadyArray(Source):
    """An array in memory that has the right type already. Every search opens one: keep it cheap."""

    name = "the array"

    def __init__(self, rows: np.ndarray, width: int) -> None:
        self._rows, self.n_rows, self.width = rows, len(rows), width

    @abstractmethod
    def _general(self, matrix: Matrix) -> Source: ...

    @property
    def bytes_per_row(self) -> int:  # type: ignore[override]
        return self._rows.shape[1] * self._rows.itemsize

    def take(self, rows: np.ndarray, max_bytes: int) -> np.ndarray:
        return self._general(MemoryMatrix(self._rows)).take(rows, max_bytes)

    def fingerprint(self) -> str:
        return self._general(MemoryMatrix(self._rows)).fingerprint()

    def version(self) -> str:
        return xxhash.xxh3_128_hexdigest(self._rows.data)

    def section(self, start: int, stop: int) -> Source:
        return self._general(MemoryMatrix(self._rows)).section(start, stop)


class _OneRow(MemoryMatrix):
    def __init__(self, matrix: Matrix) -> None:
        super().__init__(matrix.read(0, matrix.shape[0])[None], matrix.name)
        self.attributes = matrix.attributes


def as_rows(matrix: Matrix, kind: str, max_width: int) -> Matrix:
    """A matrix of real numbers with two axes. A 1-D array is one row."""
    if matrix.dtype.kind not in "biuf" and not np.can_cast(matrix.dtype, np.float32):  # bfloat16
        raise InputError(f"{matrix.name} holds {matrix.dtype} values; {kind} must be real numbers")
    if len(matrix.shape) == 1 and isinstance(matrix, Shards):  # they would join into one long row
        raise InputError(
            f"the shards of {matrix.name} are 1-D arrays; give {kind} as matrices with one in "
            "each row, as numpy.stack makes them"
        )
    if len(matrix.shape) == 1 and matrix.shape[0] <= max_width:
        return _OneRow(matrix)
    if len(matrix.shape) != 2:
        raise InputError(
            f"{matrix.name} has shape {matrix.shape}; give {kind} as a matrix with one in each row"
            + ", as array.reshape(len(array), -1) makes it" * (len(matrix.shape) > 2)
        )
    return matrix
