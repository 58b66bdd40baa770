"""Ids and attributes from text: a list with one on each line, or a column of a table."""

import re
from typing import IO

import numpy as np

from hashindex.errors import InputError
from hashindex.kernels.text import parsing
from hashindex.runtime.threads import spans
from hashindex.sources.io.spool import Spool, StringSpool
from hashindex.sources.tables.delimited import DELIMITERS, Row, TextReader
from hashindex.sources.tables.roles import (
    ID_NAMES,
    column_list,
    column_number,
    id_column_in,
    plain,
    title_for,
)
from hashindex.sources.tables.values import ID_ROLES, ROWS_AT_ONCE, checked_strings
from hashindex.strings import Column, Strings

_NUMBER = re.compile(r"-?(?:(?:0|[1-9]\d{0,14})(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?", re.ASCII)
_LOCAL_NUMBER = re.compile(r"-?\d+,\d+|-?\d{1,3}(?:[,\s]\d{3})+(?:[.,]\d+)?|-?[\d.]+,\d+")
_GAP = re.compile(r"|n/?a|nan|null|none", re.IGNORECASE)
_MISSING = re.compile(rf"{_GAP.pattern}|-?inf|#[A-Z/0]+[!?]?", re.IGNORECASE)
_PLACEHOLDER = re.compile(r"\D*|#DIV/0!|\+[\d.]{1,6}")
_BOOLEANS = {"false": 0, "true": 1}
_MAX_TITLES = 5
_LABEL_NAMES = ("labels", "label", "class", "category", "target")
_HEADERS = (*ID_NAMES, "label", "labels")


def read_text_column(
    stream: IO[bytes], file: str, name: str, column: str | int | None, table: bool
) -> Strings:
    """One column of a `table`, or else whole lines. `name` says what the values are for."""
    reader = TextReader(stream, file)
    own_name = title_for(name)
    delimiter = _delimiter(reader)
    if not table and column is None:
        # Each line is a value, unless a header shows a table under another ending, or in a pipe.
        table = reader.has_records or (own_name in ID_ROLES and _has_id_title(reader, delimiter))
        delimiter = delimiter if table else None
    elif delimiter is None and _title_row(reader.sample(" "), str(column or own_name)) is not None:
        delimiter = " "
    rows = reader.sample(delimiter, comments=bool(delimiter))
    if not rows:
        return Strings.from_list([])
    n_fields = max(len(fields) for _, fields in rows)
    if n_fields == 1 and column in (None, 1, "1"):
        position, heading = 0, _list_heading(rows, own_name, table)
    else:
        position, heading = _table_heading(rows, n_fields, own_name, column, file)
        n_fields = len(rows[max(heading - 1, 0)][1])
    reader.skip(rows[heading - 1][0] if heading else 0)
    values = StringSpool()
    # Listed twice, the first column is checked as an id that may start with a #.
    for block in reader.blocks(delimiter, [position] * 2, n_fields, comments=bool(delimiter)):
        values.append(block.strings(0))
    return checked_strings(values.finish(), name)


def top_rows_in(stream: IO[bytes], file: str) -> list[list[str]]:
    """The rows among which a table's header is."""
    reader = TextReader(stream, file)
    return [fields for _, fields in reader.sample(_delimiter(reader))[:_MAX_TITLES]]


def integers_or_strings(strings: Strings, name: str) -> Column:
    """Integers where each value is written just as one prints, so that "007" stays a string."""
    integers = Spool(np.int64)
    for start, stop in spans(len(strings), ROWS_AT_ONCE):
        offsets, part = strings.offsets[start : stop + 1], np.empty(stop - start, np.int64)
        if parsing.parse_integers(strings.text, offsets[:-1], offsets[1:], False, part) >= 0:
            return checked_strings(strings, name)
        integers.append(part)
    return integers.finish()


def numbers_or_strings(strings: Strings, name: str) -> Column:
    """Numbers with a few flaws are refused: as strings they would compare wrongly, unnoticed."""
    column = integers_or_strings(strings, name)
    if not isinstance(column, Strings):
        return column
    sample = [value for value in column[:100].tolist() if not _MISSING.fullmatch(value)]
    if sample and all(value.lower() in _BOOLEANS for value in sample):
        flags = [_BOOLEANS.get(value.lower()) for value in column.tolist()]
        return column if None in flags else np.array(flags, np.int64)
    n_numbers = sum(bool(_NUMBER.fullmatch(v) or _LOCAL_NUMBER.fullmatch(v)) for v in sample)
    if 2 * n_numbers < len(sample):
        return column
    if (floats := _floats(column)) is not None:
        return floats
    values = column.tolist()
    others = [
        row for row, v in enumerate(values) if not (_NUMBER.fullmatch(v) or _GAP.fullmatch(v))
    ]
    flawed = [row for row in others if _LOCAL_NUMBER.fullmatch(values[row])]
    if any(map(_NUMBER.fullmatch, values)):
        # Codes such as A1 and 007 stand among numbers as text. Placeholders and signs do not.
        placeholders = all(_PLACEHOLDER.fullmatch(values[row]) for row in others)
        fractions = sum("." in value and bool(_NUMBER.fullmatch(value)) for value in sample)
        flawed = others if placeholders or 2 * fractions > len(sample) else flawed
    if not flawed:
        return column
    raise InputError(
        f"row {flawed[0]:,} of {name} holds {values[flawed[0]][:40]!r} among numbers; write each "
        "as in 1234.5, or keep all as text with ColumnFile's as_text (--attribute NAME:text)"
    )


