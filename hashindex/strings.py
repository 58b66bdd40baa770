"""A column of strings without a Python object for each."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

_CODEC = "utf-8", "surrogateescape"  # keeps file names that are not valid UTF-8
_FEW = 200  # strings that are quicker decoded one by one


@dataclass(frozen=True, eq=False)
class Strings:
    """String i is the UTF-8 bytes `text[offsets[i]:offsets[i + 1]]`."""

    offsets: np.ndarray  # int64, one more than there are strings
    text: np.ndarray  # uint8

    @classmethod
    def from_list(cls, values: Sequence[str]) -> Strings:
        if len(values) <= _FEW // 8:
            return cls.of_bytes([value.encode(*_CODEC) for value in values])
        joined = "\0".join(values).encode(*_CODEC)  # one call, where no value holds a NUL
        breaks = np.flatnonzero(np.frombuffer(joined, np.uint8) == 0)
        if len(breaks) != len(values) - 1:
            return cls.of_bytes([value.encode(*_CODEC) for value in values])
        text = joined.replace(b"\0", b"")
        ends = np.append(breaks - np.arange(len(breaks)), len(text))
        return cls(np.append(0, ends), np.frombuffer(text, np.uint8))

    @classmethod
    def of_bytes(cls, values: Sequence[bytes]) -> Strings:
        offsets = np.array([0, *accumulate(map(len, values))], np.int64)
        return cls(offsets, np.frombuffer(b"".join(values), np.uint8))

    @classmethod
    def of_integers(cls, numbers: np.ndarray) -> Strings:
        return cls.from_list(list(map(str, numbers.tolist())))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, rows: slice) -> Strings:
        """A run of strings that shares this column's text."""
        start, stop, _ = rows.indices(len(self))
        return Strings(self.offsets[start : stop + 1], self.text)

    def tolist(self) -> list[str]:
        text, offsets = (
            self.text[self.offsets[0] : self.offsets[-1]],
            self.offsets - self.offsets[0],
        )
        if len(self) > _FEW and text.all():
            return np.insert(text, offsets[1:-1], 0).tobytes().decode(*_CODEC).split("\0")
        content = text.tobytes()
        return [content[start:stop].decode(*_CODEC) for start, stop in pairwise(offsets.tolist())]


Column = np.ndarray | Strings
