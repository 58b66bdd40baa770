"""Codes written as text outside a table: in an array, a mapping or a JSON file."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np

from hashindex.errors import InputError
from hashindex.runtime.threads import spans
from hashindex.sources.codes import Codes
from hashindex.sources.formats.json_items import json_items
from hashindex.sources.io.files import File
from hashindex.sources.io.spool import Spool, StringSpool
from hashindex.sources.matrix import Matrix
from hashindex.sources.notation import CodeOptions, Notation
from hashindex.sources.tables.values import (
    ROWS_AT_ONCE,
    checked_strings,
    column_of,
    encoded,
    prints_as_itself,
)

_SAMPLE = 100

Part = tuple[Sequence[Any], Sequence[Any]]  # codes, and their names or row numbers


def array_codes(matrix: Matrix, options: CodeOptions) -> Codes:
    if matrix.shape[1:] not in ((), (1,)) or not matrix.shape:
        raise InputError(
            f"{matrix.name} is not codes; give numbers, or a list or one column of hex strings"
        )
    parts = (
        (matrix.read(*span).reshape(-1).tolist(), range(*span))
        for span in spans(matrix.shape[0], max(ROWS_AT_ONCE, matrix.chunk_rows))
    )
    return _parsed(parts, matrix.name, options)


def mapping_codes(mapping: Any, options: CodeOptions) -> Codes:
    codes = _parsed([(list(mapping.values()), list(mapping))], "the mapping", options)
    codes.ids = column_of(list(mapping), "the ids in the mapping")
    return codes


def json_codes(files: Sequence[File], name: str, options: CodeOptions) -> Codes:
    """imagededup's object from file names to hashes, or a list of hashes."""
    ids, ids_name = StringSpool(), f"the ids in {name}"

    def parts() -> Iterator[Part]:
        n_rows = 0
        for items in chain.from_iterable(map(json_items, files)):
            if isinstance(items, tuple):
                keys = [key for key, _ in items]
                ids.append(checked_strings(encoded(keys, ids_name), ids_name))
                yield [value for _, value in items], keys
            elif isinstance(items, list) and items and isinstance(items[0], tuple):
                raise InputError(f"{name} is a list of records; put one on each line, as .jsonl")
            else:
                values = items if isinstance(items, list) else [items]
                yield values, range(n_rows, n_rows := n_rows + len(values))

    codes, names = _parsed(parts(), name, options), ids.finish()
    if 0 < len(names) < codes.n_rows:
        raise InputError(f"only some files of {name} name their hashes; give files of one kind")
    codes.ids = names if len(names) else None
    return codes


def _parsed(parts: Iterable[Part], name: str, options: CodeOptions) -> Codes:
    notation, spool = None, Spool(np.uint8)
    for values, keys in parts:
        place = _place_among(keys, name)
        if not set(map(type, values)) <= {str}:
            values = [_as_text(value, place, row) for row, value in enumerate(values)]
        notation = notation or Notation(name, values[:_SAMPLE], options)
        spool.append(notation.parse(encoded(values, name), place))
    return (notation or Notation(name, [], options)).source(spool.finish())


def _place_among(keys: Sequence[Any], name: str) -> Callable[[int], str]:
    if isinstance(keys, range):
        return lambda row: f"row {keys[row]:,} of {name}"
    return lambda row: f"entry {keys[row]!r:.80} of {name}"


def _as_text(value: Any, place: Callable[[int], str], row: int) -> str:
    if isinstance(value, bytes):
        return value.decode("utf-8", "replace")
    if not prints_as_itself(type(value)):
        raise InputError(f"{place(row)} holds {value!r:.60}, which is not hex; mend or remove it")
    return str(value)
