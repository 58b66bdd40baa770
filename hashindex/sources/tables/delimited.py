"""Parses blocks of delimited text into columns of strings."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from hashindex.errors import InputError
from hashindex.sources.tables.arrow import from_column, in_one_piece, to_strings
from hashindex.sources.tables.layout import BLANKS, COMMENT, Purpose, find_layout, split_rows
from hashindex.sources.tables.table import HEAD_ROWS
from hashindex.strings import Strings

_CODEC = "utf-8", "surrogateescape"
_TEXT = pa.large_string()
_FEW_BYTES = 1_024  # are split sooner than pyarrow is set up
_SIDES = np.array([[0], [1]])  # of an offset: a field's first byte, and the last of the one before
_COMMENT = re.compile(rb"[\r\n]" + COMMENT.encode())
_REMARK = re.compile(rb"\n# [^\r\n]*")  # a comment that cannot be a row
_LONE_CR = re.compile(rb"\r(?!\n)")
_QUOTED = rb'(?<![^\r\n\t,;|])"(?:[^"]++|"")*+"'
_WHOLE_ROWS = re.compile(rb'(?:(?:[^"\r\n]++|%s|(?<=[^\r\n\t,;|])")*+[\r\n])*+' % _QUOTED)
_TOO_MANY = "has more fields than the first row; quote a value that holds the separator"
_COMMENT_OR_ROW = (
    "could be a comment or a row; quote its id if it is a row, or else put a space after the #"
)


@dataclass
class Block:
    """Lines of a text, which know where they stand in it."""

    text: bytes  # whole rows
    line: int  # the number of the first
    name: str
    parts: Sequence[tuple[int, Block]] = ()  # if small shards were joined: each one's first line

    @cached_property
    def n_lines(self) -> int:
        text = self.text
        return _count(text, b"\n") + (b"\r" in text and len(_LONE_CR.findall(text)))

    def after(self, heading: bytes) -> Block:
        line = self.line + len(heading.splitlines())
        return Block(self.text[len(heading) :], line, self.name)

    def place(self, line: int) -> str:
        for first, part in reversed(self.parts):
            if first <= line:
                return part.place(line - first)
        return f"line {self.line + line:,} of {self.name}"


class Parsed(NamedTuple):
    """A block's columns."""

    columns: Any
    n_rows: int
    place: Callable[[int], str]
    flaws: dict[int, InputError]  # why a column cannot be trusted, should it be wanted


