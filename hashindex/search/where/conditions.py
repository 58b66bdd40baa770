"""Conditions on attributes, and the rows of a segment for which each is true.

As in SQL, a comparison with a null is neither true nor false. Negation is pushed down to the tests,
each of which then leaves out the nulls, so a mask of the true rows is all that is ever needed.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from hashindex.kernels.text.strings import place_strings
from hashindex.store import columns, masks
from hashindex.store.arrays.attributes import Attribute
from hashindex.store.segment import Segment
from hashindex.store.values import Values, split_tags
from hashindex.strings import Column, Strings

_FEW_SHARE = 8  # testing listed rows beats a scan while they are under one in this many


class Condition(ABC):
    @abstractmethod
    def __invert__(self) -> Condition:
        """What is true where this is false."""

    @abstractmethod
    def names(self) -> Iterator[str]:
        """The attributes that it reads."""

    @abstractmethod
    def mask(self, segment: Segment, within: np.ndarray | None) -> np.ndarray | None:
        """The rows of `within` for which it is true. None stands for every row."""


@dataclass(frozen=True)
class AllOf(Condition):
    parts: tuple[Condition, ...]

    def __invert__(self) -> Condition:
        return AnyOf(tuple(~part for part in self.parts))

    def names(self) -> Iterator[str]:
        return (name for part in self.parts for name in part.names())

    def mask(self, segment: Segment, within: np.ndarray | None) -> np.ndarray | None:
        # Equalities go first, so that the others need test only their matches.
        for part in sorted(self.parts, key=lambda each: not isinstance(each, OneOf)):
            within = part.mask(segment, within)
        return within


@dataclass(frozen=True)
class AnyOf(Condition):
    parts: tuple[Condition, ...]

    def __invert__(self) -> Condition:
        return AllOf(tuple(~part for part in self.parts))

    def names(self) -> Iterator[str]:
        return (name for part in self.parts for name in part.names())

    def mask(self, segment: Segment, within: np.ndarray | None) -> np.ndarray | None:
        union = masks.empty_mask(segment.n_rows)
        for part in self.parts:
            if (passing := part.mask(segment, within)) is None:
                return None
            union |= passing
        return union


@dataclass(frozen=True)
class Unknown(Condition):
    """A comparison with null."""

    def __invert__(self) -> Condition:
        return self

    def names(self) -> Iterator[str]:
        return iter(())

    def mask(self, segment: Segment, within: np.ndarray | None) -> np.ndarray:
        return masks.empty_mask(segment.n_rows)


@dataclass(frozen=True)
class _Test(Condition):
    name: str
    is_negated: bool = field(default=False, kw_only=True)

    def __invert__(self) -> Condition:
        return replace(self, is_negated=not self.is_negated)

    def names(self) -> Iterator[str]:
        yield self.name

    def mask(self, segment: Segment, within: np.ndarray | None) -> np.ndarray:
        attribute, n_rows = segment.attributes[self.name], segment.n_rows
        passing, few = masks.empty_mask(n_rows), n_rows // _FEW_SHARE
        rows = self._candidates(attribute, few)
        if rows is None and within is not None and masks.count_rows(within) <= few:
            rows = masks.rows_of(within, 0, n_rows)
        if rows is None:
            for start, values in attribute.scan(n_rows):
                masks.put_flags(passing, start, self._flags(values))
        else:
            for listed, values in attribute.batches(rows):
                masks.add_rows(passing, listed[self._flags(values)])
        if within is not None:
            passing &= within
        return passing

    def _candidates(self, attribute: Attribute, most: int) -> np.ndarray | None:
        """Rows among which are all that pass, if they are few and known without a scan."""
        return None

    def _flags(self, values: Values) -> np.ndarray:
        flags = ~self._holds(values.column) if self.is_negated else self._holds(values.column)
        return flags if values.present is None else flags & values.present

    def _holds(self, column: Column) -> np.ndarray:
        return np.ones(len(column), bool)


@dataclass(frozen=True)
class IsNull(_Test):
    def _flags(self, values: Values) -> np.ndarray:
        present = np.ones(len(values.column), bool) if values.present is None else values.present
        return present if self.is_negated else ~present


@dataclass(frozen=True)
class OneOf(_Test):
    values: tuple[Any, ...]  # as they are stored, in order, and at least one

    @cached_property
    def _column(self) -> Column:
        if isinstance(self.values[0], bytes):
            return Strings.of_bytes(self.values)
        return np.array(self.values)

    def _candidates(self, attribute: Attribute, most: int) -> np.ndarray | None:
        if self.is_negated or attribute.index is None:
            return None
        return attribute.index.candidates(self._column, most)

    def _holds(self, column: Column) -> np.ndarray:
        if isinstance(wanted := self._column, Strings):
            return _places(column, wanted) & 1 == 1
        assert isinstance(column, np.ndarray)
        return column == wanted[0] if len(wanted) == 1 else np.isin(column, wanted)


@dataclass(frozen=True)
class HasTag(OneOf):
    def _holds(self, column: Column) -> np.ndarray:
        assert isinstance(column, Strings)
        tags, starts = split_tags(column)
        before = np.append(0, super()._holds(tags).cumsum())[starts]
        return before[1:] > before[:-1]


@dataclass(frozen=True)
class Between(_Test):
    """The ends are included, and None is an open one."""

    low: Any
    high: Any

    def _holds(self, column: Column) -> np.ndarray:
        flags = super()._holds(column)
        if self.low is not None:
            flags &= np.greater_equal(*_comparable(column, self.low))
        if self.high is not None:
            flags &= np.less_equal(*_comparable(column, self.high))
        return flags


def _comparable(column: Column, end: Any) -> tuple[np.ndarray, Any]:
    if isinstance(column, Strings):
        return _places(column, Strings.of_bytes([end])), 1
    if column.dtype == bool:
        return column.view(np.uint8), end
    return column, np.float64(end) if isinstance(end, float) else end


def _places(column: Column, among: Strings) -> np.ndarray:
    assert isinstance(column, Strings)
    return place_strings(*columns.kernel_arrays(column), *columns.kernel_arrays(among))
