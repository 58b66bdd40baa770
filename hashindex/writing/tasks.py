"""The units of a write. Each carries paths and ranges, and fills its own bytes of a file.

So a task runs alike on a thread and on a cluster's worker, and running it twice is harmless.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from hashindex.hashers.base import Hasher
from hashindex.kernels.hamming.planes import BLOCK_ROWS, slice_into_planes
from hashindex.kernels.hamming.tables import Ring, count_buckets, fill_buckets
from hashindex.runtime.memory import rows_within
from hashindex.runtime.threads import spans
from hashindex.sources.base import Source
from hashindex.store.files import ArrayFile, sync
from hashindex.writing.vectors import as_float16

_BATCH_BYTES = 4 * 2**20  # stays in the processor's cache between reading and use
_WRITE_BYTES = 16 * 2**20  # Linux caches long writes in huge pages, which speeds up lookups


def encode_rows(
    source: Source,
    hasher: Hasher | None,
    start: int,
    stop: int,
    files: Mapping[str, ArrayFile],
    first_row: int,
    max_bytes: int,
) -> None:
    """Write the source's rows `start` to `stop`, from `first_row` of the files.

    The files are "codes", and where the index has them "vectors" and "norms".
    """
    size = source.streaming_rows(
        _BATCH_BYTES, max_bytes * 3 // 4 if len(files) == 1 else max_bytes // 6
    )
    for first, last in spans(stop, size, start):
        rows = source.read(first, last)
        encoded = (
            hasher.encode(rows, first_row=first) if hasher and source.kind == "vectors" else rows
        )
        row = first_row + first - start
        files["codes"].write(row, encoded)
        if hasher and "norms" in files:
            vectors = rows if source.kind == "vectors" else None
            files["norms"].write(row, hasher.decoder_.norms(encoded, vectors))
        if hasher and "vectors" in files:
            is_halved = files["vectors"].dtype == "float16"
            files["vectors"].write(
                row, as_float16(rows, hasher.decoder_, first) if is_halved else rows
            )
        del rows, encoded
    for file in files.values():
        sync(file.chunk)


def write_norm_planes(norms: ArrayFile, start: int, stop: int, planes: ArrayFile) -> None:
    from hashindex.kernels.vectors.weighted import slice_norms

    for first, last in spans(stop, _BATCH_BYTES // 4, start):
        planes.write(first // BLOCK_ROWS, slice_norms(norms.read_rows(first, last)))
    sync(planes.chunk)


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
