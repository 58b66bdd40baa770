"""Text files of hashes: one on each line, or a column of a table."""

import re
from collections.abc import Iterator
from typing import IO

import numpy as np

from hashindex.errors import InputError
from hashindex.sources.codes import Codes
from hashindex.sources.io.spool import Spool, StringSpool
from hashindex.sources.notation import Notation, digits_of
from hashindex.sources.tables.delimited import DELIMITERS, Block, Row, TextReader
from hashindex.sources.tables.roles import (
    NO_IDS,
    Table,
    column_list,
    column_number,
    id_column_in,
    names_hashes,
    plain,
)
from hashindex.sources.tables.text_columns import integers_or_strings

_CHECKSUM_NAME = re.compile(r"file|content|md5|sha|crc|digest")
_FILE_NAME = re.compile(r".+\.[a-zA-Z]\w{1,3}")
_NULLS = ("", "na", "nan", "none", "null", "error", "nil")
_MAX_HEADING_ROWS = 10


class HashList:
    """Learns a stream's form from its first lines, then parses the rest.

    A `live` stream is judged by the lines that have arrived, without waiting for more.
    """

    def __init__(
        self,
        stream: IO[bytes],
        name: str,
        *,
        live: bool = False,
        n_bits: int | None = None,
        layout: str | None = None,
        bit_order: str = "big",
        strict: bool = False,
        column: str | int | None = None,
        id_column: str | int | None = None,
    ) -> None:
        self._name = name
        self._reader = reader = TextReader(stream, name, live)
        while True:
            self._delimiter, rows = _split_best(reader)
            if reader.ended or len(rows) > _MAX_HEADING_ROWS or _holds_data(rows):
                break
            reader.read_more()
        if column is None and rows and _is_vector(" ".join(rows[-1][1])):
            raise InputError(
                f"{name} seems to hold vectors, and text is read only as hashes; save them as "
                ".npy, Zarr or Parquet"
            )
        self._column = _hash_column(rows, column, n_bits, name)
        heading, self._header = _heading(rows, self._column)
        data = [fields for _, fields in rows[heading:]]
        self._n_fields = len(self._header) or (len(data[0]) if data else 1)
        if self._delimiter == " " and self._column == 0 and not self._header:
            self._n_fields = min(2, self._n_fields)  # a hash and a name, as md5sum prints them
        self._id_column = self._choose_id_column(id_column, data)
        self._table = Table(self._header, self._id_column, id_column is None)
        sample = [_field(fields, self._column) for fields in data]
        self._notation = Notation(name, sample, n_bits, layout, bit_order, strict)
        if (
            not heading
            and len(sample) > 3
            and sample[0] == "0"
            and len(min(sample[1:], key=len)) > 7
        ):
            raise InputError(
                f"line {rows[0][0]:,} of {name} could be pandas' header or a code of zero; "
                "remove it, or write the code with all its digits"
            )
        reader.skip(rows[heading - 1][0] if heading else 0)

    def batches(self) -> Iterator[Codes]:
        """The codes that have arrived, a batch at a time."""
        for block in self._blocks():
            ids = None if self._id_column is None else block.strings(1)
            yield self._notation.source(self._parse(block), ids, self._table)

    def parse_lines(self, text: bytes, first_line: int) -> Codes:
        """Other whole lines, read in the form that the stream has shown."""
        self._reader.restart(text, first_line)
        batches = list(self.batches())  # at most one, and then any fault
        return batches[0] if batches else self._notation.source(np.empty(0, np.uint8), None, None)

    def whole(self) -> Codes:
        codes, ids = Spool(np.uint8), StringSpool()
        for block in self._blocks():
            codes.append(self._parse(block))
            if self._id_column is not None:
                ids.append(block.strings(1))
        named = self._id_column is not None
        column = integers_or_strings(ids.finish(), f"the ids in {self._name}") if named else None
        return self._notation.source(codes.finish(), column, self._table)

    def _blocks(self) -> Iterator[Block]:
        if self._id_column is None:
            return self._reader.blocks(self._delimiter, [self._column], 0)
        return self._reader.blocks(self._delimiter, [self._column, self._id_column], self._n_fields)

    def _parse(self, block: Block) -> np.ndarray:
        def place(row: int) -> str:
            return f"line {block.line_at(block.starts[0, row]):,}"

        if self._id_column is not None and (blank := block.is_blank(1)).any():
            raise InputError(f"{place(int(blank.argmax()))} of {self._name} has no id; give it one")
        return self._notation.parse(block.text, block.starts[0], block.stops[0], place)

    def _choose_id_column(self, wanted: str | int | None, data: list[list[str]]) -> int | None:
        if wanted in NO_IDS:
            return None
        if wanted is not None:
            return column_number(wanted, self._header, self._n_fields, self._name)
        titles = ["" if i == self._column else title for i, title in enumerate(self._header)]
        if (named := id_column_in(titles)) is not None:
            return named
        used = {i for fields in data for i, field in enumerate(fields[: self._n_fields]) if field}
        others = {i: [_field(fields, i) for fields in data] for i in used - {self._column}}
        texts = [i for i, values in others.items() if not all(map(_is_number, values))]
        if len(texts) == 1 and (len(others) == 1 or not self._header):
            found = texts[0]
        elif len(others) == 1 and not any(plain(_field(titles, i)) for i in others):
            (found,) = others
        else:  # numbers under a title that is no id's are a year, a quality or the like
            return None
        values = others[found]
        # Optional metadata names no row, and nor does a repeated value among other columns.
        may_repeat = len(others) == 1 and bool(texts)
        return found if all(values) and (may_repeat or len(set(values)) == len(values)) else None


