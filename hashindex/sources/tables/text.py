"""Tables in text, parsed by pyarrow a block of lines at a time, and only once."""

import codecs
import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate, chain, groupby, zip_longest
from operator import itemgetter
from typing import IO, Any

import pyarrow as pa

from hashindex.errors import InputError, LimitError
from hashindex.limits import MAX_TABLE_LINE_BYTES
from hashindex.sources.io.files import File
from hashindex.sources.io.spool import ArrowSpool
from hashindex.sources.tables.arrow import joined
from hashindex.sources.tables.delimited import Block, Delimited, whole_rows
from hashindex.sources.tables.json_lines import JsonLines
from hashindex.sources.tables.layout import Purpose
from hashindex.sources.tables.table import Batch, Table, in_parallel, require_same_titles

_BLOCK_BYTES = 2**19
_JSON_START = re.compile(rb'(\s*#.*\n)*[\s\[]*\{\s*"')

Input = File | IO[bytes]


class TextTable(Table):
    """One file or stream, or shards. A pass over some columns keeps the others for later."""

    is_text = True

    def __init__(self, inputs: Sequence[Input], name: str, purpose: Purpose) -> None:
        self.name, self._inputs, self._purpose = name, inputs, purpose
        self._started: list[Iterator[Block]] = []  # a stream cannot be opened again
        firsts = []
        for each in inputs:  # past shards that are empty, or may hold only a header
            firsts.append(first := next(blocks := _blocks(each, name)))
            self._started.append(chain([first], blocks if first.n_lines > 1 else [*blocks]))
            if first.n_lines > 1:
                break
        self._first = max(firsts, key=lambda block: (bool(block.text.strip()), block.n_lines))
        self._form = form = _form_of(self._first, purpose)
        self.titles, self.head = form.titles, form.head
        self.is_untyped, self.has_decimal_commas = form.is_untyped, form.has_decimal_commas
        self.index_positions = [0] if any(self.titles) and not self.titles[0] else []
        self._kept: list[tuple[int, dict[int, Any]]] | None = None
        self._passed: Sequence[int] = ()
        self._flaws: dict[int, InputError] = {}  # of the columns that were kept

    def batches(self, positions: Sequence[int]) -> Iterator[Batch]:
        spool, sizes = ArrowSpool(), []
        is_list = self.is_untyped and len(self.titles) == 1
        for parsed in in_parallel(self._tasks(), is_light=is_list):
            batch, others = self._split(parsed, positions)
            sizes.append(parsed.n_rows)
            spool.append(others if self._kept is None else {})
            yield batch
        if self._kept is None:
            self._kept, self._passed = [*zip(sizes, spool.finish(), strict=True)], positions

    def batch_of(self, block: Block, positions: Sequence[int]) -> Batch:
        """Other lines, read in this table's form."""
        self._flaws.clear()
        return self._split(self._form.parse(block), positions)[0]

    def load(self) -> None:
        if self._kept is None:
            for _ in self.batches([]):
                pass

    def columns(self, positions: Sequence[int]) -> list[Any]:
        self.load()
        for position in self._flaws.keys() & positions:
            raise self._flaws[position]
        if not set(positions).isdisjoint(self._passed):
            return super().columns(positions)
        kept = self._kept or ()
        return [joined([_column(part, i, n_rows) for n_rows, part in kept]) for i in positions]

    def _split(self, parsed: Any, positions: Sequence[int]) -> tuple[Batch, dict[int, Any]]:
        columns = self._form.by_position(parsed.columns)
        self._flaws = parsed.flaws | self._flaws
        for position in positions:
            # A lone column of hashes can do without the others, and is checked by its own values.
            if position in self._flaws and (len(positions) > 1 or not self._purpose.has_rows):
                raise self._flaws[position]
        wanted = [_column(columns, position, parsed.n_rows) for position in positions]
        others = {i: column for i, column in columns.items() if i not in positions}
        return Batch(wanted, parsed.place), others

    def _tasks(self) -> Iterator[Any]:
        """Small shards are parsed together, since each task has a fixed cost."""
        for form, pairs in groupby(self._formed_blocks(), itemgetter(0)):
            parts: list[Block] = []
            size = 0
            for _, block in pairs:
                if parts and size + len(block.text) > _BLOCK_BYTES:
                    yield partial(form.parse, _joined(parts))
                    parts, size = [], 0
                parts.append(block)
                size += len(block.text)
            yield partial(form.parse, _joined(parts))

    def _formed_blocks(self) -> Iterator[tuple[Any, Block]]:
        started, self._started = self._started, []
        for each, blocks in zip_longest(self._inputs, started):
            if blocks is None and not isinstance(each, File):
                raise InputError(f"{self.name} can be read only once; save it as a file")
            blocks = blocks or _blocks(each, self.name)
            first, form = next(blocks), self._form
            if not first.text.strip() and first != self._first:
                yield from ((form, block) for block in blocks)
                continue
            if not first.text.startswith(form.heading):
                form = _form_of(first, self._purpose)
                if type(form) is not type(self._form):
                    raise InputError(f"{first.name} and {self._first.name} differ in format")
                require_same_titles(first.name, form.titles, self.titles)
            yield from ((form, block) for block in chain([first.after(form.heading)], blocks))


def _column(columns: dict[int, Any], position: int, n_rows: int) -> Any:
    """A block of JSON lines may lack a key."""
    return columns[position] if position in columns else pa.nulls(n_rows)


def _joined(parts: list[Block]) -> Block:
    if len(parts) == 1:
        return parts[0]
    lines = accumulate((part.n_lines for part in parts), initial=0)
    return Block(b"".join(part.text for part in parts), 0, "", [*zip(lines, parts, strict=False)])


def _form_of(block: Block, purpose: Purpose) -> Delimited | JsonLines:
    if b"\0" in block.text[:1024]:
        raise InputError(
            f"{block.name} is not UTF-8 text; save it as UTF-8, or give a binary file its usual "
            "ending, such as .npy"
        )
    return JsonLines(block) if _JSON_START.match(block.text) else Delimited(block, purpose)


def _blocks(source: Input, name: str) -> Iterator[Block]:
    """Whole rows, of which there is at least one block."""
    if isinstance(source, File):
        source.require_unchanged()
        with source.reading("text", OSError), source.open() as stream:
            yield from _blocks(stream, source.name)
        source.require_unchanged()
        return
    if not isinstance(text := source.read(_BLOCK_BYTES), bytes):
        raise InputError(f"{name} is open as text; open it in binary mode")
    text, line = text.removeprefix(codecs.BOM_UTF8), 1
    has_quotes = not _JSON_START.match(text)
    while True:
        text += source.readline(_BLOCK_BYTES)  # most blocks then need no cutting
        more, cut = source.read(_BLOCK_BYTES), whole_rows(text, has_quotes)
        if len(text) - cut > MAX_TABLE_LINE_BYTES:
            line += len(text[:cut].splitlines())
            raise LimitError(
                f"line {line:,} of {name} is longer than the limit of {MAX_TABLE_LINE_BYTES:,} "
                "bytes; give one row on each line, and close every quote"
            )
        if not more:
            yield Block(text if text.endswith(b"\n") else text + b"\n", line, name)
            return
        if 2 * cut > len(text):  # never a header without rows
            yield (block := Block(text[:cut], line, name))
            text, line = text[cut:], line + block.n_lines
        text += more
