"""Collects values, in a temporary file once they would strain memory."""

import mmap
import tempfile
from itertools import pairwise
from typing import IO, Any

import numpy as np

from hashindex.errors import StorageError
from hashindex.strings import Strings

_IN_MEMORY_BYTES = 2**22  # a table has a spool for each column that is read


class Spool:
    """Numbers of one type. Without `may_spill`, they stay in memory however many they are."""

    def __init__(self, dtype: Any, may_spill: bool = True) -> None:
        self._dtype, self._size, self._may_spill = dtype, 0, may_spill
        self._parts: list[np.ndarray] = []
        self._file: IO[bytes] | None = None

    def append(self, values: np.ndarray) -> None:
        self._parts.append(values.reshape(-1))
        self._size += values.nbytes
        if self._size <= _IN_MEMORY_BYTES or not self._may_spill:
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
        if self._file is None and len(self._parts) == 1 and not self._may_spill:
            return self._parts[0]
        if self._file is None:
            return np.concatenate([np.empty(0, self._dtype), *self._parts])
        with self._file:
            pages = mmap.mmap(self._file.fileno(), 0, access=access)
        return np.frombuffer(pages, self._dtype)


class StringSpool:
    """Strings, which end as one column."""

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


class ArrowSpool:
    """Batches of Arrow arrays, each known by a number. Their types may differ between batches."""

    def __init__(self) -> None:
        self._bytes, self._ends = Spool(np.uint8), [0]

    def append(self, arrays: dict[int, Any]) -> None:
        import pyarrow as pa

        if not arrays:
            self._ends.append(self._ends[-1])
            return
        batch = pa.RecordBatch.from_arrays(list(arrays.values()), list(map(str, arrays)))
        parts = [batch.schema.serialize(), batch.serialize()]
        if any(pa.types.is_dictionary(kind) or kind.num_fields for kind in batch.schema.types):
            with pa.ipc.new_stream(sink := pa.BufferOutputStream(), batch.schema) as writer:
                writer.write_batch(batch)  # slower, but it writes dictionaries too
            parts = [sink.getvalue()]
        for part in parts:
            self._bytes.append(np.frombuffer(part, np.uint8))
        self._ends.append(self._ends[-1] + sum(map(len, parts)))

    def finish(self) -> list[dict[int, Any]]:
        import pyarrow as pa

        def arrays(start: int, stop: int) -> dict[int, Any]:
            batch = next(pa.ipc.open_stream(content[start:stop]))
            return dict(zip(map(int, batch.schema.names), batch.columns, strict=True))

        content = pa.py_buffer(self._bytes.finish())
        return [arrays(start, stop) if stop > start else {} for start, stop in pairwise(self._ends)]
