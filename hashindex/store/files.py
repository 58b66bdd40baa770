"""One Zarr v3 array as a single raw chunk, which maps straight into memory."""

import json
import math
import mmap
import os
import stat
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from hashindex.errors import DamagedIndexError
from hashindex.runtime.threads import cached_property

METADATA = "zarr.json"
# Files up to this size are read and checked on opening. A map would hold a descriptor.
SMALL_FILE = 64 * 1024
BATCH_BYTES = 4 * 2**20  # stays in the processor's cache between reading and use
_WRITE_STEP = 2**30

Shape = tuple[int | None, ...]  # None for an extent that is not known yet


def checksum(content: Any) -> str:
    return xxhash.xxh3_64_hexdigest(content)


def node_metadata(node_type: str, **fields: Any) -> bytes:
    node = {"zarr_format": 3, "node_type": node_type, **fields}
    return json.dumps(node, separators=(",", ":"), allow_nan=False).encode()


def write_synced(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def sync(path: Path) -> None:
    """Make a file's bytes, or a folder's names, durable."""
    if os.name == "nt" and path.is_dir():
        return  # Windows cannot open a folder, and journals names by itself
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def damaged(path: Path, fault: str) -> DamagedIndexError:
    return DamagedIndexError(f"{path} {fault}; restore the index from a copy, or build it again")


def require_entry(path: Path, size: int | None = None) -> None:
    """Require a folder, or a plain file of `size` bytes. Links could lead out of the index."""
    try:
        status = path.lstat()
    except (FileNotFoundError, NotADirectoryError):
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

    def write(self, index: int | tuple[int, ...], values: np.ndarray) -> None:
        """Write `values` from `array[index]` onwards. Writing through a map would turn a full
        disk into a crash."""
        start = 0
        position = index if isinstance(index, tuple) else (index,)
        for axis, extent in enumerate(self.shape):
            start = start * extent + (position[axis] if axis < len(position) else 0)
        content = np.ascontiguousarray(values, self.dtype).reshape(-1).view(np.uint8)
        with self.chunk.open("r+b") as file:
            file.seek(start * np.dtype(self.dtype).itemsize)
            for first in range(0, len(content), _WRITE_STEP):
                file.write(content[first : first + _WRITE_STEP].data)

    def read(self) -> np.ndarray:
        """The array, read-only and page-aligned."""
        with self.chunk.open("rb") as file:
            if self.size > SMALL_FILE:
                content = mmap.mmap(file.fileno(), self.size, access=mmap.ACCESS_READ)
            else:
                content = mmap.mmap(-1, self.size or 1)
                file.readinto(content)
        array = np.frombuffer(content, self.dtype, math.prod(self.shape)).reshape(self.shape)
        array.flags.writeable = False
        return array

    def read_rows(self, start: int, stop: int) -> np.ndarray:
        """A copy of some rows. A cluster would count mapped pages against a worker's limit."""
        rows = np.empty((stop - start, *self.shape[1:]), self.dtype)
        with self.chunk.open("rb") as file:
            file.seek(start * rows[:1].nbytes)
            if file.readinto(rows.data) != rows.nbytes:
                raise damaged(self.chunk, "is truncated")
        rows.flags.writeable = False
        return rows

    def checksum(self) -> str:
        """Read, not mapped, so that a bad sector is an error and pages do not stay resident."""
        digest, buffer = xxhash.xxh3_64(), memoryview(bytearray(min(self.size + 1, 2**19)))
        with self.chunk.open("rb", buffering=0) as file:
            while count := file.readinto(buffer):
                digest.update(buffer[:count])
        return digest.hexdigest()
