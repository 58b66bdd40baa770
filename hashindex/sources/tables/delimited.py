"""Reads chosen columns of delimited text from a stream, as the lines arrive."""

import codecs
import csv
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import IO

import numpy as np

from hashindex.errors import InputError, LimitError
from hashindex.kernels.text import parsing
from hashindex.limits import MAX_LINE_BYTES
from hashindex.sources.tables.records import START, Records
from hashindex.strings import Strings

DELIMITERS = ",\t;|"

_BLOCK_BYTES = 2**19
_SAMPLE_LINES = 100
_COMMENT = re.compile(r"\s*#(?!N/A|[A-Z/0]{3,5}[!?])")  # but not a spreadsheet's error value
_PROBLEMS = {
    parsing.TOO_FEW_FIELDS: "has too few fields; complete or remove it",
    parsing.TOO_MANY_FIELDS: "has more fields than the first row; quote a value that holds the "
    "separator",
    parsing.COMMENT_OR_ROW: "could be a comment or a row; quote its id if it is a row, or else put "
    "a space after the #",
}

Row = tuple[int, list[str]]  # the number of a row's last line, and its fields


@dataclass
class Block:
    """Some rows. Field `text[starts[c, r]:stops[c, r]]` is wanted column c of row r."""

    text: np.ndarray
    starts: np.ndarray
    stops: np.ndarray
    first_line: int
    added_lines: Sequence[int] = ()  # that the file itself does not have

    def line_at(self, offset: int) -> int:
        line = self.first_line + _count_lines(self.text[:offset])
        return line - bisect_right(self.added_lines, line)

    def is_blank(self, column: int) -> np.ndarray:
        """Where a field is empty, or only a pair of quotes."""
        starts, lengths = self.starts[column], self.stops[column] - self.starts[column]
        blank, pairs = lengths == 0, np.flatnonzero(lengths == 2)
        blank[pairs] = (self.text[starts[pairs, None] + [0, 1]] == ord('"')).all(axis=1)
        return blank

    def strings(self, column: int) -> Strings:
        starts, stops = self.starts[column], self.stops[column]
        text = np.empty(int((stops - starts).sum()), np.uint8)
        offsets = np.zeros(len(starts) + 1, np.int64)
        parsing.copy_fields(self.text, starts, stops, text, offsets[1:])
        return Strings(offsets, text[: offsets[-1]])


