"""A part is a Zarr group of arrays that is written once, under a fresh name."""

import math
import re
import secrets
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hashindex.runtime.threads import run_tasks
from hashindex.store.files import (
    METADATA,
    SMALL_FILE,
    ArrayFile,
    Shape,
    checksum,
    damaged,
    node_metadata,
    require_content,
    require_entry,
    sync,
)

PART_NAME = re.compile(r"(model|segment|live|scratch)-[0-9a-f]{16}")
_ARRAY_NAME = re.compile(r"\w{1,64}", re.ASCII)
_DTYPE = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)")
_GROUP = node_metadata("group")


@dataclass(frozen=True)
class ArrayRecord:
    dtype: str
    shape: tuple[int, ...]
    checksum: str


@dataclass(frozen=True)
class Part:
    name: str
    arrays: Mapping[str, ArrayRecord]

    @classmethod
    def from_json(cls, fields: Any) -> "Part":
        """Raises ValueError, KeyError or TypeError unless the names stay inside an index."""
        arrays = {}
        for name, array in fields["arrays"].items():
            arrays[name] = record = ArrayRecord(**{**array, "shape": tuple(array["shape"])})
            sized = all(type(extent) is int and extent >= 0 for extent in record.shape)
            sized = (
                sized and len(record.shape) <= 8 and math.prod(filter(None, record.shape)) < 2**56
            )
            if not (sized and _ARRAY_NAME.fullmatch(name) and _DTYPE.fullmatch(record.dtype)):
                raise ValueError(f"array {name!r}")
        if not PART_NAME.fullmatch(fields["name"]):
            raise ValueError(f"part {fields['name']!r}")
        return cls(fields["name"], arrays)

    def file(self, root: Path, name: str) -> ArrayFile:
        record = self.arrays[name]
        return ArrayFile(root.joinpath(self.name, name), record.dtype, record.shape)

    def open(self, root: Path, *, check_all: bool = False) -> "OpenPart":
        """The arrays, with the size of each checked, and the bytes of the small ones."""
        require_entry(root / self.name)
        require_content(root / self.name / METADATA, _GROUP)
        arrays = {}
        for name, record in self.arrays.items():
            file = self.file(root, name)
            require_entry(file.folder)
            require_content(file.folder / METADATA, file.metadata())
            require_entry(file.chunk, file.size)
            arrays[name] = array = file.read()
            if check_all or file.size <= SMALL_FILE:
                require_checksum(file, checksum(array.reshape(-1).view(np.uint8)), record)
        return OpenPart(root / self.name, arrays)

    def verify(self, root: Path) -> None:
        """Check the mapped arrays of an open part. `open` has checked its copies of the others."""
        for name, record in self.arrays.items():
            if (file := self.file(root, name)).size > SMALL_FILE:
                require_checksum(file, file.checksum(), record)


class OpenPart(Mapping[str, np.ndarray]):
    """A part's arrays by name, mapped."""

    def __init__(self, folder: Path, arrays: dict[str, np.ndarray]) -> None:
        self.folder, self._arrays = folder, arrays

    def __getitem__(self, name: str) -> np.ndarray:
        return self._arrays[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    @property
    def n_bytes(self) -> int:
        return sum(array.nbytes for array in self._arrays.values())


def require_checksum(file: ArrayFile, found: str, record: ArrayRecord) -> None:
    if found != record.checksum:
        raise damaged(file.chunk, "does not match its checksum")


def fresh_name(kind: str) -> str:
    return f"{kind}-{secrets.token_hex(8)}"


def scratch_name(name: str) -> str:
    """The part that holds what only the writing of the named one needs."""
    return f"scratch-{name.partition('-')[2]}"


class Draft:
    """A part that is being written. No reader sees it until a manifest names it."""

    def __init__(self, root: Path, name: str) -> None:
        self.name = name
        self.files: dict[str, ArrayFile] = {}
        self._folder = root / name
        self._folder.mkdir(exist_ok=True)
        (self._folder / METADATA).write_bytes(_GROUP)

    def create(self, name: str, dtype: str, shape: Shape, *, steers: bool = False) -> ArrayFile:
        """Add an array of zeros. One with an unknown extent is created again once that is known."""
        extents = tuple(int(extent or 0) for extent in shape)
        self.files[name] = file = ArrayFile(self._folder / name, dtype, extents)
        file.create()
        return file

    def scratch(self, name: str, dtype: str, shape: tuple[int, ...]) -> ArrayFile:
        """An array that one stage leaves for another. It is removed after the commit."""
        folder = self._folder.with_name(scratch_name(self.name))
        folder.mkdir(exist_ok=True)
        file = ArrayFile(folder / name, dtype, tuple(map(int, shape)))
        file.create()
        return file

    def write(self, file: ArrayFile, index: int | tuple[int, ...], values: np.ndarray) -> None:
        """Write `values` from `array[index]` onwards, outside any task, each byte once."""
        file.write(index, values)

    def put(self, name: str, values: np.ndarray) -> None:
        self.write(self.create(name, values.dtype.name, values.shape), 0, values)

    def seal(self, threads: int = 1) -> Part:
        """Make every byte and name of the part durable, and record what it holds."""
        for path in self._folder.iterdir():
            if path.name != METADATA and path.name not in self.files:
                shutil.rmtree(path)  # an interrupted build had other ids or attributes
        is_small = all(file.size <= 16 * SMALL_FILE for file in self.files.values())
        tasks = [partial(_seal_array, file) for file in self.files.values()]
        records = list(run_tasks(tasks, 1 if is_small else threads))
        sync(self._folder / METADATA)
        sync(self._folder)
        return Part(self.name, dict(zip(self.files, records, strict=True)))


def write_part(root: Path, kind: str, arrays: Mapping[str, np.ndarray]) -> Part:
    draft = Draft(root, fresh_name(kind))
    for name, values in arrays.items():
        draft.put(name, values)
    return draft.seal()


def _seal_array(file: ArrayFile) -> ArrayRecord:
    for path in (file.chunk, file.folder / METADATA, file.folder):
        sync(path)
    return ArrayRecord(file.dtype, file.shape, file.checksum())
