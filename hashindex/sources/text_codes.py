"""Sources whose codes are written as text. They are parsed once, when they are opened."""

from collections.abc import Callable
from functools import partial
from typing import IO, Any

import numpy as np

from hashindex.errors import InputError
from hashindex.runtime.threads import spans
from hashindex.sources.codes import Codes
from hashindex.sources.detection import format_of, is_image_hash
from hashindex.sources.io.files import File
from hashindex.sources.io.spool import Spool, StringSpool
from hashindex.sources.matrix import Matrix, MemoryMatrix
from hashindex.sources.notation import Notation
from hashindex.sources.tables.hash_lists import HashList
from hashindex.sources.tables.json_items import json_items
from hashindex.sources.tables.roles import NO_IDS
from hashindex.sources.tables.values import ROWS_AT_ONCE, column_of
from hashindex.strings import Column, Strings
from hashindex.validation import refuse_unused

_SAMPLE = 100


def open_text(source: File | IO[bytes], **options: Any) -> Codes:
    if not isinstance(source, File):
        return HashList(source, str(getattr(source, "name", "the stream")), **options).whole()
    source.require_unchanged()
    with source.reading("text", (OSError, UnicodeError, RecursionError)), source.open() as stream:
        if format_of(source) == "json":
            codes = _open_json(stream, source.name, **options)
        else:
            codes = HashList(stream, source.name, **options).whole()
    source.require_unchanged()
    codes.origin = source.location() | options
    return codes


def _open_json(
    stream: IO[bytes], name: str, column: Any, id_column: str | int | None, **options: Any
) -> Codes:
    """imagededup's object from file names to hashes, or a list of hashes."""
    refuse_unused("to JSON", column=column)
    keys, values, is_object = StringSpool(), StringSpool(), False
    for part in json_items(stream, name):
        if is_object := isinstance(part, tuple):
            names, part = [key for key, _ in part], [value for _, value in part]
            keys.append(_as_strings(names, f"the ids in {name}"))
        items = np.fromiter(part if isinstance(part, list) else [part], object)
        if len(items) and isinstance(items[0], tuple) and not is_object:
            raise InputError(f"{name} is a list of records; put one on each line, in a .jsonl file")
        place = partial(_entry, names) if is_object else "an item".format
        values.append(_strings(MemoryMatrix(items, name), 0, len(items), place))
    matrix, ids = _StringMatrix(values.finish(), name), keys.finish()
    if not is_object:
        return open_strings(matrix, **options)
    if id_column not in NO_IDS:
        refuse_unused(f"to {name}", id_column=id_column)
        matrix.ids = ids
    return open_strings(matrix, place=lambda row: _entry(ids[row : row + 1].tolist(), 0), **options)


def _entry(keys: list[Any], row: int) -> str:
    return f"entry {keys[row]!r:.80}"


class _StringMatrix(MemoryMatrix):
    def __init__(self, values: Strings, name: str) -> None:
        super().__init__(values.offsets[1:], name)
        self._values = values

    def strings(self, start: int, stop: int) -> Strings:
        return self._values[start:stop]


def open_pairs(pairs: Any, name: str, id_column: str | int | None, **options: Any) -> Codes:
    """Pairs of an id and a written code."""
    keys = [key for key, _ in pairs]
    matrix = MemoryMatrix(np.fromiter((value for _, value in pairs), object, len(pairs)), name)
    if id_column not in NO_IDS:
        refuse_unused(f"to {name}", id_column=id_column)
        matrix.ids = column_of(keys, f"the ids in {name}")
    return open_strings(matrix, place=partial(_entry, keys), **options)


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
    return _as_strings(values, matrix.name)


def _as_strings(values: list[Any], name: str) -> Strings:
    strings: Column = column_of(values, name)
    return strings if isinstance(strings, Strings) else Strings.from_list([])
