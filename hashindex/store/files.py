"""One Zarr v3 array as a single raw chunk, which maps straight into memory."""

import json
import math
import mmap
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from hashindex.errors import DamagedIndexError
from hashindex.store.checksums import PAGE_BYTES, has_checksum
from hashindex.store.maps import map_file
from hashindex.store.pages import Run

METADATA = "zarr.json"
SMALL_FILE = 64 * 1024  # files up to this size are read and checked on opening
_CHECK_BYTES = 8 * PAGE_BYTES
BATCH_BYTES = 4 * 2**20  # stays in the processor's cache between reading and use
_WRITE_STEP = 2**30

Shape = tuple[int | None, ...]  # None for an extent that is not known yet


def node_metadata(node_type: str, **fields: Any) -> bytes:
    node = {"zarr_format": 3, "node_type": node_type, **fields}
    return json.dumps(node, separators=(",", ":"), allow_nan=False).encode()


def damaged(path: Path, fault: str) -> DamagedIndexError:
    return DamagedIndexError(f"{path} {fault}; restore the index from a copy, or build it again")


def require_entry(path: Path, size: int | None = None) -> None:
    """Require a folder, or a plain file of `size` bytes. Links could lead out of the index."""
    try:
        status = path.lstat()
    except FileNotFoundError, NotADirectoryError:
        raise damaged(path, "is missing") from None
    if not (stat.S_ISDIR if size is None else stat.S_ISREG)(status.st_mode):
        raise damaged(path, f"is not a plain {'folder' if size is None else 'file'}")
    if size is not None and status.st_size != size:
        fault = "is truncated: it has" if status.st_size < size else "has"
        raise damaged(path, f"{fault} {status.st_size:,} bytes, not {size:,}")


def require_content(path: Path, content: bytes) -> None:
    require_entry(path, len(content))
    if path.read_bytes() != content:
        raise damaged(path, "has changed")


@dataclass(frozen=True)
class ArrayFile:
    """Tasks carry these, and write separate ranges of one file."""

    folder: Path
    dtype: str
    shape: tuple[int, ...]

    @cached_property
    def chunk(self) -> Path:
        return self.folder / (".".join("0" * len(self.shape)) or "0")

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def metadata(self) -> bytes:
        chunk_shape = [max(1, extent) for extent in self.shape]
        return node_metadata(
            "array",
            shape=self.shape,
            data_type=self.dtype,
            chunk_grid={"name": "regular", "configuration": {"chunk_shape": chunk_shape}},
            chunk_key_encoding={"name": "v2", "configuration": {"separator": "."}},
            fill_value=False if self.dtype == "bool" else 0,
            codecs=[{"name": "bytes", "configuration": {"endian": "little"}}],
        )

    def create(self) -> None:
        """Make the array, all zeros. What an interrupted build wrote to it is kept."""
        self.folder.mkdir(exist_ok=True)
        (self.folder / METADATA).write_bytes(self.metadata())
        with self.chunk.open("ab") as file:
            file.truncate(self.size)

    def as_run(self, index: int | tuple[int, ...], values: np.ndarray) -> Run:
        """The bytes that hold `values` from `array[index]` onwards."""
        start = 0
        position = index if isinstance(index, tuple) else (index,)
        for axis, extent in enumerate(self.shape):
            start = start * extent + (int(position[axis]) if axis < len(position) else 0)
        return start * np.dtype(self.dtype).itemsize, bytes_of(np.asarray(values, self.dtype))

    def write(self, runs: list[Run]) -> None:
        """For a draft and its tasks' outputs. Through a map, a full disk would be a crash."""
        if not runs:
            return
        with self.chunk.open("r+b") as file:
            for start, content in runs:
                file.seek(start)
                for first in range(0, len(content), _WRITE_STEP):
                    file.write(content[first : first + _WRITE_STEP])

    def read(self, scattered: bool = False) -> np.ndarray:
        """The array, read-only and page-aligned. See `map_file`."""
        with self.chunk.open("rb") as file:
            if os.fstat(file.fileno()).st_size < self.size:
                raise damaged(self.chunk, "is truncated")
            if self.size > SMALL_FILE:
                content = map_file(file.fileno(), self.size, scattered)
            else:
                content = np.frombuffer(mmap.mmap(-1, self.size or 1), np.uint8)[: self.size]
                file.readinto(content.data)
        array = content.view(self.dtype).reshape(self.shape)
        array.flags.writeable = False
        return array

    def read_rows(self, start: int, stop: int) -> np.ndarray:
        """A copy of some rows. A cluster would count mapped pages against a worker's limit."""
        rows = np.empty((stop - start, *self.shape[1:]), self.dtype)
        with self.reading() as read_into:
            read_into(rows, start)
        rows.flags.writeable = False
        return rows

    @contextmanager
    def reading(self) -> Iterator[Callable[[np.ndarray, int], None]]:
        """Gives a function that fills an array with the rows from some number."""

        def read_into(rows: np.ndarray, start: int) -> None:
            file.seek(start * rows[:1].nbytes)
            if file.readinto(rows.data) != rows.nbytes:
                raise damaged(self.chunk, "is truncated")

        with self.chunk.open("rb") as file:
            yield read_into

    def require_checksum(self, recorded: str, content: np.ndarray | None = None) -> None:
        """Check the file, or the `content` that was mapped from it."""
        if not has_checksum(self._runs() if content is None else _runs_of(content), recorded):
            raise damaged(self.chunk, "does not match its checksum")

    def _runs(self) -> Iterator[memoryview]:
        """Read, not mapped, so that a bad sector is an error and pages do not stay resident."""
        buffer = memoryview(bytearray(min(self.size + 1, _CHECK_BYTES)))
        with self.chunk.open("rb") as file:
            while count := file.readinto(buffer):
                yield buffer[:count]


def bytes_of(array: np.ndarray) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def _runs_of(array: np.ndarray) -> Iterator[memoryview]:
    content = bytes_of(array)
    return (content[at : at + _CHECK_BYTES] for at in range(0, len(content), _CHECK_BYTES))
