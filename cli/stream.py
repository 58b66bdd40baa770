"""Queries on standard input, one a line, answered as they arrive.

Lines that arrive together are searched together. If they fail, they are halved until the lines at
fault stand alone, so that a bad line costs the others nothing but time.
"""

import codecs
import json
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from typing import IO, Any

import numpy as np

import hashindex as hi
from hashindex.limits import MAX_LINE_BYTES
from hashindex.sources.source import Source
from hashindex.sources.tables.clues import ID_NAMES, digits_of, names_hashes, plain
from hashindex.sources.tables.hash_lines import HashLines

from .answers import Answer, BadLine, query_ids
from .inputs import Reading

_NAME = "standard input"
_READ_BYTES = 2**18
_REFRESH_SECONDS = 0.1  # reading the manifest for every line would slow a busy stream
_MAX_TITLE_LINES = 10
_ARRAY_START = re.compile(rb"^[ \t]*\[", re.MULTILINE)


class QueryStream:
    """`find` searches the index with a source. With `with_ids`, every query needs an id."""

    def __init__(
        self,
        index: hi.Index,
        find: Callable[[Source], Iterator[hi.Hits]],
        reading: Reading,
        with_ids: bool,
    ) -> None:
        self._index, self._find, self._reading, self._with_ids = index, find, reading, with_ids
        self._header = b""
        self._form: HashLines | None = None  # how hashes are written, once a good line has shown it
        self._refreshed = time.monotonic()

    def answers(self, stream: IO[bytes]) -> Iterator[Answer | BadLine]:
        self._check_options()
        for first, lines in arriving_lines(stream):
            self._refresh()
            n_heading = 0 if self._form or self._header else self._take_heading(lines)
            yield from self._answer(first + n_heading, lines[n_heading:])

    def _check_options(self) -> None:
        """Options that no query could meet end the command, and are blamed on no line."""
        index = self._index
        if self._dimensions:
            no_queries = hi.open_vectors(np.empty((0, self._dimensions), np.float32))
        else:
            no_queries = hi.open_codes([], n_bits=index.n_bits)
        next(self._find(no_queries), None)

    @property
    def _dimensions(self) -> int:
        """Of the vectors that a line may hold; 0 if it must hold a hash."""
        hasher = self._index.hasher
        return 0 if hasher is None or self._reading.declares_codes else hasher.n_features_in_

    def _refresh(self) -> None:
        if (now := time.monotonic()) - self._refreshed >= _REFRESH_SECONDS:
            self._refreshed, n_bits = now, self._index.n_bits
            self._index.refresh()
            if self._index.n_bits != n_bits:  # it was built again
                self._form = None

    def _take_heading(self, lines: list[bytes]) -> int:
        """Keep the header, if there is one. Returns the number of lines up to and with it."""
        least_digits = min(8, -(-self._index.n_bits // 4))
        for number, line in enumerate(lines[:_MAX_TITLE_LINES], 1):
            text = line.decode(errors="replace").strip()
            if text.startswith("#"):
                continue
            has_hash = any(len(digits_of(word)) >= least_digits for word in re.split(r"\W", text))
            if has_hash or text.startswith(("[", "{")):
                break
            if self._is_header(text):
                self._header = line + b"\n"
                return number
        return 0

    def _is_header(self, text: str) -> bool:
        """Stricter than for a file: a caller would wait for ever for a line that is passed over."""
        named = {*ID_NAMES, *map(plain, map(str, (self._reading.column, self._reading.id_column)))}

        def is_title(field: str) -> bool:
            return names_hashes(field) or plain(field) in named - {"none"}

        if len(fields := re.split(r"[,\t;|]", text)) > 1:
            return any(is_title(field) for field in fields if "." not in field)
        words = text.replace('"', "").split()
        return bool(words) and all(word.isidentifier() and is_title(word) for word in words)

    def _answer(self, first: int, lines: list[bytes]) -> Iterator[Answer | BadLine]:
        try:
            answer = self._search(first, lines)
        except hi.InputError as error:
            if len(lines) == 1:
                yield BadLine(first, " ".join(str(error).splitlines()))
                return
        else:
            if answer:
                yield answer
            return
        half = len(lines) // 2
        yield from self._answer(first, lines[:half])
        yield from self._answer(first + half, lines[half:])

    def _search(self, first: int, lines: list[bytes]) -> Answer | None:
        """None for blank lines and comments. Only the error for one line is meant to be shown."""
        text, form = b"\n".join([*lines, b""]), self._form
        if len(text) > MAX_LINE_BYTES and max(map(len, lines)) > MAX_LINE_BYTES:
            with _blaming(first):
                raise hi.LimitError(f"it is longer than the limit of {MAX_LINE_BYTES:,} bytes")
        if not text.strip():
            return None
        if self._dimensions and b"[" in text and _ARRAY_START.search(text):
            with _blaming(first):
                source = _vectors_in(lines, self._dimensions)
        else:
            form = form or self._learn_form(first, text)
            source = form.parse_lines(text, first)
            if len(lines) > 1 and b'"' in text and source.n_rows != sum(map(bool, lines)):
                raise hi.InputError("an open quote may have joined several lines")
        if not source.n_rows:
            return None
        with _blaming(first):
            ids = query_ids(source) if self._with_ids else None
            hits = self._find(source)
            started = list(islice(hits, 1))  # the queries are encoded, and so checked, only now
        self._form = form
        return Answer(source.n_rows, ids, chain(started, hits))

    def _learn_form(self, first: int, text: bytes) -> HashLines:
        options = self._reading.code_options(self._index.n_bits, strict=True)
        with _blaming(first):
            return HashLines(self._header + text, _NAME, **options)


def arriving_lines(stream: IO[bytes]) -> Iterator[tuple[int, list[bytes]]]:
    """The whole lines that have arrived, with the number of the first.

    A line that is past the limit is cut short, though not to within the limit.
    """
    read = getattr(stream, "read1", stream.read)  # read1 does not wait for a full block
    number, unfinished, after_cr, ended = 1, b"", False, False
    while not ended:
        fresh = read(_READ_BYTES)
        ended = not fresh
        text = unfinished + (fresh.removeprefix(b"\n") if after_cr else fresh)
        lines, after_cr = text.splitlines(), fresh.endswith(b"\r")
        is_whole = ended or not text or text.endswith((b"\n", b"\r"))
        unfinished = b"" if is_whole else lines.pop()[: 2 * MAX_LINE_BYTES]
        if lines:
            if number == 1:
                lines[0] = lines[0].removeprefix(codecs.BOM_UTF8)
            yield number, lines
            number += len(lines)


@contextmanager
def _blaming(line: int) -> Iterator[None]:
    try:
        yield
    except hi.InputError as error:
        raise hi.InputError(f"line {line:,} of {_NAME}: {error}") from None


def _vectors_in(lines: list[bytes], dimensions: int) -> Source:
    rows = [_numbers_in(line, dimensions) for line in lines if line.strip()]
    with np.errstate(over="ignore"):
        vectors = np.array(rows, np.float64)
        if not np.isfinite(vectors.astype(np.float32)).all():
            raise hi.InputError("it holds NaN, infinity or a number too large for float32")
    return hi.open_vectors(vectors)


def _numbers_in(line: bytes, dimensions: int) -> Any:
    try:
        values = json.loads(line, parse_int=float)
    except ValueError, RecursionError:
        values = None
    if not isinstance(values, list) or not set(map(type, values)) <= {float}:
        raise hi.InputError("it is no JSON array of numbers; write a vector as [0.1, -2, 3e-4]")
    if len(values) != dimensions:
        raise hi.InputError(
            f"it holds {len(values):,} numbers, and the index's vectors have {dimensions:,}"
        )
    return values
