"""The units of a write. Each carries paths and ranges, and fills its own bytes of a file.

So a task runs alike on a thread and on a cluster's worker, and running it twice is harmless.
"""

from collections.abc import Iterator

import numpy as np

from hashindex.budget import rows_within
from hashindex.execution import spans
from hashindex.hashers.base import Hasher
from hashindex.kernels.planes import BLOCK_ROWS, slice_into_planes
from hashindex.kernels.tables import Ring, count_buckets, fill_buckets
from hashindex.sources.base import Source
from hashindex.store.files import ArrayFile, sync

_BATCH_BYTES = 4 * 2**20  # stays in the processor's cache between reading and use
_WRITE_BYTES = 16 * 2**20  # Linux caches long writes in huge pages, which speeds up lookups


def encode_rows(
    source: Source,
    hasher: Hasher | None,
    start: int,
    stop: int,
    codes: ArrayFile,
    first_row: int,
    max_bytes: int,
) -> None:
    """Write the codes of the source's rows `start` to `stop`, from `first_row` of the file."""
    size = source.streaming_rows(_BATCH_BYTES, max_bytes * 3 // 4)
    for first, last in spans(stop, size, start):
        rows = source.read(first, last)
        encoded = hasher.encode(rows, first_row=first) if hasher else rows
        codes.write(first_row + first - start, encoded)
        del rows, encoded
    sync(codes.chunk)


def write_planes(codes: ArrayFile, n_bits: int, start: int, stop: int, planes: ArrayFile) -> None:
    for first, batch in _code_batches(codes, start, stop):
        planes.write(first // BLOCK_ROWS, slice_into_planes(batch, n_bits))
    sync(planes.chunk)


def write_table(
    codes: ArrayFile,
    ring: Ring,
    table: int,
    files: tuple[ArrayFile, ArrayFile, ArrayFile],
    max_bytes: int,
) -> None:
    """Sort rows into a table's buckets, in as many passes over the codes as memory requires."""
    offsets_file, sketches_file, rows_file = files
    n_rows = codes.shape[0]
    offsets = np.zeros(offsets_file.shape[1], np.uint32)
    for _, batch in _code_batches(codes, 0, n_rows):
        count_buckets(ring, table, batch, offsets[1:])
    np.cumsum(offsets, out=offsets)
    offsets_file.write(table, offsets)
    spare = max(max_bytes - 2 * offsets.nbytes - 4 * _BATCH_BYTES, max_bytes // 2)
    room = np.empty(min(n_rows, rows_within(spare * 7 // 8, 8)), np.int64)
    for start, stop in spans(n_rows, len(room)):
        cursors, entries = offsets.copy(), room[: stop - start]
        for first, batch in _code_batches(codes, 0, n_rows):
            fill_buckets(ring, table, batch, first, cursors, start, entries)
        for column, file in enumerate((rows_file, sketches_file)):
            for first, last in spans(len(entries), rows_within(min(_WRITE_BYTES, spare // 8), 4)):
                file.write((table, start + first), entries.view(np.uint32)[column::2][first:last])
    for file in files:
        sync(file.chunk)


def _code_batches(codes: ArrayFile, start: int, stop: int) -> Iterator[tuple[int, np.ndarray]]:
    size = rows_within(_BATCH_BYTES, BLOCK_ROWS * codes.shape[1]) * BLOCK_ROWS
    return ((first, codes.read_rows(first, last)) for first, last in spans(stop, size, start))
