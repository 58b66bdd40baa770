"""Opens whatever a user gives as vectors or as codes."""

import os
import re
from collections.abc import Iterator, Mapping, ValuesView
from typing import Any

import numpy as np

from hashindex.errors import InputError
from hashindex.limits import MAX_BITS, MAX_DIMENSIONS
from hashindex.sources.codes import Codes, ReadyCodes, spells_hex, wrong_width
from hashindex.sources.detection import (
    STRING_KINDS,
    TEXT,
    format_of,
    is_image_hash,
    open_matrix,
)
from hashindex.sources.io.addresses import is_path, locate
from hashindex.sources.io.files import File
from hashindex.sources.source import Source
from hashindex.sources.tables.frames import is_frame
from hashindex.sources.vectors import ReadyVectors, Vectors
from hashindex.validation import one_of, refuse_unused, whole_number

_FLOAT32, _UINT8 = np.dtype(np.float32), np.dtype(np.uint8)
_HEX = re.compile(r"\s*(hash=)?(0x)?[0-9a-f]+\s*", re.IGNORECASE)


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
        source: an array, a data frame, a path or a URL.
        array: which array of a Zarr group or an HDF5 file, or which column of a Parquet file or
            a data frame.
        id_column: the column that names the rows.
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
    if is_path(source):
        source = locate(source, storage_options)
    return Vectors(open_matrix(source, array, id_column, allow_missing_chunks))


def open_codes(
    source: Any,
    *,
    n_bits: int | None = None,
    layout: str | None = None,
    bit_order: str = "big",
    strict: bool = False,
    column: str | int | None = None,
    id_column: str | int | None = None,
    array: str | None = None,
    allow_missing_chunks: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> Source:
    """Open an array, hex strings, bytes, a path or a URL as rows of codes.

    A 1-D array is one code, unless it holds 64-bit integers, which are a code each.

    Args:
        source: the codes in any of those forms, a data frame, or a mapping from ids to hashes.
        n_bits: the length of a code. Shorter hex values are then padded on the left.
        layout: "packed" or "ubinary" (bytes), "binary" (bytes minus 128), "bits" (one 0/1 or ±1
            in each element) or "integers"; for text "hex", "bits" or "integers" (decimal). It
            is needed only where the values leave it open.
        bit_order: "little" where dimension 0 is the low bit, as in Faiss's encoders.
        strict: refuse shorter hex values even so, as an index does with queries and new rows,
            unless they begin with 0x or `layout` is given.
        column, id_column: the columns of a table that hold the hash and its id, by name or by
            number from 1. An `id_column` of 0 takes no ids.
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
    options: dict[str, Any] = {"n_bits": n_bits, "layout": layout, "bit_order": bit_order}
    options["strict"] = strict
    if isinstance(source, str) and is_hex(source):
        source = [source]
    if is_path(source):
        source = locate(source, storage_options)
    if hasattr(source, "readable") or (isinstance(source, File) and format_of(source) in TEXT):
        from hashindex.sources.text_codes import open_text

        refuse_unused("to text", array=array)
        return open_text(source, column=column, id_column=id_column, **options)
    if is_frame(source) or (isinstance(source, File) and format_of(source) == "parquet"):
        array, column = array or column, None  # type: ignore[assignment]
    refuse_unused("to an array", column=column)
    if isinstance(source, Mapping) and not hasattr(source, "attrs"):
        from hashindex.sources.text_codes import open_pairs

        return open_pairs(list(source.items()), "the mapping", id_column, **options)
    source, layout = _plain_values(source, n_bits, layout)
    matrix = open_matrix(source, array, id_column, allow_missing_chunks)
    if matrix.dtype.kind in STRING_KINDS:
        from hashindex.sources.text_codes import open_strings

        return open_strings(matrix, n_bits, layout, bit_order, strict)
    return Codes(matrix, n_bits, layout, bit_order)


def is_hex(argument: str) -> bool:
    """Whether a string is a code rather than a path. A file of that name wins."""
    return bool(_HEX.fullmatch(argument)) and not os.path.exists(argument)  # noqa: PTH110


def natural_kind(
    source: str, *, array: str | None = None, storage_options: Mapping[str, Any] | None = None
) -> str | None:
    """What a file holds by its format and type: "vectors", "codes", or None if it may be either."""
    file = locate(source, storage_options)
    if is_hex(source) or (form := format_of(file)) in TEXT:
        return "codes"
    if form in ("vecs", "bin"):
        return "vectors"
    matrix = open_matrix(file, array, 0, allow_missing_chunks=True)
    kind, size = matrix.dtype.kind, matrix.dtype.itemsize
    if kind in STRING_KINDS or (kind in "iu" and size == 8 and matrix.shape[1:] in ((), (1,))):
        return "codes"
    unsigned_words = kind == "u" and size == 8
    return (
        None
        if (size == 1 or unsigned_words) and "scale_factor" not in matrix.attributes
        else "vectors"
    )


def _plain_values(source: Any, n_bits: int | None, layout: str | None) -> tuple[Any, str | None]:
    """Python's bytes and integers as arrays, which NumPy would truncate or round."""
    if isinstance(source, bytes | bytearray | int | np.integer) or is_image_hash(source):
        source = [source]
    if isinstance(source, Iterator | ValuesView):
        source = list(source)
    if not isinstance(source, list | tuple):
        return source, layout
    if not source:
        return np.empty(0, str), None
    if all(isinstance(value, bytes | bytearray) for value in source):
        if len(set(map(len, source))) > 1:
            raise InputError("the codes differ in length; give codes of the same length")
        rows = np.frombuffer(b"".join(source), np.uint8).reshape(len(source), -1)
        if layout in (None, "hex") and spells_hex(rows, n_bits):
            return np.array([value.decode() for value in source], object), layout
        return rows, layout or "packed"
    if isinstance(source[0], str):
        return np.array(source, object), layout
    if all(type(value) is int for value in source) and max(source) >= 2**63:
        if (n_bits or 64) > 64:
            return np.array([hex(value) for value in source], object), "hex"
        if min(source) < -(2**63) or max(source) >= 2**64:
            raise InputError("an integer has more than 64 bits; give the length as n_bits")
        return np.array([value % 2**64 for value in source], np.uint64), layout
    return source, layout


def reopen(location: Mapping[str, Any]) -> Source:
    """The source whose `location()` this is. Compare fingerprints to know that it is unchanged."""
    options = dict(location)
    return (open_codes if options.pop("kind") == "codes" else open_vectors)(**options)


def _of_kind(source: Source, kind: str) -> Source:
    if source.kind != kind:
        raise InputError(f"{source.name} was opened as {source.kind}, and {kind} are needed here")
    return source