def _floats(strings: Strings) -> np.ndarray | None:
    floats = Spool(np.float64)
    for start, stop in spans(len(strings), ROWS_AT_ONCE):
        offsets, part = strings.offsets[start : stop + 1], np.empty(stop - start)
        parsing.parse_decimals(strings.text, offsets, part)
        if len(others := np.flatnonzero(np.isnan(part)).tolist()):
            values = strings[start:stop].tolist()
            values = ["nan" if _GAP.fullmatch(values[row]) else values[row] for row in others]
            if not all(value == "nan" or _NUMBER.fullmatch(value) for value in values):
                return None
            part[others] = np.array(values, np.float64)
        floats.append(part)
    return floats.finish()


def _delimiter(reader: TextReader) -> str | None:
    """The one that splits the most rows alike."""

    def rows_alike(delimiter: str) -> int:
        counts = [len(fields) for _, fields in reader.sample(delimiter)]
        alike = max(counts.count(count) * (count > 1) for count in {1, *counts})
        return alike if 2 * alike > len(counts) else 0

    best = max("\t" + DELIMITERS, key=rows_alike)
    return best if rows_alike(best) else None


def _has_id_title(reader: TextReader, delimiter: str | None) -> bool:
    _, first = next(iter(reader.sample(delimiter)), (0, []))
    return (
        len(first) > 1
        and all(map(str.isidentifier, first))
        and bool({*map(plain, first)} & {*ID_NAMES, "left"})
    )


def _title_row(rows: list[Row], title: str) -> int | None:
    """The first row that has a title among others, and as many fields as the next."""
    for number, (_, fields) in enumerate(rows[:_MAX_TITLES]):
        below = rows[number + 1 :][:1]
        is_whole = len(fields) > 1 and all(len(row) == len(fields) for _, row in below)
        if is_whole and not title.isdecimal() and plain(title) in map(plain, fields):
            return number
    return None


def _list_heading(rows: list[Row], own_name: str, table: bool) -> int:
    first, *rest = [fields[0] for _, fields in rows]
    own_names = ("labels", "label") if own_name == "labels" else (own_name,)
    for number, (line, fields) in enumerate(rows[: _MAX_TITLES if table else 1]):
        if fields[0].casefold().replace("_", "") in (*(_HEADERS if table else ["id"]), *own_names):
            # What comes before a header is a title only if it is marked or set apart.
            marked = all(above[0].startswith(("# ", "sep=")) for _, above in rows[:number])
            if marked or line > rows[number - 1][0] + 1 > 1:
                return number + 1
    return int(
        table and bool(rest) and not _NUMBER.fullmatch(first) and all(map(_NUMBER.fullmatch, rest))
    )


def _table_heading(
    rows: list[Row], n_fields: int, own_name: str, column: str | int | None, file: str
) -> tuple[int, int]:
    """The position of the wanted column, and how many rows come before the data."""
    if (titles := _title_row(rows, str(column or own_name))) is None:
        titles = next((i for i, (_, fields) in enumerate(rows) if sum(map(bool, fields)) > 1), 0)
    header = rows[titles][1]
    names = list(map(plain, header))
    if column is not None:
        position = column_number(column, header, n_fields, file)
        below = [fields[position : position + 1] for _, fields in rows[titles + 1 :]]
        listed = [(0, fields or [""]) for fields in [header[position : position + 1], *below]]
        named = plain(str(column)) in names and not str(column).isdecimal()
        has_header = (
            named or id_column_in(header) is not None or _list_heading(listed, own_name, True)
        )
        return position, titles + bool(has_header)
    if own_name in names:
        return column_number(own_name, header, n_fields, file), titles + 1
    if own_name == "labels" and len(labels := set(names) & set(_LABEL_NAMES)) == 1:
        return names.index(labels.pop()), titles + 1
    if own_name in ID_ROLES and (found := id_column_in(header)) is not None:
        return found, titles + 1
    raise InputError(
        f"{file} has several columns; choose one as FILE:COLUMN, or as ColumnFile(path, column), "
        f"from {column_list(header, n_fields)}"
    )
