"""Parses blocks of JSON lines into typed columns."""

import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from hashindex.errors import InputError
from hashindex.sources.tables.arrow import from_values, in_one_piece
from hashindex.sources.tables.delimited import Block, Parsed
from hashindex.sources.tables.table import HEAD_ROWS


class JsonLines:
    """The titles are the records' keys, in the order in which they first appear."""

    is_untyped = has_decimal_commas = False
    heading = b""

    def __init__(self, first: Block) -> None:
        head = _columns(first, HEAD_ROWS)
        self.titles, self.head = list(head), list(head.values())
        # Left to itself, pyarrow would read some strings as times, and round large integers.
        exact = (pa.large_string(), pa.uint64())
        self._schema = pa.schema(
            [(key, col.type) for key, col in head.items() if col.type in exact]
        )

    def by_position(self, columns: dict[str, Any]) -> dict[int, Any]:
        self.titles += [key for key in columns if key not in self.titles]
        return {self.titles.index(key): column for key, column in columns.items()}

    def parse(self, block: Block) -> Parsed:
        def place(row: int) -> str:
            return block.place(next(islice(_lines(block), row, None))[0])

        with suppress(pa.ArrowException):
            table = _read(block, self._schema)
            if "timestamp" in str(found := pa.struct(table.schema)):
                table = _read(block, pa.schema(_without_times(found)))
            columns = {key: in_one_piece(table[key]) for key in table.column_names}
            is_whole = len(table) == block.n_lines or len(table) == len([*_lines(block)])
            if is_whole and not any(map(_may_be_rounded, columns.values())):
                return Parsed(columns, len(table), place, {})
        # Python takes comments and mixed types, and says which line is at fault.
        return Parsed(_columns(block, None), len([*_lines(block)]), place, {})


def _read(block: Block, schema: Any) -> Any:
    whole = pa.json.ReadOptions(use_threads=False, block_size=2**23)
    return pa.json.read_json(pa.py_buffer(block.text), whole, pa.json.ParseOptions(schema))


def _without_times(kind: Any) -> Any:
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _without_times(field.type)) for field in kind])
    if pa.types.is_list(kind):
        return pa.list_(_without_times(kind.value_type))
    return pa.string() if pa.types.is_timestamp(kind) else kind


def _may_be_rounded(values: Any) -> bool:
    """Whether floats are so large that they could have been written as exact integers."""
    if pa.types.is_nested(values.type):
        parts = values.flatten() if pa.types.is_struct(values.type) else [values.values]
        return any(map(_may_be_rounded, parts))
    return values.type == pa.float64() and (pc.max(pc.abs(values)).as_py() or 0) >= 2**53


def _lines(block: Block) -> Iterator[tuple[int, bytes]]:
    return (each for each in enumerate(block.text.splitlines()) if each[1].lstrip()[:1] not in b"#")


def _columns(block: Block, limit: int | None) -> dict[str, Any]:
    records = []
    for number, line in islice(_lines(block), limit):
        try:
            records.append(json.loads(line))
        except ValueError, RecursionError:
            records.append(None)
        if not isinstance(records[-1], dict):
            raise InputError(f"{block.place(number)} is no JSON object; put one on each line")
    columns = {}
    for key in dict.fromkeys(key for record in records for key in record):
        values = [record.get(key) for record in records]
        if {int, str} <= set(map(type, values)) <= {int, str, type(None)}:
            values = [None if value is None else str(value) for value in values]
        columns[key] = from_values(values, f"{key!r} in {block.name}")
    return columns
