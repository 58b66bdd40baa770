"""Gives a table's columns their roles: which hold the rows, and which names them.

The rule is one for every format. Types say what a column could be, titles choose among those, and
what is still open is refused.
"""

import logging
import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from hashindex.errors import InputError
from hashindex.sources.tables import arrow, clues
from hashindex.sources.tables.clues import ID_NAMES, NO_IDS, digits_of, is_hashlike, plain
from hashindex.sources.tables.table import Table

_CHECKSUM_NAME = re.compile(r"file|content|md5|sha|crc|digest")
_INTEGER = re.compile(r"-?\d+")
_FRACTION = re.compile(r"[-+]?(\d*[.,]\d+|\d+\.|\d+(?=e[-+]))(e[-+]?\d+)?", re.IGNORECASE)
_FIGURES = re.compile(r"[-+.\d]+")  # as in a date
_LIST = re.compile(r"\s*[\[{]\s*[-+]?\.?\d")
_NO_DIMENSIONS = ("id", "ids", "index", "unnamed0", *clues.LABEL_NAMES)
_NUMBERS = ("integer", "float", "flag")


class Roles(NamedTuple):
    """Which of a table's columns hold what."""

    table: Table
    kind: str | None  # of the rows that were wanted
    row_positions: list[int]  # one column, or one for each dimension
    holds: str  # what they hold: "hashes" as text or integers, "lists", "bytes" or "dimensions"
    id_position: int | None
    is_guessed: bool  # or else the user chose the column of ids
    id_rivals: list[str]  # the titles of columns that could each be the ids

    @property
    def id_title(self) -> str | None:
        return None if self.id_position is None else self.table.titles[self.id_position] or None

    @property
    def is_titled_id(self) -> bool:
        """Whether the ids' column says what it is, so that it is more than a guess."""
        is_index = self.id_title is not None and self.id_position in self.table.index_positions
        return is_index or plain(self.id_title or "") in ID_NAMES

    @property
    def row_columns(self) -> str:
        first, *others = (self._label(position) for position in self.row_positions)
        return f"columns {first} to {others[-1]}" if others else f"column {first}"

    def __str__(self) -> str:
        ids = "none" if self.id_position is None else f"column {self._label(self.id_position)}"
        return f"rows: {self.row_columns}; ids: {ids}"

    def _label(self, position: int) -> str:
        return repr(self.table.titles[position] or position + 1)


class _Column(NamedTuple):
    position: int
    title: str
    kind: str  # one of _NUMBERS, "text", "bytes", "floats" or "integers" in lists, "empty", "other"
    sample: list[str]  # the first values of text or of integers


def assign_roles(
    table: Table,
    kind: str | None,
    rows: Any = None,
    id_column: str | int | None = None,
    n_bits: int | None = None,
    attributes: Collection[str] = (),
) -> Roles:
    """The roles of the columns.

    Args:
        kind: Whether "vectors" or "codes" are wanted; None takes what the table seems to hold.
        rows, id_column: The columns that the user named.
        n_bits: The length of a code, if it is known.
        attributes: The titles of columns that hold no part of the rows.
    """
    columns = [_described(table, position) for position in range(len(table.titles))]
    is_given = id_column is not None and id_column not in NO_IDS
    given = [clues.column_number(id_column or 0, table.titles, table.name)] if is_given else []
    if rows is None:
        taken = {*given, *table.index_positions}
        free = [c for c in columns if c.position not in taken and c.title not in attributes]
        chosen = _row_columns(table, free or columns, kind, n_bits)
    else:
        named = rows if isinstance(rows, list | tuple) else [rows]
        chosen = [columns[clues.column_number(each, table.titles, table.name)] for each in named]
    holds = {"floats": "lists", "integers": "lists", "bytes": "bytes"}.get(chosen[0].kind, "hashes")
    is_number = chosen[0].kind in _NUMBERS and kind == "vectors"
    if len(chosen) > 1 or is_number or (chosen[0].kind == "float" and not table.is_untyped):
        holds = "dimensions"
    positions = [column.position for column in chosen]
    others = [column for column in columns if column.position not in {*positions}]
    table.attribute_positions = [c.position for c in others if c.title in attributes]
    found = given if id_column is not None else _id_columns(table, others, holds, attributes)
    rivals = [table.titles[position] for position in found] * (len(found) > 1)
    id_position = found[0] if len(found) == 1 else None
    roles = Roles(table, kind, positions, holds, id_position, id_column is None, rivals)
    if len(columns) > 1:
        logging.getLogger("hashindex").info("%s has %s", table.name, roles)
    return roles


