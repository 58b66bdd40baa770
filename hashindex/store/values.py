"""Some rows' values of one attribute, in memory and as they are stored."""

from typing import NamedTuple

import numpy as np

from hashindex.strings import Column, Strings

TAG_END = "\0"
BATCH_TEXT_BYTES = 16 * 2**20


class Values(NamedTuple):
    """The column has a zero, a NaN or an empty string for each null."""

    column: Column
    present: np.ndarray | None  # a boolean for each row; None if no row is null


def split_tags(lists: Strings) -> tuple[Strings, np.ndarray]:
    """Every tag with its ending, and where each row's tags start among them."""
    offsets = np.maximum.accumulate(lists.offsets.clip(0, len(lists.text)))  # even if damaged
    first = offsets[0]
    ends = np.flatnonzero(lists.text[first : offsets[-1]] == 0) + (first + 1)
    return Strings(np.append(first, ends), lists.text), ends.searchsorted(offsets, "right")
