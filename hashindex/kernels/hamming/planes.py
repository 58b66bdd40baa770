"""Codes as bit planes: a bit plane holds the same bit of 512 rows, in one cache line.

A block is the planes of 512 rows: one for each bit of the code, then the number of zero bits in
each code (least significant plane first), then one plane of zeros that pads a query's list.

A row mask is uint64 words with a bit for each row, in whole blocks. A mask of one block repeats.
"""

import numpy as np

from hashindex.kernels.instructions import gather_bit, popcount
from hashindex.kernels.jit import kernel, subroutine

BLOCK_ROWS = 512
PLANE_WORDS = BLOCK_ROWS // 64
NORM_PLANES = 16  # that asymmetric scoring keeps beside each block
MIN_COUNTER_BITS, MAX_COUNTER_BITS = 6, 14

EVERY_ROW = np.full(PLANE_WORDS, ~np.uint64(0))
EVERY_ROW.flags.writeable = False


@subroutine
def mask_has(mask: np.ndarray, row: int) -> bool:
    word = row >> 6 if len(mask) > PLANE_WORDS else row >> 6 & (PLANE_WORDS - 1)
    return mask[np.uint64(word)] >> np.uint64(row & 63) & np.uint64(1) != 0


@kernel
def set_rows(mask: np.ndarray, numbers: np.ndarray, first: int, n_rows: int) -> None:
    for number in numbers:
        row = np.uint64(number) - np.uint64(first)
        if row < np.uint64(n_rows):
            mask[row >> np.uint64(6)] |= np.uint64(1) << (row & np.uint64(63))


def counter_bits(n_bits: int) -> int:
    """Planes that hold a count. A scan's totals reach 1.5 × `n_bits`, its threshold 1 more."""
    return max(MIN_COUNTER_BITS, (n_bits + n_bits // 2 + 1).bit_length())


def planes_shape(n_rows: int, n_bits: int) -> tuple[int, int, int]:
    return -(-n_rows // BLOCK_ROWS), n_bits + counter_bits(n_bits) + 1, PLANE_WORDS


def slice_into_planes(codes: np.ndarray, n_bits: int) -> np.ndarray:
    """The blocks of packed codes, as uint64 words on a cache-line boundary."""
    shape = planes_shape(len(codes), n_bits)
    size = shape[0] * shape[1] * shape[2]
    unaligned = np.zeros(size + PLANE_WORDS, np.uint64)
    planes = unaligned[-unaligned.ctypes.data % 64 // 8 :][:size].reshape(shape)
    codes = codes.view()
    codes.flags.writeable = False  # one compiled signature
    _fill_planes(codes, n_bits, planes)
    planes.flags.writeable = False
    return planes


@kernel
def _fill_planes(codes: np.ndarray, n_bits: int, planes: np.ndarray) -> None:
    n_rows, n_bytes = codes.shape
    columns = np.empty((n_bytes + 2, 64), np.uint8)  # 64 codes and their zero counts, transposed
    zeros = np.empty(64, np.int16)
    for first in range(0, n_rows, 64):
        present = min(64, n_rows - first)
        group = codes[first:]
        for lane in range(64):
            zeros[lane] = n_bits
        for byte in range(n_bytes):
            for lane in range(present):
                columns[byte, lane] = group[lane, byte]
            for lane in range(64):
                zeros[lane] -= popcount(columns[byte, lane])
        for lane in range(64):
            columns[n_bytes, lane] = zeros[lane] & 255
            columns[n_bytes + 1, lane] = zeros[lane] >> 8
        block, word = first // BLOCK_ROWS, first // 64 % PLANE_WORDS
        rows = ~np.uint64(0) >> np.uint64(64 - present)
        for bit in range(n_bits):
            planes[block, bit, word] = rows & gather_bit(columns, bit // 8 * 64, 7 - bit % 8)
        for bit in range(planes.shape[1] - n_bits - 1):
            column = (n_bytes + bit // 8) * 64
            planes[block, n_bits + bit, word] = rows & gather_bit(columns, column, bit % 8)
