"""Opens whatever a user gives as vectors or as codes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hashindex.errors import InputError
from hashindex.limits import MAX_BITS, MAX_DIMENSIONS
from hashindex.sources.base import Source
from hashindex.sources.codes import Codes, ReadyCodes, wrong_width
from hashindex.sources.formats import open_matrix
from hashindex.sources.matrix import MemoryMatrix
from hashindex.sources.vectors import ReadyVectors, Vectors
from hashindex.validation import one_of, whole_number

_FLOAT32, _UINT8 = np.dtype(np.float32), np.dtype(np.uint8)


def open_vectors(
    source: Any,
    *,
    array: str | None = None,
    id_column: str | int | None = None,
    allow_missing_chunks: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> Source:
    """Open an array, a path or a URL as rows of vectors. A 1-D array is one row.

    Args:
        array: which array of a Zarr group or an HDF5 file, or which column of a Parquet file.
        id_column: the Parquet column that names the rows.
        allow_missing_chunks: read absent Zarr chunks as the fill value.
        storage_options: passed to fsspec, for a URL.
    """
    if type(source) is np.ndarray and source.dtype is _FLOAT32 and array is id_column is None:
        rows = source[None] if source.ndim == 1 else source
        if rows.ndim == 2 and 0 < (width := rows.shape[1]) <= MAX_DIMENSIONS:
            flags = rows.flags
            if flags.c_contiguous and flags.aligned:
                return ReadyVectors(rows, width)
    if isinstance(source, Source):
        return _of_kind(source, "vectors")
    return Vectors(
        open_matrix(
            source,
            array=array,
            allow_missing_chunks=allow_missing_chunks,
            storage_options=storage_options,
        )
    )


def open_codes(
    source: Any,
    *,
    n_bits: int | None = None,
    layout: str | None = None,
    bit_order: str = "big",
    column: str | int | None = None,
    id_column: str | int | None = None,
    array: str | None = None,
    allow_missing_chunks: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> Source:
    """Open an array, hex strings, bytes, a path or a URL as rows of codes.

    A 1-D array is one code, unless it holds 64-bit integers, which are a code each.

    Args:
        n_bits: the length of a code. Shorter hex values are then padded on the left.
        layout: "packed" or "ubinary" (bytes), "binary" (bytes minus 128), "bits" (one 0/1 or ±1
            in each element) or "integers". It is needed only where the values leave it open.
        bit_order: "little" where dimension 0 is the low bit, as in Faiss's encoders.
        column, id_column: the columns of a table that hold the hash and its id, by name or by
            number from 1.
        array, allow_missing_chunks, storage_options: as for `open_vectors`.
    """
    if (
        type(source) is np.ndarray
        and source.dtype is _UINT8
        and type(n_bits) is int
        and layout is column is id_column is array is None
        and bit_order == "big"
    ):
        rows = source[None] if source.ndim == 1 else source
        if (
            rows.ndim == 2
            and 0 < 8 * rows.shape[1] == n_bits <= MAX_BITS
            and rows.flags.c_contiguous
        ):
            return ReadyCodes(rows, n_bits)
    if n_bits is not None:
        n_bits = whole_number(n_bits, "n_bits", 1, MAX_BITS)
    if isinstance(source, Source):
        if _of_kind(source, "codes").width != (n_bits or source.width):
            raise wrong_width(source.name, source.width, n_bits or 0)
        return source
    bit_order = one_of(bit_order, "bit_order", ("big", "little"))
    if isinstance(source, bytes | bytearray):
        return Codes(MemoryMatrix(np.frombuffer(source, np.uint8)), n_bits, "packed", bit_order)
    matrix = open_matrix(
        source,
        array=array,
        allow_missing_chunks=allow_missing_chunks,
        storage_options=storage_options,
    )
    return Codes(matrix, n_bits, layout, bit_order)


def reopen(location: Mapping[str, Any]) -> Source:
    """The source whose `location()` this is. Compare fingerprints to know that it is unchanged."""
    options = dict(location)
    return (open_codes if options.pop("kind") == "codes" else open_vectors)(**options)


def _of_kind(source: Source, kind: str) -> Source:
    if source.kind != kind:
        raise InputError(f"{source.name} was opened as {source.kind}, and {kind} are needed here")
    return source
