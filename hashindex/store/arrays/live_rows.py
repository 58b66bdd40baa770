"""The rows of a segment that are not deleted. A delete replaces this part, and not the segment."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hashindex.store.arrays.declaration import Reader
from hashindex.store.draft import write_part
from hashindex.store.masks import mask_words
from hashindex.store.parts import OpenPart, Part

_MASK = "mask"


@dataclass(frozen=True)
class LiveRows:
    mask: np.ndarray

    @staticmethod
    def open(part: OpenPart, n_rows: int) -> LiveRows:
        reader = Reader(part)
        mask = reader.require(_MASK, "uint64", (mask_words(n_rows),), steers=True)
        reader.finish()
        return LiveRows(mask)

    def write(self, root: Path) -> Part:
        return write_part(root, "live", {_MASK: self.mask})
