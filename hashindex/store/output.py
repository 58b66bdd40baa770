"""What one task writes to the arrays of a draft.

An NFS client widens a write to whole pages, so two machines that write into one page can undo each
other. A task therefore writes only the pages that it fills alone. It hands the pieces at their
edges to the process that holds the lock, which writes those.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from hashindex.store.durability import sync
from hashindex.store.files import ArrayFile
from hashindex.store.pages import Pages, Span


class Receipt(NamedTuple):
    """One task's share of one file."""

    file: ArrayFile
    whole: list[Span]  # the pages that it wrote, which are durable
    total: int  # of their hashes
    pieces: list[tuple[int, bytes]]  # still to be written, each with its start


class Output:
    """A task writes through this, each byte once and in long runs."""

    def __init__(self) -> None:
        self._pages: dict[ArrayFile, Pages] = defaultdict(Pages)

    def write(self, file: ArrayFile, index: int | tuple[int, ...], values: np.ndarray) -> None:
        """Write `values` from `array[index]` onwards."""
        file.write(self._pages[file].add(*file.as_run(index, values)))

    def close(self) -> list[Receipt]:
        receipts = []
        for file, pages in self._pages.items():
            if pages.whole:
                sync(file.chunk)
            pieces = [(start, bytes(piece)) for start, piece in pages.pieces()]
            receipts.append(Receipt(file, pages.whole, pages.total, pieces))
        return receipts
