"""The hash tables of multi-index hashing: a segment's rows, sorted by several keys."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hashindex.kernels.hamming.tables import (
    SKETCH_PADDING,
    Ring,
    count_buckets,
    fill_buckets,
    make_ring,
)
from hashindex.limits import MAX_TABLES
from hashindex.runtime.memory import rows_within
from hashindex.runtime.threads import spans
from hashindex.store.arrays.codes import Codes
from hashindex.store.arrays.declaration import Declare, Reader
from hashindex.store.files import BATCH_BYTES, ArrayFile
from hashindex.store.output import Output

_BITS = "table_bits"
_WRITE_BYTES = 16 * 2**20  # Linux caches long writes in huge pages, which speeds up lookups


@dataclass(frozen=True)
class HashTables[A: (np.ndarray, ArrayFile)]:
    bits: A  # [table, share]: the bits of a code that each table reads
    offsets: A  # [table, key + 1]: where each bucket starts
    sketches: A  # [table, entry + padding]
    rows: A  # [table, entry]
    key_bits: int
    n_bits: int

    @staticmethod
    def declare(
        array: Declare[A], codes: Codes[A], n_tables: int, share: int, key_bits: int
    ) -> HashTables[A]:
        n_rows = codes.packed.shape[0]
        return HashTables(
            array(_BITS, "uint16", (n_tables, share), steers=True),
            array("table_offsets", "uint32", (n_tables, 2**key_bits + 1)),
            array("table_sketches", "uint32", (n_tables, n_rows + SKETCH_PADDING)),
            array("table_rows", "uint32", (n_tables, n_rows)),
            key_bits,
            codes.n_bits,
        )

    @staticmethod
    def open(
        reader: Reader, codes: Codes[np.ndarray], key_bits: int
    ) -> HashTables[np.ndarray] | None:
        if not key_bits:
            return None
        n_tables, share = reader.extent(_BITS), reader.extent(_BITS, 1)
        tables = HashTables.declare(reader.require, codes, n_tables, share, key_bits)
        if not 0 < n_tables <= MAX_TABLES or share < key_bits or tables.bits.max() >= codes.n_bits:
            raise reader.fault(_BITS)
        return tables

    @property
    def n_tables(self) -> int:
        return self.bits.shape[0]

    @cached_property
    def ring(self) -> Ring:
        bits = self.bits.read() if isinstance(self.bits, ArrayFile) else self.bits
        return make_ring(bits, self.key_bits, self.n_bits)

    def write_table(
        self: HashTables[ArrayFile],
        output: Output,
        codes: Codes[ArrayFile],
        table: int,
        max_bytes: int,
    ) -> None:
        """Sort rows into a table's buckets, in as many passes over the codes as memory requires."""
        n_rows = self.rows.shape[1]
        offsets = np.zeros(self.offsets.shape[1], np.uint32)
        for _, batch in codes.batches(0, n_rows):
            count_buckets(self.ring, table, batch, offsets[1:])
        np.cumsum(offsets, out=offsets)
        output.write(self.offsets, table, offsets)
        spare = max(max_bytes - 2 * offsets.nbytes - 4 * BATCH_BYTES, max_bytes // 2)
        room = np.empty(min(n_rows, rows_within(spare * 7 // 8, 8)), np.int64)
        step = rows_within(min(_WRITE_BYTES, spare // 8), 4)
        for start, stop in spans(n_rows, len(room)):
            cursors, entries = offsets.copy(), room[: stop - start]
            for first, batch in codes.batches(0, n_rows):
                fill_buckets(self.ring, table, batch, first, cursors, start, entries)
            for half, file in enumerate((self.rows, self.sketches)):
                values = entries.view(np.uint32)[half::2]
                for first, last in spans(len(entries), step):
                    output.write(file, (table, start + first), values[first:last])