def _described(table: Table, position: int) -> _Column:
    values, sample = arrow.bare(table.head[position]), []
    stored = values.type
    if table.head[position].type == pa.json_():
        return _Column(position, table.titles[position], "other", [])
    if arrow.is_text(stored) or pa.types.is_integer(stored) or pa.types.is_decimal(stored):
        sample = arrow.to_strings(values).tolist()
    filled = list(filter(None, sample))
    if len(values) and (values.null_count == len(values) or (sample and not filled)):
        kind = "empty"
    elif arrow.is_list(stored) and arrow.is_number(stored.value_type):
        kind = "floats" if pa.types.is_floating(stored.value_type) else "integers"
    elif arrow.is_number(stored):
        kind = "integer" if pa.types.is_integer(stored) else "float" if stored != "bool" else "flag"
    elif pa.types.is_decimal(stored):
        kind = "other" if stored.scale else "text"
    elif not arrow.is_text(stored):
        kind = "bytes" if arrow.is_bytes(stored) else "other"
    elif filled and _LIST.match(filled[0]):
        kind = "floats" if "." in filled[0] else "integers"
    else:
        kind = "text"
        if table.is_untyped:  # by most of the values, so that a bad one is refused by its line
            n_fractions = sum(bool(_FRACTION.fullmatch(value)) for value in filled[:20])
            n_numbers = n_fractions + sum(bool(_INTEGER.fullmatch(value)) for value in filled[:20])
            if 2 * n_numbers > len(filled[:20]):
                kind = "float" if n_fractions else "integer"
    return _Column(position, table.titles[position], kind, sample)


def _row_columns(
    table: Table, columns: list[_Column], kind: str | None, n_bits: int | None
) -> list[_Column]:
    is_id_list = (
        table.is_text and columns[0].kind == "integer" and clues.id_columns([columns[0].title])
    )
    if len(columns) == 1 and (not is_id_list or any(map(is_hashlike, columns[0].sample))):
        return columns
    ids = {c.position for c in _titled_ids(table, columns)[:1]}
    lists = [c for c in columns if c.kind in ("floats", "integers")]
    embeddings = [c for c in lists if clues.names_vectors(c.title)]
    hashes = _hash_columns(table, columns, n_bits)
    named = [c for c in hashes if clues.names_hashes(c.title)]
    rest = [c for c in columns if c.position not in ids and c.kind != "empty"]
    if not any(table.titles) and rest and rest[0].kind == "text" and len(rest) > 2:
        rest = rest[1:]  # a name before its numbers, as GloVe writes them
    is_numeric = all(c.kind in _NUMBERS for c in rest) and not (
        table.is_untyped and kind == "codes"
    )
    dimensions = rest if is_numeric and (len(rest) > 1 or not table.is_untyped or kind) else []
    if kind == "vectors":
        found = embeddings or (lists and lists + named)
    else:
        usable = [c for c in embeddings if kind is None or c.kind == "integers"]
        found = usable or (hashes + lists if kind is None and not named else hashes or lists)
        found = found or (rest if len(rest) == 1 and not table.is_untyped else [])
    non_dimensions = [c.title for c in dimensions if plain(c.title) in _NO_DIMENSIONS]
    if non_dimensions and not found:
        raise InputError(
            f"the column {non_dimensions[0]!r} of {table.name} seems to be no dimension; give it "
            "as an attribute or as id_column= (--id-column), or list the dimensions with array="
        )
    if len(found) == 1 or (dimensions and not found):
        return found or dimensions
    listing = clues.column_list(table.titles)
    if len(found) > 1:
        numbers = " and ".join(str(column.position + 1) for column in found)
        option = "column" if found[0] in hashes else "array"
        raise InputError(
            f"{table.name} has several columns; columns {numbers} could each hold the rows, so "
            f"choose with {option}= (--{option}) from {listing}"
        )
    if kind != "vectors" and sum(c.kind == "float" for c in rest) > 3:
        raise InputError(f"{table.name} seems to hold vectors, and codes are needed here")
    has_digits = any(digits_of(value) for c in columns for value in c.sample)
    if kind != "vectors" and not has_digits and not any(table.titles):
        return columns[:1]  # to be refused by its first line
    what = {"vectors": "vectors", "codes": "hashes", None: "hashes or vectors"}[kind]
    odd = [c.title or c.position + 1 for c in rest if c.kind not in _NUMBERS and kind != "codes"]
    cause = f", and of its several columns {odd[0]!r} is no dimension" if odd else ""
    option = "array= (--array)" if kind == "vectors" else "column= (--column)"
    raise InputError(
        f"no column of {table.name} looks like {what}{cause}; choose with {option} from {listing}"
    )


