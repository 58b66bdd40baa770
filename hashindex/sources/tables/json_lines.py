"""Parses blocks of JSON lines into typed columns."""

import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.json

from hashindex.errors import InputError
from hashindex.sources.tables.arrow import from_values
from hashindex.sources.tables.delimited import Block, Parsed, count_of
from hashindex.sources.tables.table import HEAD_ROWS


class JsonLines:
    """The titles are the records' keys, in the order in which they first appear."""

    is_untyped = has_decimal_commas = False
    heading = b""

    def __init__(self, first: Block) -> None:
        head = _columns(first, HEAD_ROWS)
        self.titles, self.head = list(head), list(head.values())
        # Left to itself, pyarrow would read some strings as times, and round large integers.
        exact = (pa.large_string(), pa.int64(), pa.uint64())
        schema = pa.schema([(key, each.type) for key, each in head.items() if each.type in exact])
        self._options = {
            "read_options": pa.json.ReadOptions(use_threads=False, block_size=2**23),
            "parse_options": pa.json.ParseOptions(explicit_schema=schema),
        }

    def by_position(self, columns: dict[str, Any]) -> dict[int, Any]:
        self.titles += [key for key in columns if key not in self.titles]
        return {self.titles.index(key): column for key, column in columns.items()}

    def parse(self, block: Block) -> Parsed:
        def place(row: int) -> str:
            return block.place(next(islice(_lines(block), row, None))[0])

        with suppress(pa.ArrowException):
            table = pa.json.read_json(pa.py_buffer(block.text), **self._options)
            if len(table) == count_of(block.text, b"\n") or len(table) == len([*_lines(block)]):
                columns = {key: table[key].combine_chunks() for key in table.column_names}
                return Parsed(columns, len(table), place, {})
        # Python takes comments and mixed types, and says which line is at fault.
        return Parsed(_columns(block, None), len([*_lines(block)]), place, {})


def _lines(block: Block) -> Iterator[tuple[int, bytes]]:
    return (each for each in enumerate(block.text.splitlines()) if each[1].lstrip()[:1] not in b"#")


def _columns(block: Block, limit: int | None) -> dict[str, Any]:
    records = []
    for number, line in islice(_lines(block), limit):
        try:
            records.append(json.loads(line))
        except (ValueError, RecursionError):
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
