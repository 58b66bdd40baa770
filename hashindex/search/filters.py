"""Turns `where` and `allow` into a row mask for each segment."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from hashindex.errors import InputError
from hashindex.kernels.text.strings import place_strings
from hashindex.runtime.threads import spans
from hashindex.sources.tables.columns import open_column
from hashindex.store import columns, masks
from hashindex.store.checksums import checksum
from hashindex.store.ids import as_id_kind
from hashindex.store.manifest import Manifest
from hashindex.store.segment import Segment
from hashindex.store.snapshot import Snapshot
from hashindex.strings import Column, Strings

_BATCH_ROWS = 2**17


@dataclass(frozen=True)
class Condition:
    """The attribute is one of `values`; or, for a range, between the two, where None is open."""

    attribute: str
    values: tuple[Any, ...]
    is_range: bool


@dataclass(frozen=True, eq=False)
class Filter:
    conditions: tuple[Condition, ...]
    allowed_ids: Column | None
    key: Any  # equal for equal filters

    @classmethod
    def parse(cls, manifest: Manifest, where: Any, allow: Any) -> "Filter":
        if not isinstance(where, Mapping | None):
            raise InputError(
                f"where must be a dict such as {{'year': (2020, 2024)}}, not {where!r}"
            )
        conditions = tuple(_condition(manifest, *item) for item in (where or {}).items())
        if allow is None:
            return cls(conditions, None, conditions)
        ids = as_id_kind(open_column(allow, "allow"), manifest.id_kind, "allow")
        arrays = (ids.offsets, ids.text) if isinstance(ids, Strings) else (ids,)
        return cls(conditions, ids, (conditions, *(checksum(array.data) for array in arrays)))

    @property
    def attribute_names(self) -> set[str]:
        return {condition.attribute for condition in self.conditions}

    def row_masks(self, snapshot: Snapshot) -> Iterator[np.ndarray | None]:
        """For each segment the live rows that pass, or None for all of its rows."""
        ids, kinds = self.allowed_ids, snapshot.manifest.attributes
        tests = {
            each.attribute: (_text_test if kinds[each.attribute] == "str" else _number_test)(each)
            for each in self.conditions
        }
        for segment in snapshot.segments:
            mask = segment.live if ids is None else _mask_of_ids(segment, ids)
            for name, test in tests.items():
                column, passing = segment.attributes[name].values, masks.empty_mask(segment.n_rows)
                for start, stop in spans(segment.n_rows, _BATCH_ROWS):
                    masks.put_flags(passing, start, test(column[start:stop]))
                mask = passing if mask is None else passing & mask
            yield mask


NO_FILTER = Filter((), None, ())


def _mask_of_ids(segment: Segment, ids: Column) -> np.ndarray:
    if segment.record.first_id is None or isinstance(ids, Strings):
        return masks.mask_of(segment.find(ids), segment.n_rows)
    mask = masks.mask_of(ids, segment.n_rows, segment.record.first_id)
    return mask if segment.live is None else mask & segment.live


def _condition(manifest: Manifest, name: Any, wanted: Any) -> Condition:
    if name not in manifest.attributes:
        known = ", ".join(map(repr, manifest.attributes)) or "none"
        raise InputError(f"the index has no attribute {name!r}; it has {known}")
    kind = manifest.attributes[name]
    if isinstance(wanted, Mapping) or (isinstance(wanted, slice) and wanted.step is not None):
        raise InputError(
            f"the condition for {name!r} must be a value, a list of values or a (low, high) "
            f"tuple, not {wanted!r:.60}"
        )
    if isinstance(wanted, np.ndarray):
        wanted = wanted.tolist()
    if isinstance(wanted, range) and wanted and wanted.step == 1 and kind == "int":
        wanted = wanted[0], wanted[-1]
    if kind == "str" and isinstance(wanted, tuple) and len(wanted) == 2 and None not in wanted:
        raise InputError(
            f"{wanted!r:.60} could be two values of {name!r} or a range; give a list for the "
            "values, or slice(low, high) for the inclusive range"
        )
    if isinstance(wanted, slice):
        wanted = wanted.start, wanted.stop
    if isinstance(wanted, tuple):
        if len(wanted) != 2:
            raise InputError(
                f"a tuple for {name!r} is a range of two ends; give several values as a list"
            )
        low, high = (end if end is None else _checked(end, kind, name) for end in wanted)
        if low is not None and high is not None and low > high:
            raise InputError(
                f"the range for {name!r} runs from {low!r} down to {high!r}; swap its ends"
            )
        if kind == "int":  # whole ends, so that no int64 is compared as a rounded float
            low, high = _rounded(low, math.ceil), _rounded(high, math.floor)
        return Condition(name, (low, high), True)
    is_single = isinstance(wanted, str | bytes) or not hasattr(wanted, "__iter__")
    values = {_checked(value, kind, name) for value in ([wanted] if is_single else wanted)}
    if kind == "int":
        values = {int(value) for value in values if -(2**63) <= value < 2**63 and value % 1 == 0}
    return Condition(name, tuple(sorted(values, key=_utf8 if kind == "str" else None)), False)


def _checked(value: Any, kind: str, name: str) -> Any:
    if kind == "str" and isinstance(value, str):
        return value
    if kind == "float32" and isinstance(value, float | int) and abs(value) < 3e38:
        return float(np.float32(value))
    if kind != "str" and isinstance(value, Integral | np.bool_):
        return int(value)
    if kind != "str" and isinstance(value, Real) and not math.isnan(value):
        return float(value)
    holds = "strings" if kind == "str" else "numbers"
    raise InputError(
        f"attribute {name!r} holds {holds}, which cannot be compared with {value!r:.60}"
    )


def _rounded(end: float | None, to_whole: Callable[[float], int]) -> int | None:
    return None if end is None else to_whole(min(max(end, -(2**64)), 2**64))


def _utf8(text: str) -> bytes:
    try:
        return text.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:
        raise InputError(f"{text!r:.60} has a lone surrogate, which UTF-8 cannot hold") from None


def _number_test(condition: Condition) -> Callable[[Any], np.ndarray]:
    if condition.is_range:
        low, high = (np.float64(v) if isinstance(v, float) else v for v in condition.values)
        if low is None or high is None:
            if low is high:
                return lambda column: np.ones(len(column), bool)
            return lambda column: column <= high if low is None else column >= low
        return lambda column: (column >= low) & (column <= high)
    values = np.array(condition.values)
    if len(values) == 1:
        return lambda column: column == values[0]
    return lambda column: np.isin(column, values)


def _text_test(condition: Condition) -> Callable[[Any], np.ndarray]:
    def places(column: Strings, among: Strings) -> np.ndarray:
        return place_strings(*columns.kernel_arrays(column), *columns.kernel_arrays(among))

    if not condition.is_range:
        values = Strings.from_list(condition.values)
        return lambda column: places(column, values) & 1 == 1
    low, high = condition.values

    def in_range(column: Strings) -> np.ndarray:
        flags = places(column, Strings.from_list([low or ""])) >= 1
        return flags if high is None else flags & (places(column, Strings.from_list([high])) <= 1)

    return in_range
