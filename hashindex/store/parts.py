"""A part is a Zarr group of arrays that is written once, under a fresh name."""

import copy
import math
import re
import secrets
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from hashindex.runtime.paging import Paging
from hashindex.store.files import (
    METADATA,
    SMALL_FILE,
    ArrayFile,
    node_metadata,
    require_content,
    require_entry,
)

PART_NAME = re.compile(r"(model|segment|live|scratch)-[0-9a-f]{16}")
_ARRAY_NAME = re.compile(r"\w{1,64}", re.ASCII)
_DTYPE = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)")
GROUP_METADATA = node_metadata("group")
_READ_WHOLE_BYTES = 2**21  # an array up to this size is read in the time of a few dozen pages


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
    def from_json(cls, fields: Any) -> Part:
        """Raises ValueError, KeyError or TypeError unless the names stay inside an index."""
        arrays = {}
        for name, array in fields["arrays"].items():
            arrays[name] = record = ArrayRecord(**{**array, "shape": tuple(array["shape"])})
            sized = all(type(extent) is int and extent >= 0 for extent in record.shape)
            sized = (
                sized and len(record.shape) <= 8 and math.prod(filter(None, record.shape)) < 2**56
            )
            is_checked = isinstance(record.checksum, str)
            if not (
                sized
                and is_checked
                and _ARRAY_NAME.fullmatch(name)
                and _DTYPE.fullmatch(record.dtype)
            ):
                raise ValueError(f"array {name!r}")
        if not PART_NAME.fullmatch(fields["name"]):
            raise ValueError(f"part {fields['name']!r}")
        return cls(fields["name"], arrays)

    def file(self, root: Path, name: str) -> ArrayFile:
        record = self.arrays[name]
        return ArrayFile(root.joinpath(self.name, name), record.dtype, record.shape)

    def open(self, root: Path, *, check_all: bool = False) -> OpenPart:
        """The arrays, with the size of each checked, and the bytes of the small ones."""
        require_entry(root / self.name)
        require_content(root / self.name / METADATA, GROUP_METADATA)
        arrays = {}
        for name, record in self.arrays.items():
            file = self.file(root, name)
            require_entry(file.folder)
            require_content(file.folder / METADATA, file.metadata())
            require_entry(file.chunk, file.size)
            arrays[name] = file.read()
            if check_all or file.size <= SMALL_FILE:
                file.require_checksum(record.checksum, arrays[name])
        return OpenPart(root, self, arrays)

    def verify(self, root: Path) -> None:
        """Check the mapped arrays of an open part. `open` has checked its copies of the others."""
        for name, record in self.arrays.items():
            if (file := self.file(root, name)).size > SMALL_FILE:
                file.require_checksum(record.checksum)


class OpenPart(Mapping[str, np.ndarray]):
    """A part's arrays by name, mapped."""

    def __init__(self, root: Path, part: Part, arrays: dict[str, np.ndarray]) -> None:
        self.folder, self._part, self._arrays = root / part.name, part, arrays
        self._checked_for: dict[str, str | None] = {}

    def __getitem__(self, name: str) -> np.ndarray:
        return self._arrays[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    @cached_property
    def n_bytes(self) -> int:
        return sum(array.nbytes for array in self._arrays.values())

    @cached_property
    def scattered(self) -> OpenPart | None:
        """The part with its large arrays mapped again, for reads at random. None if it has none."""
        large = [name for name, array in self.items() if array.nbytes > _READ_WHOLE_BYTES]
        remapped = copy.copy(self)
        remapped._arrays = dict(self._arrays)
        for name in large:
            with suppress(OSError):  # a write may have removed the file; the first map still works
                remapped._arrays[name] = self._part.file(self.folder.parent, name).read(
                    scattered=True
                )
        return remapped if large else None

    @cached_property
    def paging(self) -> Paging:
        return Paging(is_cold=self.scattered is not None)

    def holds_the_same(self, other: OpenPart) -> bool:
        return self.keys() == other.keys() and all(
            np.array_equal(array, other[name]) for name, array in self.items()
        )

    def verify(self, arrays: Iterable[np.ndarray], occasion: str | None = None) -> None:
        """Check some arrays as they are mapped, which works after a write has removed their files.

        Each is checked only once for the same `occasion`.
        """
        wanted = {id(array) for array in arrays if array.nbytes > SMALL_FILE}
        for name, array in self._arrays.items():
            if id(array) in wanted and not (occasion and self._checked_for.get(name) == occasion):
                file = self._part.file(self.folder.parent, name)
                file.require_checksum(self._part.arrays[name].checksum, array)
                self._checked_for[name] = occasion


def fresh_name(kind: str) -> str:
    return f"{kind}-{secrets.token_hex(8)}"


def scratch_name(name: str) -> str:
    """The part that holds what only the writing of the named one needs."""
    return f"scratch-{name.partition('-')[2]}"