class TextReader:
    """Look at `sample` to learn the file's form, `skip` its heading, then take its `blocks`."""

    def __init__(self, stream: IO[bytes], name: str, live: bool = False) -> None:
        self.name, self.ended = name, False
        self._read = getattr(stream, "read1", stream.read)  # read1 does not wait for a full block
        self._lines, self._partial, self._first_line, self._after_cr = b"", b"", 1, False
        self._records: Records | None = None
        self.read_more()
        while not (live or self.ended) and len(self._lines) < _BLOCK_BYTES // 2:
            self.read_more()
        self._lines = self._lines.removeprefix(codecs.BOM_UTF8)
        if START.match(self._lines):
            self._records, self._first_line = Records(name), 0  # its header is on no line
            self._lines = self._records.as_csv(self._lines)
        if b"\0" in self._lines[:1024]:
            raise InputError(
                f"{name} is not UTF-8 text; save it as UTF-8, or give a binary file its usual "
                "ending, such as .npy"
            )

    @property
    def has_records(self) -> bool:
        return self._records is not None

    def read_more(self) -> None:
        """Wait for at least one more whole line, or the end."""
        while not self.ended:
            fresh = self._read(_BLOCK_BYTES)
            if not isinstance(fresh, bytes):
                raise InputError(f"{self.name} is open as text; open it in binary mode")
            self.ended = not fresh
            if self._after_cr and not self._lines:
                fresh = fresh.removeprefix(b"\n")  # the rest of a CRLF
            self._after_cr = fresh.endswith(b"\r")
            if self.ended and self._partial:
                fresh = b"\n"
            cut = fresh.rfind(b"\n") + 1
            cut = max(cut, fresh.rfind(b"\r", cut) + 1)
            if len(self._partial) + len(fresh) > MAX_LINE_BYTES:
                first_break = re.search(rb"[\r\n]|$", fresh)
                if first_break and len(self._partial) + first_break.start() > MAX_LINE_BYTES:
                    raise self._too_long(_count_lines(np.frombuffer(self._lines, np.uint8)))
            if cut:
                whole: list[bytes | memoryview] = [self._partial, memoryview(fresh)[:cut]]
                if self._records:
                    whole = [self._records.as_csv(b"".join(whole))]
                self._lines = b"".join([self._lines, *whole])
                self._partial = fresh[cut:]
                return
            self._partial += fresh

    def sample(self, delimiter: str | None, comments: bool = True) -> list[Row]:
        """The first rows that have arrived and are not blank."""
        lines, wanted = [], _SAMPLE_LINES
        for found in re.finditer(rb"[^\r\n]*(?:\r\n?|\n)", self._lines):
            line = found[0].decode("utf-8", "surrogateescape")
            blank = not line.strip() or (comments and _COMMENT.match(line))
            lines.append("\n" if blank else line.replace("\t", " ") if delimiter == " " else line)
            if not (wanted := wanted - (not blank)):
                break
        reader = csv.reader(lines, delimiter=delimiter or "\0", skipinitialspace=True)
        try:
            rows = [(reader.line_num, [field.strip() for field in row]) for row in reader]
        except csv.Error:
            raise InputError(
                f"line {reader.line_num:,} of {self.name} has a field of over "
                f"{csv.field_size_limit():,} characters; shorten it"
            ) from None
        return [(line, fields) for line, fields in rows if any(fields)]

    def skip(self, n_lines: int) -> None:
        if n_lines:
            self._lines = b"".join(self._lines.splitlines(keepends=True)[n_lines:])
            self._first_line += n_lines

    def restart(self, lines: bytes, first_line: int) -> None:
        """Go on with these whole lines in place of the rest of the stream."""
        if self._records:
            self._records.restart(first_line)
            lines = self._records.as_csv(lines)
        self._lines, self._first_line, self.ended = lines, first_line, True

    def blocks(
        self, delimiter: str | None, columns: Sequence[int], n_fields: int, comments: bool = True
    ) -> Iterator[Block]:
        while True:
            if list(columns) == [0] and (block := self._even_lines(delimiter)):
                yield block
                self._first_line += block.starts.shape[1]
                self._lines = b""
            else:
                yield from self._split(delimiter, columns, n_fields, comments)
            if self.ended:
                return
            self.read_more()

    def _even_lines(self, delimiter: str | None) -> Block | None:
        """Lines of one length without punctuation, as most lists are, need no splitting."""
        text, stride = np.frombuffer(self._lines, np.uint8), self._lines.find(b"\n") + 1
        if stride < 3 or len(text) % stride or (delimiter or ",").encode() in self._lines:
            return None
        ending = b"\r\n" if text[stride - 2] == ord("\r") else b"\n"
        if np.count_nonzero(text < ord("0")) != len(text) // stride * len(ending):
            return None
        width = stride - len(ending)
        if any((text[width + i :: stride] != byte).any() for i, byte in enumerate(ending)):
            return None
        starts = np.arange(0, len(text), stride)[None]
        return Block(text, starts, starts + width, self._first_line)

    def _split(
        self, delimiter: str | None, columns: Sequence[int], n_fields: int, comments: bool
    ) -> Iterator[Block]:
        separator = ord(delimiter) if delimiter else parsing.WHOLE_LINE
        text, wanted = np.frombuffer(self._lines, np.uint8), np.array(columns, np.int64)
        n_lines = _count_lines(text) if b"\r" in self._lines else _count(text, b"\n")
        starts, stops = np.empty((2, len(columns), n_lines + 1), np.int64)
        n_rows, taken, problem = parsing.split_fields(
            text, self.ended, separator, n_fields, comments, wanted, starts, stops
        )
        added = self._records.added_lines if self._records else ()
        block = Block(text, starts[:, :n_rows], stops[:, :n_rows], self._first_line, added)
        if n_rows:
            yield block
        if problem:
            raise InputError(f"line {block.line_at(taken):,} of {self.name} {_PROBLEMS[problem]}")
        self._first_line += n_lines - _count_lines(text[taken:])
        self._lines = self._lines[taken:]
        if len(self._lines) > MAX_LINE_BYTES:  # a quote that never closes
            raise self._too_long(0)

    def _too_long(self, lines_ahead: int) -> LimitError:
        return LimitError(
            f"line {self._first_line + lines_ahead:,} of {self.name} is longer than the limit of "
            f"{MAX_LINE_BYTES:,} bytes; give one row on each line, and close every quote"
        )


def _count(text: np.ndarray, byte: bytes) -> int:
    return int(np.count_nonzero(text == ord(byte)))


def _count_lines(text: np.ndarray) -> int:
    both = np.count_nonzero((text[:-1] == ord("\r")) & (text[1:] == ord("\n")))
    return _count(text, b"\n") + _count(text, b"\r") - int(both)
