"""Each row's code, packed and as bit planes."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hashindex.kernels.hamming.planes import BLOCK_ROWS, planes_shape, slice_into_planes
from hashindex.runtime.memory import rows_within
from hashindex.runtime.threads import spans
from hashindex.store.arrays.declaration import Declare, Reader
from hashindex.store.files import BATCH_BYTES, ArrayFile
from hashindex.store.output import Output


@dataclass(frozen=True)
class Codes[A: (np.ndarray, ArrayFile)]:
    packed: A  # [row, byte]
    planes: A  # [block, plane, word]
    n_bits: int

    @staticmethod
    def declare(array: Declare[A], n_rows: int, n_bits: int) -> Codes[A]:
        return Codes(
            array("codes", "uint8", (n_rows, -(-n_bits // 8))),
            array("planes", "uint64", planes_shape(n_rows, n_bits)),
            n_bits,
        )

    @staticmethod
    def open(reader: Reader, n_rows: int, n_bits: int) -> Codes[np.ndarray]:
        return Codes.declare(reader.require, n_rows, n_bits)

    def batches(self: Codes[ArrayFile], start: int, stop: int) -> Iterator[tuple[int, np.ndarray]]:
        """The written codes in whole blocks, each batch with its first row."""
        size = rows_within(BATCH_BYTES, BLOCK_ROWS * self.packed.shape[1]) * BLOCK_ROWS
        for first, last in spans(stop, size, start):
            yield first, self.packed.read_rows(first, last)

    def write_planes(self: Codes[ArrayFile], output: Output, start: int, stop: int) -> None:
        """Transpose the written codes from `start`, the first row of a block."""
        for first, batch in self.batches(start, stop):
            output.write(self.planes, first // BLOCK_ROWS, slice_into_planes(batch, self.n_bits))
