"""Sources whose codes are written as text. They are parsed once, when they are opened."""

import json
from collections.abc import Callable
from functools import partial
from typing import IO, Any

import numpy as np

from hashindex.errors import InputError
from hashindex.runtime.threads import spans
from hashindex.sources.codes import Codes
from hashindex.sources.detection import format_of, is_image_hash
from hashindex.sources.digits import Notation
from hashindex.sources.io.files import File
from hashindex.sources.io.spool import Spool
from hashindex.sources.matrix import Matrix, MemoryMatrix
from hashindex.sources.tables.hash_lists import HashList
from hashindex.sources.tables.roles import NO_IDS
from hashindex.sources.tables.values import ROWS_AT_ONCE, column_of
from hashindex.strings import Column, Strings
from hashindex.validation import refuse_unused

_SAMPLE = 100


def open_text(source: File | IO[bytes], **options: Any) -> Codes:
    if not isinstance(source, File):
        return HashList(source, str(getattr(source, "name", "the stream")), **options).whole()
    with source.reading("text", (OSError, UnicodeError, RecursionError)), source.open() as stream:
        if format_of(source) == "json":
            codes = _open_json(stream, source.name, **options)
        else:
            codes = HashList(stream, source.name, **options).whole()
    codes.origin = source.location() | options
    return codes


def _open_json(
    stream: IO[bytes], name: str, column: Any, id_column: str | int | None, **options: Any
) -> Codes:
    """imagededup's object from file names to hashes, or a list of hashes."""
    refuse_unused("to JSON", column=column)
    try:
        content = json.load(stream, object_pairs_hook=tuple)  # a dict would drop a repeated name
    except json.JSONDecodeError as error:
        raise InputError(f"line {error.lineno:,} of {name} is not JSON: {error.msg}") from None
    if isinstance(content, tuple):
        return open_pairs(content, name, id_column, **options)
    values = np.fromiter(content if isinstance(content, list) else [content], object)
    if len(values) and isinstance(values[0], tuple):
        raise InputError(f"{name} is a list of records; put one on each line, in a .jsonl file")
    return open_strings(MemoryMatrix(values, name), **options)


def open_pairs(pairs: Any, name: str, id_column: str | int | None, **options: Any) -> Codes:
    """Pairs of an id and a written code."""
    keys = [key for key, _ in pairs]
    matrix = MemoryMatrix(np.fromiter((value for _, value in pairs), object, len(pairs)), name)
    if id_column not in NO_IDS:
        refuse_unused(f"to {name}", id_column=id_column)
        matrix.ids = column_of(keys, f"the ids in {name}")
    return open_strings(matrix, place=lambda row: f"entry {keys[row]!r:.80}", **options)


def open_strings(
    matrix: Matrix,
    n_bits: int | None,
    layout: str | None,
    bit_order: str,
    strict: bool,
    place: Callable[[int], str] = "row {:,}".format,
) -> Codes:
    """An array with a written code in each element."""
    if matrix.shape[1:] not in ((), (1,)) or not matrix.shape:
        raise InputError(
            f"{matrix.name} is not codes; give numbers, or a list or one column of hex strings"
        )
    n_rows = matrix.shape[0]
    sample = _strings(matrix, 0, min(n_rows, _SAMPLE), place).tolist()
    notation = Notation(matrix.name, sample, n_bits, layout, bit_order, strict)
    parsed = Spool(np.uint8)
    for start, stop in spans(n_rows, max(ROWS_AT_ONCE, matrix.chunk_rows)):
        strings = _strings(matrix, start, stop, place)
        parsed.append(notation.parse_strings(strings, partial(_shifted, place, start)))
    codes = notation.source(parsed.finish(), matrix.ids, matrix.table)
    if origin := matrix.location():
        codes.origin = origin | {"n_bits": n_bits, "layout": layout, "bit_order": bit_order}
    return codes


def _shifted(place: Callable[[int], str], start: int, row: int) -> str:
    return place(start + row)


def _strings(matrix: Matrix, start: int, stop: int, place: Callable[[int], str]) -> Strings:
    if (direct := matrix.strings(start, stop)) is not None:
        return direct
    values = matrix.read(start, stop).reshape(-1).tolist()
    if not set(map(type, values)) <= {str}:
        for row, value in enumerate(values):
            if is_image_hash(value):
                values[row] = str(value)
            elif not isinstance(value, str | bytes):
                raise InputError(
                    f"{place(start + row)} of {matrix.name} holds {value!r:.60}, which is not hex; "
                    "mend or remove it"
                )
    strings: Column = column_of(values, matrix.name)
    return strings if isinstance(strings, Strings) else Strings.from_list([])