def _hash_columns(table: Table, columns: list[_Column], n_bits: int | None) -> list[_Column]:
    """The columns with the best claim to hold hashes."""
    usable = [c for c in columns if c.kind in ("text", "bytes", "integer", "integers", "empty")]
    titled = [c for c in usable if clues.names_hashes(c.title)]
    # A file's checksum is a hash too, but seldom the one to search by.
    named = [c for c in titled if not _CHECKSUM_NAME.search(plain(c.title))]
    written = [
        c
        for c in usable
        if (c.kind == "text" or table.is_untyped)
        and not clues.id_columns([c.title])
        and 2 * sum(map(bool, map(digits_of, c.sample))) >= sum(map(bool, c.sample)) > 0
    ]
    if len(named) == 1 and (named[0] in written or not written or named[0].kind != "text"):
        return named if named[0].kind != "empty" or not written else written
    tests = [
        lambda c: any(map(is_hashlike, c.sample)) or (c in titled and c not in written),
        lambda c: c in named,
        lambda c: any(n_bits and len(digits_of(v)) == -(-n_bits // 4) for v in c.sample),
        lambda c: (
            c not in written or any(re.search("^0.|[a-fA-F]", digits_of(v)) for v in c.sample)
        ),
    ]
    found = [c for c in usable if c in titled + written and any(test(c) for test in tests)]
    for test in tests:
        found = list(filter(test, found)) or found
    return found


def _titled_ids(table: Table, columns: Sequence[_Column]) -> list[_Column]:
    """An empty column is the last resort, and is then refused by its name."""
    usable = [
        c
        for c in columns
        if c.kind in ("text", "integer", "bytes")
        or (c.kind == "float" and table.is_untyped and plain(c.title) in ID_NAMES[:2])
    ]
    if not clues.id_columns([c.title for c in usable]):
        usable = [c for c in columns if c.kind == "empty" and plain(c.title) in ID_NAMES]
    return [usable[i] for i in clues.id_columns([c.title for c in usable])]


def _id_columns(
    table: Table, others: list[_Column], holds: str, attributes: Collection[str]
) -> list[int]:
    titled = _titled_ids(table, others)
    if len(titled) > 1:
        titled = [c for c in titled if c.title not in attributes and _is_distinct(c)]
    index = [c for c in others if [c.position] == table.index_positions and _is_distinct(c)]
    index = [c for c in index if c.kind == "text" or (c.kind == "integer" and c.title)]
    is_usual = bool(titled) and plain(titled[0].title) in ID_NAMES
    if found := (titled if is_usual else index or titled):
        return [column.position for column in found]
    if holds not in ("hashes", "bytes") and any(table.titles):
        return []
    # A list of hashes seldom has a title for its names. Titled numbers are a year or the like.
    others = [c for c in others if c.kind != "empty"]
    if any(table.titles):
        others = [c for c in others if c.position not in table.index_positions or table.is_untyped]
    texts = [c for c in others if c.kind == "text" and not all(map(_FIGURES.fullmatch, c.sample))]
    if len(texts) == 1 and (len(others) == 1 or not any(table.titles)):
        may_repeat = len(others) == 1 and table.is_text and all(texts[0].sample)
        return [texts[0].position] * (may_repeat or _is_distinct(texts[0]))
    return [c.position for c in others if len(others) == 1 and not c.title and _is_distinct(c)]


def _is_distinct(column: _Column) -> bool:
    return all(column.sample) and 0 < len(set(column.sample)) == len(column.sample)
