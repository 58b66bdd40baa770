"""Opens whatever a user gives as vectors or as codes."""

import os
import re
from collections.abc import Collection, Iterator, Mapping, ValuesView
from typing import TYPE_CHECKING, Any

import numpy as np

from hashindex.errors import InputError
from hashindex.limits import MAX_BITS, MAX_DIMENSIONS
from hashindex.sources.codes import Codes, ReadyCodes, spells_hex, wrong_width
from hashindex.sources.detection import TABLES, Origin, open_matrix, open_table, origin_of
from hashindex.sources.io.addresses import common_location
from hashindex.sources.io.files import PIPE, File
from hashindex.sources.matrix import Matrix, MemoryMatrix
from hashindex.sources.matrix_source import MatrixSource
from hashindex.sources.source import Source
from hashindex.sources.tables.clues import NO_IDS
from hashindex.sources.tables.layout import Purpose
from hashindex.sources.vectors import ReadyVectors, Vectors
from hashindex.validation import one_of, refuse_unused, whole_number

if TYPE_CHECKING:
    from hashindex.sources.tables.roles import Roles

_STRING_KINDS = "OSUT"
_FLOAT32, _UINT8 = np.dtype(np.float32), np.dtype(np.uint8)
_HEX = re.compile(r"\s*(hash=)?(0x)?[0-9a-f]+\s*", re.IGNORECASE)


