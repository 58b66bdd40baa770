"""The hash tables of multi-index hashing: a segment's rows, sorted by several keys."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hashindex.kernels.hamming.tables import (
    ROW_PADDING,
    SKETCH_PADDING,
    Ring,
    count_buckets,
    fill_buckets,
    make_ring,
    pack_rows,
)
from hashindex.limits import MAX_TABLES
from hashindex.runtime.memory import rows_within
from hashindex.runtime.threads import spans
from hashindex.store.arrays.codes import Codes
from hashindex.store.arrays.declaration import Declare, Reader
from hashindex.store.files import BATCH_BYTES, ArrayFile, Shape
from hashindex.store.output import Output

_BITS, _PACKED_ROWS = "table_bits", "table_packed_rows"
_SHORT_SKETCH_ROWS = 2**23  # below it, their false candidates cost more than their size saves
_WRITE_BYTES = 16 * 2**20  # Linux caches long writes in huge pages, which speeds up lookups


@dataclass(frozen=True)
class HashTables[A: (np.ndarray, ArrayFile)]:
    bits: A  # [table, share]: the bits of a code that each table reads
    offsets: A  # [table, key + 1]: where each bucket starts
    sketches: A  # [table, entry + padding]
    rows: A  # [table, byte]: each entry's row, in `row_bits`
    row_bits: int
    key_bits: int
    n_bits: int

    @staticmethod
    def declare(
        array: Declare[A], codes: Codes[A], shape: Shape, key_bits: int, is_packed: bool = True
    ) -> HashTables[A]:
        """`shape` is that of the bits. The tables of format 1 are not packed."""
        n_tables, n_rows = shape[0], codes.packed.shape[0]
        row_bits = (n_rows - 1).bit_length() if is_packed else 32
        sketch_bits = 16 if is_packed and n_rows >= _SHORT_SKETCH_ROWS else 32
        if is_packed:
            n_bytes = -(-n_rows * row_bits // 8) + ROW_PADDING
            rows = array(_PACKED_ROWS, "uint8", (n_tables, n_bytes))
        else:
            rows = array("table_rows", "uint32", (n_tables, n_rows))
        return HashTables(
            array(_BITS, "uint16", shape, steers=True),
            array("table_offsets", "uint32", (n_tables, 2**key_bits + 1)),
            array("table_sketches", f"uint{sketch_bits}", (n_tables, n_rows + SKETCH_PADDING)),
            rows,
            row_bits,
            key_bits,
            codes.n_bits,
        )

    @staticmethod
    def open(
        reader: Reader, codes: Codes[np.ndarray], key_bits: int
    ) -> HashTables[np.ndarray] | None:
        if not key_bits:
            return None
        n_tables, share = shape = reader.extent(_BITS), reader.extent(_BITS, 1)
        tables = HashTables.declare(reader.require, codes, shape, key_bits, _PACKED_ROWS in reader)
        if not 0 < n_tables <= MAX_TABLES or share < key_bits or tables.bits.max() >= codes.n_bits:
            raise reader.fault(_BITS)
        return tables

    @property
    def n_tables(self) -> int:
        return self.bits.shape[0]

    @cached_property
    def ring(self) -> Ring:
        bits = self.bits.read() if isinstance(self.bits, ArrayFile) else self.bits
        return make_ring(bits, self.key_bits, np.iinfo(self.sketches.dtype).bits, self.n_bits)

    def write_entries(
        self: HashTables[ArrayFile],
        output: Output,
        codes: Codes[ArrayFile],
        table: int,
        span: tuple[int, int],
        max_bytes: int,
    ) -> None:
        """Sort rows into a span of a table's entries, which starts at a multiple of 8.

        It takes as many passes over the codes as memory requires.
        """
        n_rows = codes.packed.shape[0]
        offsets = np.zeros(self.offsets.shape[1], np.uint32)
        for _, batch in codes.batches(0, n_rows):
            count_buckets(self.ring, table, batch, offsets[1:])
        np.cumsum(offsets, out=offsets)
        if span[0] == 0:
            output.write(self.offsets, table, offsets)
        spare = max(max_bytes - 2 * offsets.nbytes - 4 * BATCH_BYTES, max_bytes // 2)
        size = 8 * rows_within(spare * 7 // 8, 8 * 8)
        room = np.empty(min(span[1] - span[0], size), np.int64)
        step = 8 * rows_within(min(_WRITE_BYTES, spare // 8), 8 * 4)
        for start, stop in spans(span[1], size, span[0]):
            cursors, entries = offsets.copy(), room[: stop - start]
            for first, batch in codes.batches(0, n_rows):
                fill_buckets(self.ring, table, batch, first, cursors, start, entries)
            for first, last in spans(stop, step, start):
                own, byte = entries[first - start : last - start], first * self.row_bits // 8
                output.write(self.sketches, (table, first), own.view(np.uint32)[1::2])
                output.write(self.rows, (table, byte), pack_rows(own, self.row_bits))
