"""An attribute as the subject of a condition. It checks values, and converts them exactly."""

import math
import re
from collections.abc import Iterable, Mapping
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from numbers import Integral, Real
from typing import Any

import numpy as np

from hashindex.errors import InputError
from hashindex.search.where.conditions import Between, Condition, HasTag, OneOf, Unknown
from hashindex.store import kinds
from hashindex.store.values import TAG_END

_MONTH = re.compile(r"\d{4}-\d\d")
_NANOSECONDS = re.compile(r":\d\d[.,]\d{6}(\d{1,3})")
_EPOCH, _MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)


def kind_named(attributes: Mapping[str, str], name: Any) -> kinds.Kind:
    if not isinstance(name, str) or name not in attributes:
        known = ", ".join(map(repr, attributes)) or "none"
        raise InputError(f"the index has no attribute {name!r:.300}; it has {known}")
    return kinds.KINDS[attributes[name]]


class Operand:
    def __init__(self, attributes: Mapping[str, str], name: Any) -> None:
        self.name, self.kind = name, kind_named(attributes, name)
        self._is_whole = self.kind.stored_as in ("int", "bool")

    def one_of(self, values: Iterable[Any]) -> Condition:
        """For lists of tags: whether a row has any of these."""
        if self.kind == kinds.NULL:
            return Unknown()
        stored = {self.stored(value) for value in values}
        if self._is_whole:
            stored = {int(each) for each in stored if -(2**63) <= each < 2**63 and each % 1 == 0}
        if not stored:  # false for every value, and so neither true nor false for a null
            return ~Between(self.name, None, None)
        return (HasTag if self.kind == kinds.TAGS else OneOf)(self.name, tuple(sorted(stored)))

    def between(self, low: Any, high: Any) -> Condition:
        """Both ends are included, and None is an open one."""
        if self.kind == kinds.NULL:
            return Unknown()
        if self.kind == kinds.TAGS:
            raise self.mismatch(high if low is None else low)
        low, high = (None if end is None else self.stored(end) for end in (low, high))
        if self._is_whole:  # whole ends, so that no int64 is compared as a rounded float
            low = None if low is None else math.ceil(min(max(low, -(2**64)), 2**64))
            high = None if high is None else math.floor(min(max(high, -(2**64)), 2**64))
        return Between(self.name, low, high)

    def stored(self, value: Any) -> Any:
        """The value in the terms of the stored column: UTF-8 bytes, or a number."""
        kind = self.kind
        if kind in (kinds.TEXT, kinds.TAGS) and isinstance(value, str):
            return _utf8(value + TAG_END if kind == kinds.TAGS else value)
        if kind.tick_ns and isinstance(value, str | date | np.datetime64):
            return Fraction(self._nanoseconds(value), kind.tick_ns)
        is_number = isinstance(value, int | Real | Decimal | np.bool_) and value == value
        if kind.stored_as == "str" or kind.tick_ns or not is_number:
            raise self.mismatch(value)
        if self._is_whole:
            if isinstance(value, Decimal) and -(2**64) < value < 2**64:
                return Fraction(value)  # a float would round it to another row's value
            return int(value) if isinstance(value, int | Integral | np.bool_) else float(value)
        try:
            number = float(value)
        except OverflowError:
            return math.inf if value > 0 else -math.inf
        return float(np.float32(number)) if kind == kinds.FLOAT32 and abs(number) < 3e38 else number

    def mismatch(self, value: Any) -> InputError:
        remedy = f"; test for a tag with 'TAG' in {self.name}" if self.kind == kinds.TAGS else ""
        return InputError(
            f"attribute {self.name!r} holds {self.kind.holds}, which cannot be compared with "
            f"{value!r:.60}{remedy}"
        )

    def _nanoseconds(self, value: Any) -> int:
        """From 1970. A time without a zone is taken to be in the attribute's."""
        if isinstance(value, np.datetime64):
            value = np.datetime_as_string(value, "ns" if value.dtype == "M8[ns]" else "us")
        text = str(value if isinstance(value, str) else value.isoformat())
        try:
            moment = datetime.fromisoformat(f"{text}-01" if _MONTH.fullmatch(text) else text)
        except ValueError:
            raise InputError(
                f"attribute {self.name!r} holds {self.kind.holds}, and {text!r:.60} is not an ISO "
                "date or time such as '2024-03-01' or '2024-03-01 12:30'"
            ) from None
        if moment.tzinfo and not self.kind.is_utc:
            raise InputError(
                f"attribute {self.name!r} holds {self.kind.holds} without a time zone, and "
                f"{text!r} has one; leave it out"
            )
        elapsed = moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH
        digits = _NANOSECONDS.search(text)
        return elapsed // _MICROSECOND * 1_000 + (int(digits[1].ljust(3, "0")) if digits else 0)


def _utf8(text: str) -> bytes:
    try:
        return text.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:
        raise InputError(f"{text!r:.60} has a lone surrogate, which UTF-8 cannot hold") from None
