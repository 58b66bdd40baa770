"""Some rows' values of one attribute, in memory and as they are stored."""

from typing import NamedTuple

import numpy as np

from hashindex.kernels.text.strings import find_tags
from hashindex.store.columns import kernel_arrays
from hashindex.strings import Column, Strings

TAG_END = "\0"
BATCH_TEXT_BYTES = 16 * 2**20


class Values(NamedTuple):
    """The column has a zero, a NaN or an empty string for each null."""

    column: Column
    present: np.ndarray | None  # a boolean for each row; None if no row is null


def split_tags(lists: Strings) -> tuple[Strings, np.ndarray]:
    """Every tag with its ending, and where each row's tags start among them."""
    offsets, starts = find_tags(*kernel_arrays(lists))
    return Strings(offsets, lists.text), starts
