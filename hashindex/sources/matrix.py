"""Stored numbers before they are read as vectors or as codes."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import xxhash

from hashindex.errors import InputError, LimitError
from hashindex.runtime.memory import format_size, rows_within
from hashindex.runtime.threads import spans
from hashindex.sources.io.files import LocalFile

ALLOW_MISSING = (
    "open it with allow_missing_chunks=True in open_vectors, open_codes or ColumnFile "
    "(--allow-missing-chunks)"
)

_SAMPLED_RUNS = 4


class Matrix(ABC):
    """An array of any shape and type, read along its first axis."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    chunk_rows: int = 1
    scratch_bytes: int = 0  # what decoding one chunk takes, however few rows are read
    attributes: Mapping[str, Any] = {}

    @abstractmethod
    def read(self, start: int, stop: int) -> np.ndarray: ...

    @abstractmethod
    def fingerprint(self) -> str: ...

    def version(self) -> str:
        """See `Source.version`. Rows that have to be computed or loaded are only sampled."""
        n_rows, digest = self.shape[0], xxhash.xxh3_128()
        for start in {(n_rows - 1) * i // (_SAMPLED_RUNS - 1) for i in range(_SAMPLED_RUNS)}:
            rows = self.read(max(start, 0), min(start + 64, n_rows))
            digest.update(np.ascontiguousarray(rows).tobytes())
        return digest.hexdigest()

    def location(self) -> dict[str, Any] | None:
        return None

    def section(self, start: int, stop: int) -> Matrix:
        return self

    @property
    def row_bytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.shape[1:])

    def take(self, rows: np.ndarray, max_rows: int) -> np.ndarray:
        """The given sorted rows, reading at most `max_rows` at a time."""
        taken = np.empty((len(rows), *self.shape[1:]), self.dtype)
        for first, last in runs(rows // max_rows):
            start = int(rows[first])
            taken[first:last] = self.read(start, int(rows[last - 1]) + 1)[rows[first:last] - start]
        return taken

    def spare_bytes(self, max_bytes: int) -> int:
        """What is left of a budget for rows once a chunk is decoded."""
        if self.scratch_bytes > max_bytes:
            raise LimitError(
                f"one chunk of {self.name} takes {format_size(self.scratch_bytes)} to decode, and "
                f"the memory budget leaves {format_size(max_bytes)}; raise max_memory "
                "(--max-memory) or store smaller chunks"
            )
        return max(max_bytes - self.scratch_bytes, max_bytes // 4)


class MemoryMatrix(Matrix):
    """An array in memory, or the part of one that starts at row `first`."""

    mapped_file: LocalFile | None = None  # behind a numpy.memmap

    def __init__(self, array: np.ndarray, name: str = "the array", first: int = 0) -> None:
        self.name, self._array, self._first = name, array, first
        self.shape, self.dtype = array.shape, array.dtype
        if first:
            self.shape = (first + len(array), *array.shape[1:])

    def read(self, start: int, stop: int) -> np.ndarray:
        return self._array[start - self._first : stop - self._first]

    def take(self, rows: np.ndarray, max_rows: int) -> np.ndarray:
        return self._array[rows - self._first]

    def section(self, start: int, stop: int) -> Matrix:
        return MemoryMatrix(self.read(start, stop), self.name, start)

    def fingerprint(self) -> str:
        return content_digest(self)

    def version(self) -> str:
        if self.mapped_file is None:
            return content_digest(self)
        return self.mapped_file.require_unchanged()


def content_digest(matrix: Matrix) -> str:
    digest = xxhash.xxh3_128(f"{matrix.shape}{matrix.dtype}".encode())
    step = max(matrix.chunk_rows, rows_within(2**24, matrix.row_bytes))
    for start, stop in spans(matrix.shape[0], step):
        digest.update(np.ascontiguousarray(matrix.read(start, stop)).view(np.uint8).data)
    return digest.hexdigest()


def runs(keys: np.ndarray) -> Iterator[tuple[int, int]]:
    """The spans of equal values in sorted `keys`."""
    starts = np.flatnonzero(np.diff(keys, prepend=-1)).tolist()
    return zip(starts, [*starts[1:], len(keys)], strict=False)


def choose_array(
    name: str,
    shapes: Mapping[str, tuple[int, ...]],
    wanted: str | None,
    sparse: Collection[str] = (),
) -> str:
    """The array of a container that the user named, or else its only matrix."""
    matrices = [key for key, shape in shapes.items() if len(shape) > 1] or list(shapes)
    chosen = wanted.strip("/") if wanted else matrices[0] if len(matrices) == 1 else None
    if chosen in sparse:
        raise InputError(
            f"{chosen} in {name} is a sparse matrix; load it with anndata and pass that, or "
            "choose a dense one with array= (--array)"
        )
    if chosen is not None and chosen in shapes:
        return chosen
    if not shapes:
        raise InputError(f"{name} holds no array of numbers")
    listing = ", ".join(f"{key} ({'×'.join(map(str, shapes[key]))})" for key in sorted(shapes))
    problem = "holds several arrays" if wanted is None else f"has no array {wanted!r}"
    raise InputError(f"{name} {problem}; choose one with array= (--array): {listing}")
