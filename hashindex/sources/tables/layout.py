"""Finds the separator and the header of delimited text, from its first rows."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from functools import cache
from itertools import islice
from typing import NamedTuple

from hashindex.sources.tables.clues import (
    ID_NAMES,
    digits_of,
    id_columns,
    is_hashlike,
    names_hashes,
    plain,
)

BLANKS = " "  # as a separator: any run of spaces and tabs
COMMENT = r"[ \t]*#(?!N/A|[A-Z/0]{3,5}[!?])"  # but not a spreadsheet's error value

_SAMPLE_ROWS, _MAX_HEADING_ROWS, _JUDGED_FIELDS = 100, 10, 24
_LINE = re.compile(r"([^\r\n]*)(?:\r\n?|\n)")
_GUARD = re.compile(r"^'(?='*[-=+@])")  # keeps a spreadsheet from running a formula
_VALUE = re.compile(r"[-+]?[.,]?\d[\d.,]*(e[-+]?\d+)?|\[.*\]", re.IGNORECASE | re.DOTALL)
_FILE_NAME = re.compile(r".+\.[a-zA-Z]\w{1,3}")
_NULLS = ("", "na", "nan", "none", "null", "error", "nil")


class Row(NamedTuple):
    line: int  # counted from 0 in the text
    end: int  # the offset past its line break
    fields: list[str]
    is_comment: bool


class Layout(NamedTuple):
    separator: str | None  # None where each line is one value
    titles: list[str]  # blank where there is no header
    heading: int  # the length of the text before the first row
    has_keys: bool = False  # whether each field is written as title=value


class Purpose(NamedTuple):
    """What is known of a text before it is read."""

    titles: Collection[str] = ()  # that are looked for
    has_rows: bool = True  # whether it holds hashes or vectors, rather than ids or attributes
    is_table: bool = True  # or else each line is a value, unless a header shows a table of ids


def find_layout(text: str, purpose: Purpose) -> Layout:
    """A row that could be data is never passed over: a bad one is left to be refused by line."""
    wanted = {plain(title) for title in purpose.titles if not title.isdecimal()}

    def n_titles(fields: list[str]) -> int:
        if any(map(_is_data, fields[:_JUDGED_FIELDS])):
            return 0
        return sum(
            plain(field) in wanted
            or bool(id_columns([field]))
            or (purpose.has_rows and names_hashes(field) and not re.search(r"[\s=]", field))
            for field in fields[:_JUDGED_FIELDS]
        )

    def evidence(separator: str) -> tuple[int, ...]:
        rows = [row.fields for row in samples[separator]]
        width, alike = Counter(map(len, rows)).most_common(1)[0] if rows else (1, 0)
        alike *= width > 1 and 2 * alike > len(rows)
        titled = any(len(row) == width > 1 and n_titles(row) for row in rows[:_MAX_HEADING_ROWS])
        hashes = sum(any(map(is_hashlike, row[:_JUDGED_FIELDS])) for row in rows)
        bares_hashes = purpose.has_rows and 2 * hashes > len(rows)
        if separator == BLANKS:  # which also lie within names and sentences
            return 0, bares_hashes, 0, bool(alike) and (titled or purpose.has_rows)
        return titled, bares_hashes, alike, 0

    samples = {mark: _sample(text, mark) for mark in "\t;|," + BLANKS if mark in text}
    samples = {"": _sample(text, "\0")} | samples  # one column, unless a separator does better
    best = max(samples, key=evidence)
    separator, rows = best or ",", samples[best]
    if not rows:
        return Layout(separator, [""], 0)
    width = max(Counter(len(row.fields) for row in rows).items(), key=lambda n: n[::-1])[0]
    first = rows[0].fields
    has_ids = len(first) > 1 and all(map(str.isidentifier, first)) and separator != BLANKS
    if not purpose.has_rows:
        if not (purpose.is_table or (has_ids and "ids" in wanted and n_titles(first))):
            return _list_layout(_sample(text, None), wanted, is_table=False)
        if not best:
            return _list_layout(_sample(text, None), wanted, is_table=True)
    # The heading is the rows before the first that looks like data.
    top = rows[:_MAX_HEADING_ROWS]
    n_top = next((i for i in range(len(top)) if _holds_data(rows, i)), len(top))
    full = [i for i in range(n_top) if len(top[i].fields) > 1 or width == 1]
    header = max(full, key=lambda i: n_titles(top[i].fields), default=None)
    if header is not None and not n_titles(top[header].fields):
        header = full[-1] if n_top < len(top) and (len(full) == 1 or width == 1) else None
    elif header is not None:
        ties = [i for i in full if n_titles(top[i].fields) == n_titles(top[header].fields)]
        header = next((i for i in ties if i + 1 not in ties or not purpose.has_rows), header)
    if header is not None and (purpose.has_rows or not _is_filled(top[:header], width)):
        return Layout(separator, top[header].fields, top[header].end)
    n_lone = next((i for i, row in enumerate(top[:n_top]) if len(row.fields) > 1), n_top)
    n_lone *= width > 1 and n_lone < len(rows)
    heading, first = rows[n_lone - 1].end if n_lone else 0, rows[n_lone].fields
    if len(first) > 1 and all(re.match(r"[a-z_]+=", field) for field in first):
        return Layout(separator, [field.partition("=")[0] for field in first], heading, True)
    if separator == BLANKS and digits_of(first[0]) and (is_hashlike(first[0]) or width < 3):
        width = 2  # a hash and a name, as md5sum prints them
    return Layout(separator, [""] * width, heading)


def _list_layout(rows: list[Row], wanted: set[str], is_table: bool) -> Layout:
    """One value on each line. Any word could be one, so few are taken for a header."""
    headers = {*wanted, *ID_NAMES} if is_table else {"id", *wanted} - {"class", "category"}
    values = [row.fields[0] for row in rows]
    for number, row in enumerate(rows[: 5 if is_table else 1]):
        is_marked = all(above.startswith(("# ", "sep=")) for above in values[:number])
        is_apart = is_marked or row.line > rows[number - 1].line + 1 or not values[number - 1]
        if is_apart and re.sub(r"[_ ]", "", values[number]).casefold() in headers:
            return Layout(None, row.fields, row.end)
    numbers = [bool(_VALUE.fullmatch(value)) for value in values]
    if is_table and len(values) > 1 and not numbers[0] and all(numbers[1:]):
        return Layout(None, rows[0].fields, rows[0].end)
    return Layout(None, [""], 0)


def _is_filled(rows: list[Row], width: int) -> bool:
    return any(len(row.fields) == width and all(row.fields) for row in rows)


def _is_data(field: str) -> bool:
    """A hash, or what is left of a damaged one."""
    return is_hashlike(field) or bool(re.search("[0-9a-fA-F]{12}", field))


def _holds_data(rows: list[Row], number: int) -> bool:
    """Whether a row has values like those below it, or stands in for a hash that failed."""
    fields, below = rows[number].fields, [row.fields for row in rows[number + 1 :]]
    counted = fields[fields.index("0") :] if "0" in fields[:2] else []
    if number == 0 and len(counted) > 1 and counted == list(map(str, range(len(counted)))):
        return not any(re.search("[.,]", row[-1]) for row in below)  # pandas numbers its columns
    last = below[-1] if below and len(below[-1]) == len(fields) else [""] * len(fields)
    for field, model in zip(fields[:_JUDGED_FIELDS], last, strict=False):
        if _is_data(field) or (len(fields) > 1 and _FILE_NAME.fullmatch(field)):
            return True
        if _VALUE.fullmatch(field) and (len(fields) == 1 or not below or _VALUE.fullmatch(model)):
            return True
        is_word = field.isalpha() and len(fields) > 1 and _VALUE.fullmatch(model)  # as a title
        if digits_of(field) and (not below or digits_of(model)) and not is_word:
            return True
        if is_hashlike(model):
            is_hex = (
                2 * len(re.findall("[0-9a-fA-F]", field)) >= len(field) and field.count(" ") < 2
            )
            if digits_of(field) or (is_hex and re.search(r"\d", field) and not names_hashes(field)):
                return True
            if plain(field) in _NULLS and any(map(_is_data, below[0])):
                return True
    return False


def _sample(text: str, separator: str | None) -> list[Row]:
    rows = (row for row in split_rows(text, separator) if not row.is_comment)
    return list(islice(rows, _SAMPLE_ROWS))


def split_rows(text: str, separator: str | None, width: int = 0) -> Iterator[Row]:
    """The rows that are not blank, in text that ends with a line break.

    This is slow, and serves the first rows and those too irregular for pyarrow. Between blanks, the
    field at `width` is the rest of its line, since a file's name may hold spaces.
    """
    at = line = 0
    while found := _LINE.match(text, at):
        start, at, content = at, found.end(), found[1]
        is_comment = bool(separator and "#" in content and re.match(COMMENT, content))
        if is_quoted := '"' in content and not is_comment:
            fields, at = _quoted_fields(text, start, separator, width)
        elif separator == BLANKS:
            fields = content.strip().split(None, width - 1)
        else:
            parts = content.split(separator) if separator else [content]
            fields = [part.strip(" \t") for part in parts]
        if any(fields) or (is_quoted and len(fields) == 1):
            yield Row(line, at, fields, is_comment)
        line += len(_LINE.findall(text, start, at)) if is_quoted else 1


def _quoted_fields(text: str, at: int, separator: str | None, width: int) -> tuple[list[str], int]:
    fields: list[str] = []
    while True:
        is_last = separator == BLANKS and len(fields) + 1 == width
        found = _field_pattern(None if is_last else separator).match(text, at)
        assert found
        quoted, unquoted, line_break = found.groups()
        fields.append(
            unquoted.rstrip(" \t") if quoted is None else _GUARD.sub("", quoted.replace('""', '"'))
        )
        at = found.end()
        if line_break:
            return fields, at


@cache
def _field_pattern(separator: str | None) -> re.Pattern[str]:
    marks = {None: "", BLANKS: r" \t"}.get(separator, re.escape(separator or ""))
    blank = " " if separator == "\t" else r"[ \t]"
    return re.compile(
        rf'{blank}*+(?:"((?:[^"]++|"")*+)"(?={blank}*[{marks}\r\n])|([^{marks}\r\n]*+))'
        rf"(?:{blank}*(\r\n?|\n)|{blank}*[{marks}\n])"
    )