class Delimited:
    """The form of a delimited text, as its first block shows it."""

    is_untyped = True

    def __init__(self, first: Block, purpose: Purpose) -> None:
        text = first.text.decode(*_CODEC)
        self._separator, self.titles, heading, self._has_keys = find_layout(text, purpose)
        self.heading = text[:heading].encode(*_CODEC)
        self.has_decimal_commas = self._separator not in (",", None)
        self.head = [each[:HEAD_ROWS] for each in self.parse(first.after(self.heading)).columns]

    def by_position(self, columns: list[Any]) -> dict[int, Any]:
        return dict(enumerate(columns))

    def parse(self, block: Block) -> Parsed:
        columns = None
        flaws: dict[int, InputError] = {}
        if len(block.text) > _FEW_BYTES:
            with suppress(pa.ArrowInvalid):
                columns = self._regular(block.text)
        if columns is None:
            columns, flaws = self._irregular(block)
        if self._has_keys:
            pairs = zip(columns, self.titles, strict=True)
            columns = [pc.replace_substring(c, f"{t}=", "", max_replacements=1) for c, t in pairs]

        def place(row: int) -> str:
            rows = (each for each in self._rows(block) if not each.is_comment)
            return block.place(next(islice(rows, row, None)).line)

        return Parsed(columns, len(columns[0]), place, flaws)

    def _regular(self, text: bytes) -> list[Any] | None:
        """As pyarrow reads the text; None if it has what pyarrow would read otherwise than we."""
        separator = self._separator
        if len(self.titles) == 1 and (lines := _even_lines(text)):
            return [from_column(lines)]
        has_quotes = b'"' in text
        if separator and b"#" in text:
            text = b"\n" + text
            if not has_quotes and separator != BLANKS:
                text = _REMARK.sub(b"\n", text)
            if _COMMENT.search(text):
                return None
        if has_quotes and (separator in (None, BLANKS) or not _is_well_quoted(text, separator)):
            return None
        names = list(map(str, range(1 if separator == BLANKS else len(self.titles))))
        delimiter = (separator or BLANKS).replace(BLANKS, "\x1f")
        table = pa.csv.read_csv(
            pa.py_buffer(text),
            pa.csv.ReadOptions(column_names=names, use_threads=False, block_size=2**23),
            pa.csv.ParseOptions(delimiter=delimiter, quote_char=has_quotes and '"'),
            pa.csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, _TEXT)),
        )
        columns = list(map(in_one_piece, table.columns))
        if b" " in text or (separator != "\t" and b"\t" in text):
            for position in [i for i, column in enumerate(columns) if _is_padded(column)]:
                if has_quotes:
                    return None
                columns[position] = pc.ascii_trim(columns[position], " \t")
        if separator == BLANKS:
            parts = pc.ascii_split_whitespace(columns[0], max_splits=len(self.titles) - 1)
            columns = [pc.list_element(parts, i) for i in range(len(self.titles))]
        is_blank = np.True_
        for offsets in (to_strings(column).offsets for column in columns):
            if not (is_blank := is_blank & (offsets[1:] == offsets[:-1])).any():
                return columns
        return None

    def _irregular(self, block: Block) -> tuple[list[Any], dict[int, InputError]]:
        width, rows = len(self.titles), []
        flaws: dict[int, InputError] = {}

        def note(positions: range, line: int, problem: str) -> None:
            for position in positions:
                flaws.setdefault(position, InputError(f"{block.place(line)} {problem}"))

        for line, _, fields, is_comment in self._rows(block):
            if is_comment:
                if len(fields) == width and fields[-1] and not fields[0].startswith("# "):
                    note(range(fields[0] != "#"), line, _COMMENT_OR_ROW)
                continue
            if len(fields) < width:
                note(range(len(fields), width), line, "has too few fields; complete or remove it")
            elif any(fields[width:]):
                note(range(width), line, _TOO_MANY)
            rows.append(fields + [""] * (width - len(fields)))
        columns = islice(zip(*rows, strict=False), width) if rows else [()] * width
        return [from_column(Strings.from_list(column)) for column in columns], flaws

    def _rows(self, block: Block) -> Any:
        return split_rows(block.text.decode(*_CODEC), self._separator, len(self.titles))


def whole_rows(text: bytes, has_quotes: bool) -> int:
    """The length of the rows that surely end within the text."""
    cut = text.rfind(b"\n") + 1 or text.rfind(b"\r", 0, -1) + 1
    if has_quotes and b'"' in text and _count(memoryview(text)[:cut], b'"') % 2:
        return _WHOLE_ROWS.match(text, 0, cut).end()  # type: ignore[union-attr]
    return cut


def _count(text: bytes | memoryview, byte: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord(byte)))


def _even_lines(text: bytes) -> Strings | None:
    """Lines of one length without punctuation, as most lists of hashes are, need no parsing."""
    content, stride = np.frombuffer(text, np.uint8), text.find(b"\n") + 1
    ending = b"\r\n" if text[stride - 2 : stride] == b"\r\n" else b"\n"
    if (width := stride - len(ending)) < 1 or len(text) % stride:
        return None
    lines = content.reshape(-1, stride)
    if any((lines[:, width + i] != byte).any() for i, byte in enumerate(ending)):
        return None
    values = lines[:, :width].view(f"V{width}").copy().view(np.uint8).reshape(-1)
    if values.min() < ord("0"):
        return None
    return Strings(np.arange(0, len(values) + 1, width), values)


def _is_well_quoted(text: bytes, separator: Any) -> bool:
    """Whether quotes enclose whole fields, of which none has a guard against formulas."""
    content, may_adjoin = np.frombuffer(text, np.uint8), np.zeros(256, bool)
    may_adjoin[list(f'"\r\n{separator}'.encode())] = True
    quotes = np.flatnonzero(content == ord('"'))
    if len(quotes) % 2 or (b"'" in text and b"\"'" in text):
        return False
    quotes[::2] -= 1
    quotes[1::2] += 1
    return bool(may_adjoin.take(content.take(quotes)).all())


def _is_padded(column: Any) -> bool:
    strings = to_strings(column)
    if not len(strings.text) or strings.text.min() > ord(" "):
        return False
    edges = strings.text.take(strings.offsets - _SIDES, mode="clip")
    return bool(((edges == ord(" ")) | (edges == ord("\t"))).any())
