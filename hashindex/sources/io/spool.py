"""Collects values, in a temporary file once they would strain memory."""

import mmap
import tempfile
from typing import IO

import numpy as np

from hashindex.errors import StorageError
from hashindex.strings import Strings

_IN_MEMORY_BYTES = 2**24


class Spool:
    def __init__(self, dtype: type) -> None:
        self._dtype, self._size = dtype, 0
        self._parts: list[np.ndarray] = []
        self._file: IO[bytes] | None = None

    def append(self, values: np.ndarray) -> None:
        self._parts.append(values.reshape(-1))
        self._size += values.nbytes
        if self._size <= _IN_MEMORY_BYTES:
            return
        try:
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            self._file.writelines(part.data for part in self._parts)
            self._file.flush()
        except OSError as error:
            raise StorageError(
                f"cannot keep a temporary file in {tempfile.gettempdir()}: {error.strerror}; "
                "free some space or set TMPDIR"
            ) from None
        self._parts.clear()

    def finish(self, access: int = mmap.ACCESS_READ) -> np.ndarray:
        """All values, flat."""
        if self._file is None:
            return np.concatenate([np.empty(0, self._dtype), *self._parts])
        with self._file:
            pages = mmap.mmap(self._file.fileno(), 0, access=access)
        return np.frombuffer(pages, self._dtype)


class StringSpool:
    def __init__(self) -> None:
        self._offsets, self._text, self._size = Spool(np.int64), Spool(np.uint8), 0
        self._offsets.append(np.zeros(1, np.int64))

    def append(self, strings: Strings) -> None:
        first, last = int(strings.offsets[0]), int(strings.offsets[-1])
        self._offsets.append(strings.offsets[1:] + (self._size - first))
        self._text.append(strings.text[first:last])
        self._size += last - first

    def finish(self) -> Strings:
        return Strings(self._offsets.finish(), self._text.finish())
