"""The attributes of hits as columns of the output."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hashindex.search.records import Records
from hashindex.store import kinds
from hashindex.store.values import TAG_END, Values
from hashindex.strings import Strings


@dataclass(frozen=True)
class Field:
    """One attribute of some rows. It slices as an array does."""

    kind: kinds.Kind
    values: Values

    def __len__(self) -> int:
        return len(self.values.column)

    def __getitem__(self, rows: slice) -> Field:
        column, present = self.values
        return Field(self.kind, Values(column[rows], None if present is None else present[rows]))

    @property
    def is_number(self) -> bool:
        return self.kind.stored_as != "str" and not self.kind.tick_ns

    def text(self, *, as_ascii: bool = False) -> Strings:
        """Numbers, booleans and tags as JSON writes them, and times as ISO 8601 does."""
        column, kind = self.values.column, self.kind
        if isinstance(column, Strings):
            if kind != kinds.TAGS:
                return column
            lists = (each.split(TAG_END)[:-1] for each in column.tolist())
            encode = json.JSONEncoder(ensure_ascii=as_ascii, separators=(",", ":")).encode
            return Strings.from_list(list(map(encode, lists)))
        if kind.tick_ns:
            unit = {kinds.DAY_NS: "D", 1_000: "us", 1: "ns"}[kind.tick_ns]
            zone = "Z" if kind.is_utc else ""
            times = np.datetime_as_string(column.view(f"M8[{unit}]")).tolist()
            return Strings.from_list([_without_zero_fraction(time) + zone for time in times])
        if column.dtype == bool:
            return Strings.from_list(np.where(column, "true", "false").tolist())
        # JSON has no word for infinity, and every parser reads this number as one.
        return Strings.from_list(
            [each.replace("inf", "1e999") for each in column.astype(str).tolist()]
        )

    def tolist(self) -> list[Any]:
        """Numbers or text, for a terminal. A null is None."""
        column, present = self.values
        is_plain = self.is_number and self.kind.stored_as != "bool"
        listed: list[Any] = (column if is_plain else self.text()).tolist()
        for row in () if present is None else np.flatnonzero(~present):
            listed[row] = None
        return listed


def flag_field(flags: Any) -> Field:
    """Booleans, to be printed as an attribute's are."""
    return Field(kinds.BOOL, Values(flags, None))


def with_fields(
    index: Any, names: Sequence[str], ids: Any, columns: Sequence[Any]
) -> Iterator[list[Any]]:
    """The columns and then the attributes of the rows with these ids, in modest batches."""
    if not names:
        yield list(columns)
        return
    for rows, listed in Records(index._snapshot, ids).batches(names):
        yield [*(column[rows] for column in columns), *(Field(*each) for each in listed)]


def _without_zero_fraction(time: str) -> str:
    seconds, _, fraction = time.partition(".")
    return time if fraction.strip("0") else seconds
