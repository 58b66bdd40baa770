"""A column of strings without a Python object for each."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np


@dataclass(frozen=True, eq=False)
class Strings:
    """String i is the UTF-8 bytes `text[offsets[i]:offsets[i + 1]]`."""

    offsets: np.ndarray  # int64, one more than there are strings
    text: np.ndarray  # uint8

    @classmethod
    def from_list(cls, values: Sequence[str]) -> "Strings":
        # surrogateescape keeps file names that are not valid UTF-8.
        encoded = [value.encode("utf-8", "surrogateescape") for value in values]
        offsets = np.zeros(len(encoded) + 1, np.int64)
        np.cumsum(np.fromiter(map(len, encoded), np.int64, len(encoded)), out=offsets[1:])
        return cls(offsets, np.frombuffer(b"".join(encoded), np.uint8))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, rows: slice) -> "Strings":
        """A run of strings that shares this column's text."""
        start, stop, _ = rows.indices(len(self))
        return Strings(self.offsets[start : stop + 1], self.text)

    def tolist(self) -> list[str]:
        text = self.text[self.offsets[0] : self.offsets[-1]].tobytes()
        bounds = pairwise((self.offsets - self.offsets[0]).tolist())
        return [text[start:stop].decode("utf-8", "surrogateescape") for start, stop in bounds]
