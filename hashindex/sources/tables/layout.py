"""Finds the separator and the header of delimited text, from its first rows."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from functools import cache, partial
from itertools import islice, takewhile, zip_longest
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
_SAMPLE_BYTES = 2**13  # of rows so long that a few say enough
_LINE = re.compile(r"([^\r\n]*)(?:\r\n?|\n)")
_GUARD = re.compile(r"^'(?='*[-=+@])")  # keeps a spreadsheet from running a formula
_VALUE = re.compile(r"(?is)[-+]?([.,]?\d[\d.,]*(e[-+]?\d+)?|nan|inf)|\[.*\]")
_FILE_NAME = re.compile(r".+\.[a-zA-Z]\w{1,3}")
_NULLS = ("", "na", "nan", "none", "null", "error", "nil")


class Row(NamedTuple):
    """A row of delimited text."""

    line: int  # counted from 0 in the text
    end: int  # the offset past its line break
    fields: list[str]
    is_comment: bool


class Layout(NamedTuple):
    """How a text is delimited and headed."""

    separator: str | None  # None where each line is one value
    titles: list[str]  # blank where there is no header
    heading: int  # the length of the text before the first row
    has_keys: bool = False  # whether each field is written as title=value


class Purpose(NamedTuple):
    """What is known of a text before it is read."""

    titles: Collection[str] = ()  # that are looked for
    has_rows: bool = True  # whether it holds hashes or vectors, rather than ids or attributes
    is_table: bool = True  # or else each line is a value, unless a header shows a table of ids


def find_layout(text: str, purpose: Purpose, has_title: bool = False) -> Layout:
    """A row that could be data is never passed over: a bad one is left to be refused by line."""
    wanted = {plain(title) for title in purpose.titles if not title.isdecimal()}
    n_titles = partial(_count_titles, wanted, purpose.has_rows)
    samples = {"": _sample(text, "\0")}  # one column, unless a separator does better
    samples |= {mark: _sample(text, mark) for mark in "\t;|," + BLANKS if mark in text}
    best = max(samples, key=lambda mark: _evidence(mark, samples[mark], n_titles, purpose))
    separator, rows = best or ",", samples[best]
    if not rows:
        return Layout(separator, [""], 0)
    first = rows[0].fields
    if purpose.has_rows and rows[1:] and not has_title and _is_title(first, rows[1].fields):
        rest = find_layout(text[rows[0].end :], purpose, True)
        return rest._replace(heading=rows[0].end + rest.heading)
    lists_ids = "ids" in wanted and all(map(str.isidentifier, first)) and n_titles(first)
    is_table = best and (purpose.is_table or (lists_ids and len(first) > 1 and best != BLANKS))
    if not (purpose.has_rows or is_table):
        return _list_layout(_sample(text, None), wanted, purpose.is_table)

    top = range(min(len(rows), _MAX_HEADING_ROWS))
    above = rows[: next((i for i in top if _holds_data(rows, i)), len(top))]
    width = _usual_width(rows[len(above) :] or rows)[0]
    fitting = [row for row in above if len(row.fields) == width]
    may_be_ragged = [row for row in above if row.fields[1:] and separator != BLANKS]
    titled = [row for row in fitting if n_titles(row.fields)]
    titled = titled or [row for row in may_be_ragged if n_titles(row.fields)]
    if titled:
        # Of equals the first, unless it is a title that a blank line sets apart.
        lines = {row.line for row in rows}
        header = max(titled, key=lambda row: (n_titles(row.fields), row.line + 1 in lines))
        earlier = (row for row in fitting if row.line < header.line)
        if purpose.has_rows or not any(all(row.fields) for row in earlier):
            return Layout(separator, header.fields, header.end)
    elif len(above) < len(top) and fitting and (width == 1 or fitting == above[-1:]):
        return Layout(separator, fitting[-1].fields, fitting[-1].end)  # words above values
    lone = list(takewhile(lambda row: len(row.fields) != width, above[: len(rows) - 1]))
    heading, first = lone[-1].end if lone else 0, rows[len(lone)].fields
    if len(first) > 1 and all(re.match(r"[a-z_]+=", field) for field in first):
        return Layout(separator, [field.partition("=")[0] for field in first], heading, True)
    if separator == BLANKS and _is_name(first):
        width = 2  # a hash and a name, as md5sum prints them
    return Layout(separator, [""] * width, heading)


def _is_title(fields: list[str], below: list[str]) -> bool:
    """Whether a row speaks of the hashes without heading their column, as "Hashes, May" does."""
    if not re.search(r"(?i)(^| )hashes(,| |$)", " ".join(fields)) or any(map(_is_data, fields)):
        return False
    over = [a for a, b in zip_longest(fields, below, fillvalue="") if is_hashlike(b)]
    return not any(map(names_hashes, over)) if over else any(map(names_hashes, below))


def _count_titles(wanted: set[str], has_rows: bool, fields: list[str]) -> int:
    """How many of a row's fields are titles that are known or looked for."""
    fields = fields[:_JUDGED_FIELDS] + fields[_JUDGED_FIELDS:][-_JUDGED_FIELDS:]
    return (not any(map(_is_data, fields))) * sum(
        plain(field) in wanted
        or bool(id_columns([field]))
        or (has_rows and names_hashes(field) and not re.search(r"[\s=]", field))
        for field in fields
    )


def _evidence(
    separator: str, rows: list[Row], n_titles: Callable[[list[str]], int], purpose: Purpose
) -> tuple[int, ...]:
    """For a separator: it bares a known title, or else hashes, or else it splits rows alike."""
    width, alike = _usual_width(rows)
    alike *= width > 1 and 2 * alike > len(rows)
    top = (row.fields for row in rows[:_MAX_HEADING_ROWS])
    is_titled = any(len(fields) == width > 1 and n_titles(fields) for fields in top)
    hashes = sum(any(map(is_hashlike, row.fields[:_JUDGED_FIELDS])) for row in rows)
    bares_hashes = purpose.has_rows and 3 * hashes >= len(rows) > 0
    if separator == BLANKS:  # which also lie within names and sentences
        return 0, bares_hashes, 0, bool(alike) and (is_titled or purpose.has_rows)
    return is_titled, bares_hashes, alike, 0


def _usual_width(rows: list[Row]) -> tuple[int, int]:
    """The commonest number of fields, or the larger of two, and how many rows have it."""
    counts = Counter(len(row.fields) for row in rows)
    return max(counts.items(), key=lambda item: item[::-1], default=(1, 0))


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


def _is_name(fields: list[str]) -> bool:
    """Whether the fields after the first are one name with spaces."""
    has_words = any(re.search(r"[^-+.\d]", field) for field in fields[1:])
    return has_words and is_hashlike(fields[0]) and not any(map(is_hashlike, fields[1:]))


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
    top = list(islice(rows, 2 * _MAX_HEADING_ROWS))
    return (
        top
        if top and top[-1].end > _SAMPLE_BYTES
        else [*top, *islice(rows, _SAMPLE_ROWS - len(top))]
    )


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
        if is_comment and separator == BLANKS and len(fields) == width > 2 and "." in fields[-1]:
            is_comment = not all(
                map(_VALUE.fullmatch, fields[1:])
            )  # a word such as #1, and its vector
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
