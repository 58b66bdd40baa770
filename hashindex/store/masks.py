"""Row masks: a bit for each row of a segment, as the kernels read them."""

import numpy as np

from hashindex.kernels.hamming.planes import BLOCK_ROWS, PLANE_WORDS, set_rows
from hashindex.kernels.jit import read_only
from hashindex.kernels.lookup import count_set_bits, list_rows


def mask_words(n_rows: int) -> int:
    return -(-n_rows // BLOCK_ROWS) * PLANE_WORDS


def empty_mask(n_rows: int) -> np.ndarray:
    return np.zeros(mask_words(n_rows), np.uint64)


def full_mask(n_rows: int) -> np.ndarray:
    mask = empty_mask(n_rows)
    mask[: n_rows // 64] = ~np.uint64(0)
    if n_rows % 64:
        mask[n_rows // 64] = (1 << n_rows % 64) - 1
    return mask


def whole_mask(mask: np.ndarray | None, n_rows: int) -> np.ndarray:
    """A copy with no bit past the last row. No mask means every row."""
    return full_mask(n_rows) if mask is None else full_mask(n_rows) & mask


def mask_of(numbers: np.ndarray, n_rows: int, first: int = 0) -> np.ndarray:
    """The mask of rows that are numbered from `first`. Other numbers are ignored."""
    mask = empty_mask(n_rows)
    set_rows(mask, read_only(numbers), first, n_rows)
    return mask


def add_rows(mask: np.ndarray, rows: np.ndarray) -> None:
    set_rows(mask, read_only(rows), 0, 64 * len(mask))


def put_flags(mask: np.ndarray, start: int, flags: np.ndarray) -> None:
    """Set the bits from row `start`, a multiple of 8, to the booleans `flags`."""
    packed = np.packbits(flags, bitorder="little")
    mask.view(np.uint8)[start // 8 :][: len(packed)] = packed


def flags_of(mask: np.ndarray, start: int, stop: int) -> np.ndarray:
    """The bits from row `start`, a multiple of 8, as booleans."""
    octets = mask.view(np.uint8)[start // 8 :]
    return np.unpackbits(octets, count=stop - start, bitorder="little").view(bool)


def has_rows(mask: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return mask[rows >> 6] >> (rows & 63).astype(np.uint64) & np.uint64(1) != 0


def count_rows(mask: np.ndarray) -> int:
    return count_set_bits(read_only(mask))


def rows_of(mask: np.ndarray | None, start: int, stop: int) -> np.ndarray:
    """The set rows from `start` to `stop`. No mask means every row."""
    return np.arange(start, stop) if mask is None else list_rows(read_only(mask), start, stop)