def _is_number(field: str) -> bool:
    return bool(re.fullmatch(r"[-+.\d]+", field))


def _field(fields: list[str], column: int) -> str:
    return fields[column] if column < len(fields) else ""


def _holds_data(rows: list[Row]) -> bool:
    return any(digits_of(field) for _, fields in rows for field in fields)


def _is_vector(line: str) -> bool:
    values = re.split(r"[\s,;\[\]]+", line)
    fractions = sum(bool(re.fullmatch(r"[-+]?\d*\.\d+([eE][-+]?\d+)?", v)) for v in values)
    return fractions >= 4 and not any(map(_hashlike, values))


def _split_best(reader: TextReader) -> tuple[str, list[Row]]:
    """The delimiter that lays bare the most digits, and the first rows split by it."""
    rows = reader.sample(",")
    if all(len(fields) == 1 and digits_of(fields[0]) for _, fields in rows):
        return ",", rows

    def score(split: tuple[str, list[Row]]) -> tuple[int, int]:
        longest = sum(max(len(digits_of(field)) for field in fields) for _, fields in split[1])
        return longest, split[0] != " " and any(len(fields) > 1 for _, fields in split[1])

    return max(((mark, reader.sample(mark)) for mark in DELIMITERS + " "), key=score)


def _hash_column(rows: list[Row], wanted: str | int | None, n_bits: int | None, name: str) -> int:
    n_fields = max((len(fields) for _, fields in rows), default=1)
    top = [fields for _, fields in rows[:_MAX_HEADING_ROWS]]
    header = next((row for row in top if len(row) == n_fields and not any(map(_hashlike, row))), [])
    if wanted is not None:
        header = next((row for row in top if plain(str(wanted)) in map(plain, row)), header)
        return column_number(wanted, header, n_fields, name)
    found = [[digits_of(_field(fields, i)) for _, fields in rows] for i in range(n_fields)]
    most = max(sum(map(bool, values)) for values in found)
    columns = [i for i, values in enumerate(found) if 2 * sum(map(bool, values)) > most]
    titled = [i for i, title in enumerate(header) if names_hashes(title)]
    # A file's checksum is a hash too, but seldom the one to search by.
    titled = [i for i in titled if not _CHECKSUM_NAME.search(plain(header[i]))]
    if len(titled) == 1 and titled[0] in columns:
        return titled[0]
    columns = sorted({*columns, *titled}) or [0]
    tests = [
        lambda i: any(map(_hashlike, found[i])),
        lambda i: i in titled,
        lambda i: any(n_bits and len(value) == -(-n_bits // 4) for value in found[i]),
        lambda i: any(re.search("^0.|[a-fA-F]", value) for value in found[i]),
    ]
    for test in tests:
        columns = list(filter(test, columns)) or columns
    if n_fields > 1 and most and not any(test(i) for test in tests for i in columns):
        raise InputError(
            f"no column of {name} looks like hashes; choose one with column= (--column) from "
            f"{column_list(header, n_fields)}"
        )
    if len(columns) > 1:
        raise InputError(
            f"columns {' and '.join(str(i + 1) for i in columns)} of {name} could each be the "
            f"hash; choose with column= (--column) from {column_list(header, n_fields)}"
        )
    return columns[0]


def _hashlike(field: str) -> bool:
    digits = digits_of(field)
    return len(digits) >= (8 if not digits.isdecimal() else 15)


def _heading(rows: list[Row], column: int) -> tuple[int, list[str]]:
    """How many rows are titles and the header, and the header's names.

    A row that could be a damaged hash is never passed over: it is left to be refused by its line.
    """
    count = 0
    for _, fields in rows[:_MAX_HEADING_ROWS]:
        field = _field(fields, column)
        if names_hashes(field) and not re.search(r"[\s=]", field):
            below = rows[count + 1][1] if count + 1 < len(rows) else [""]
            is_title = len(below) > len(fields) == 1 or names_hashes(below[0])
            if not is_title or any(map(_hashlike, below)):
                return count + 1, fields
        elif digits_of(field) or _could_be_damaged(field):
            break
        elif any(len(digits_of(other)) >= 12 and _hashlike(other) for other in fields):
            break  # a separator within a name has pushed the hash along
        count += 1
    if count == 0 or count == len(rows) or count == _MAX_HEADING_ROWS:
        return 0, []
    last, width = rows[count - 1][1], len(rows[count][1])
    if len(last) == 1 < width:
        return count, []
    if any(len(row) == width > 1 and all(row) for _, row in rows[: count - 1]):
        return 0, []  # a header, and then a row without a hash
    lacks_hash = plain(_field(last, column)) in _NULLS or (
        width > 1 and any(map(_FILE_NAME.fullmatch, last))
    )
    return (0, []) if lacks_hash else (count, last)


def _could_be_damaged(field: str) -> bool:
    value = re.sub(r"(?i)^(hash=)?(0x)?", "", field)
    if re.search(r"[0-9a-fA-F]{12}", value):
        return True
    n_hex = len(re.findall(r"[0-9a-fA-F]", value))
    return 2 * n_hex >= len(value) and bool(re.search(r"\d", value)) and value.count(" ") < 2