def open_vectors(
    source: Any,
    *,
    array: Any = None,
    id_column: str | int | None = None,
    attributes: Collection[str] = (),
    allow_missing_chunks: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> Source:
    """Open an array, a table, a path, a URL or shards as rows of vectors. A 1-D array is one row.

    Args:
        source: an array, a data frame, a path, a URL, or a folder, glob or list of shards.
        array: which array of a Zarr group or an HDF5 file, or which column of a table. A list
            names a column for each dimension.
        id_column: the column that names the rows.
        attributes: columns that are no dimensions, in a table that has a column for each.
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
    if type(source) is np.ndarray and source.dtype.kind == "f" and array is id_column is None:
        return Vectors(MemoryMatrix(source))
    origin = _origin(source, storage_options)
    if origin.form not in TABLES:
        return Vectors(_array(origin, array, id_column, allow_missing_chunks))
    from hashindex.sources.tables.rows import table_vectors

    roles = _roles(origin, "vectors", array, id_column, None, attributes)
    if roles.holds == "hashes":
        raise InputError(
            f"{origin.name} is not a file of vectors: its rows are text, which is read as codes "
            "(open_codes, or --codes)"
        )
    return _located(table_vectors(roles), origin, roles, {})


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
    source, layout = _plain_values(source, n_bits, layout)
    is_plain = type(source) is np.ndarray and column is id_column is array is None
    if is_plain and source.dtype.kind in "biu":  # a lone query need not wait for what follows
        return Codes(MemoryMatrix(source), n_bits, layout, bit_order)
    origin, roles = _origin(source, storage_options), None
    if origin.form in TABLES:
        roles = _roles(origin, "codes", column if array is None else array, id_column, n_bits)
    else:
        refuse_unused("to an array" if origin.form != "json" else "to JSON", column=column)
    is_mapping = isinstance(source, Mapping) and not hasattr(source, "attrs")
    matrix = None
    if not (roles or is_mapping or origin.form == "json"):
        matrix = _array(origin, array, id_column, allow_missing_chunks)
        if matrix.dtype.kind not in _STRING_KINDS:
            return Codes(matrix, n_bits, layout, bit_order)
    from hashindex.sources import text_codes
    from hashindex.sources.notation import CodeOptions

    options = CodeOptions(n_bits, layout, bit_order, strict)
    place = options._asdict()
    if roles:
        from hashindex.sources.tables.rows import table_codes

        codes = table_codes(roles, options)
    elif matrix:
        codes, place = text_codes.array_codes(matrix, options), place | (matrix.location() or {})
    else:
        refuse_unused("to names and hashes", array=array, id_column=_named(id_column))
        if is_mapping:
            codes = text_codes.mapping_codes(source, options)
        else:
            codes = text_codes.json_codes(origin.parts, origin.name, options)
        codes.ids = None if id_column in NO_IDS else codes.ids
    return _located(codes, origin, roles, place)


def _origin(source: Any, storage_options: Mapping[str, Any] | None) -> Origin:
    """A column with a row in each value is a table, and a pandas index may name its rows."""
    origin = origin_of(source, storage_options)
    if origin.form in ("pyarrow", "polars"):
        import pyarrow as pa

        from hashindex.sources.tables.arrow import from_values

        if not pa.types.is_floating((column := from_values(source, origin.name)).type):
            return Origin([pa.table([column], ["rows"])], "frame", origin.name)
    elif origin.form == "pandas" and hasattr(source, "iloc"):
        is_named_hashes = source.dtype.kind in "iu" and source.index.inferred_type == "string"
        is_rows = source.dtype.kind == "O" and not any(
            isinstance(v, float | np.floating) for v in source.head(1)
        )
        if is_rows or (is_named_hashes and source.dtype.itemsize == 8):
            return origin._replace(form="frame")
    return origin


def _roles(
    origin: Origin,
    kind: str | None,
    rows: Any,
    id_column: Any,
    n_bits: int | None = None,
    attributes: Collection[str] = (),
) -> Roles:
    from hashindex.sources.tables.roles import assign_roles

    named = [str(each) for each in (rows, _named(id_column), *attributes) if each is not None]
    table = open_table(origin, Purpose(named))
    return assign_roles(table, kind, rows, id_column, n_bits, attributes)


def _array(origin: Origin, array: str | None, id_column: Any, allow_missing: bool) -> Matrix:
    refuse_unused("to an array", id_column=_named(id_column))
    return open_matrix(origin, array, allow_missing)


def _named(id_column: Any) -> Any:
    return None if id_column in NO_IDS else id_column


def _located(
    source: MatrixSource, origin: Origin, roles: Roles | None, options: dict[str, Any]
) -> Source:
    """Rows that were parsed on opening are found again by parsing their files again."""
    if isinstance(origin.parts[0], File) and source.matrix.location() is None:
        if roles:
            options["array"] = [roles.table.titles[i] or i + 1 for i in roles.row_positions]
            options["id_column"] = 0 if roles.id_position is None else roles.id_position + 1
        source.parsed_from = common_location(origin.parts) | options, reopen
    return source


def is_hex(argument: str) -> bool:
    """Whether a string is a code rather than a path. A file of that name wins."""
    return bool(_HEX.fullmatch(argument)) and not os.path.exists(argument)  # noqa: PTH110


def natural_kind(
    source: str,
    *,
    array: str | None = None,
    id_column: str | None = None,
    attributes: Collection[str] = (),
    storage_options: Mapping[str, Any] | None = None,
) -> str | None:
    """What a file holds by its format and type: "vectors", "codes", or None if it may be either."""
    if is_hex(source) or (origin := origin_of(source, storage_options)).form == "json":
        return "codes"
    if origin.form in ("vecs", "bin"):
        return "vectors"
    if origin.form in TABLES:
        if origin.form == "text" and origin.parts[0].require_unchanged() == PIPE:
            return "codes"
        from hashindex.sources.tables.rows import natural_kind_of

        return natural_kind_of(_roles(origin, None, array, id_column, None, attributes))
    matrix = open_matrix(origin, array, allow_missing_chunks=True)
    kind, size = matrix.dtype.kind, matrix.dtype.itemsize
    if kind in _STRING_KINDS or (kind in "iu" and size == 8 and matrix.shape[1:] in ((), (1,))):
        return "codes"
    unsigned_words = kind == "u" and size == 8
    return (
        None
        if (size == 1 or unsigned_words) and "scale_factor" not in matrix.attributes
        else "vectors"
    )


def _plain_values(source: Any, n_bits: int | None, layout: str | None) -> tuple[Any, str | None]:
    """Python's bytes and integers as arrays, which NumPy would truncate or round."""
    is_one = isinstance(source, bytes | bytearray | int | np.integer)
    if (
        is_one
        or type(source).__name__ == "ImageHash"
        or (isinstance(source, str) and is_hex(source))
    ):
        source = [source]
    if isinstance(source, Iterator | ValuesView) and not hasattr(source, "readable"):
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
    if isinstance(source[0], str) and not re.search(r"[./*]", source[0]):  # or else paths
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
