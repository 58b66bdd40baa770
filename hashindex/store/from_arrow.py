"""Turns an Arrow column of any type into the values of an attribute, exactly or not at all."""

import datetime
import decimal
import json
import math
import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hashindex.errors import InputError, LimitError
from hashindex.limits import MAX_VALUE_BYTES
from hashindex.runtime.memory import rows_within
from hashindex.runtime.threads import spans
from hashindex.store import columns, kinds
from hashindex.store.kinds import Kind
from hashindex.store.values import BATCH_TEXT_BYTES, TAG_END, Values
from hashindex.strings import Column, Strings

_UNIT_NS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_FLOAT_DIGITS = 15  # a decimal with no more is told from every other by its float64
_NUMBERS = (kinds.INT, kinds.FLOAT, kinds.FLOAT32, kinds.BOOL)
_TEXT_TYPES = {pa.string(), pa.large_string(), pa.string_view(), pa.uuid()}
_TEXT_TYPES |= {pa.binary(), pa.large_binary(), pa.binary_view()}
_LIST_TYPES = (
    pa.ListType,
    pa.LargeListType,
    pa.FixedSizeListType,
    pa.ListViewType,
    pa.LargeListViewType,
)


class _BadRow(Exception):
    """A row of a batch, and what is wrong with it."""


@dataclass(frozen=True)
class NewValues:
    """An attribute's values for new rows. They stay in Arrow until they are written."""

    name: str
    given: Any  # a ChunkedArray
    kind: Kind

    @classmethod
    def checked(cls, name: str, given: Any, stored: Kind | None = None) -> NewValues:
        """Refuses values that the attribute's `stored` kind cannot hold. A new one takes theirs."""
        values = cls(name, given, _own_kind(given) if stored in (None, kinds.NULL) else stored)
        for _ in values.batches(0, len(given)):
            pass
        return values

    def batches(self, start: int, stop: int) -> Iterator[Values]:
        for chunk in self.given.slice(start, stop - start).chunks:
            for batch in map(_plain, _slices(chunk)):
                try:
                    values = _converted(batch, self.kind)
                    _require_short(values.column)
                except _BadRow as bad:
                    row, error, fault = bad.args
                    raise error(f"row {start + row:,} of attribute {self.name!r} {fault}") from None
                yield values
                start += len(batch)


def _own_kind(given: Any) -> Kind:
    """Timestamps are kept in microseconds, which reach any year, unless they have finer digits."""
    kind = _kind_of_type(given.type)
    if kind.tick_ns == 1:
        ticks = (_ticks(_plain(chunk))[0] for chunk in given.chunks)
        if not any((each % 1_000).any() for each in ticks):
            return _timestamp_kind(1_000, kind.is_utc)
    return kind


def _kind_of_type(given: Any) -> Kind:
    types = pa.types
    if types.is_dictionary(given) or types.is_run_end_encoded(given):
        return _kind_of_type(given.value_type)
    if given in _TEXT_TYPES or types.is_fixed_size_binary(given):
        return kinds.TEXT
    if isinstance(given, pa.JsonType):
        return kinds.JSON
    if isinstance(given, pa.BaseExtensionType):
        return kinds.BOOL if given == pa.bool8() else _kind_of_type(given.storage_type)
    if types.is_decimal(given) and given.precision <= (_FLOAT_DIGITS if given.scale else 18):
        return kinds.FLOAT if given.scale else kinds.INT
    if types.is_floating(given):  # widened, a float32's 0.1 would no longer equal 0.1
        return kinds.FLOAT if given.bit_width == 64 else kinds.FLOAT32
    if types.is_timestamp(given):
        return _timestamp_kind(min(_UNIT_NS[given.unit], 1_000), given.tz is not None)
    if isinstance(given, _LIST_TYPES) and not types.is_map(given):
        is_text = _kind_of_type(given.value_type) in (kinds.TEXT, kinds.NULL)
        return kinds.TAGS if is_text else kinds.JSON
    tests = {
        kinds.INT: types.is_integer,
        kinds.BOOL: types.is_boolean,
        kinds.DATE: types.is_date,
        kinds.NULL: types.is_null,
    }
    return next((kind for kind, test in tests.items() if test(given)), kinds.JSON)


def _timestamp_kind(tick_ns: int, is_utc: bool) -> Kind:
    return next(k for k in kinds.TIMESTAMPS if (k.tick_ns, k.is_utc) == (tick_ns, is_utc))


def _slices(array: Any) -> Iterator[Any]:
    """Runs of rows whose values, once decoded, take a modest amount of memory."""
    size = columns.BATCH_ROWS
    if pa.types.is_dictionary(array.type) and _kind_of_type(array.type) == kinds.TEXT:
        array = pa.DictionaryArray.from_arrays(array.indices, _plain(array.dictionary))
        longest = np.diff(_text(array.dictionary).offsets).max(initial=1)
        size = min(size, rows_within(BATCH_TEXT_BYTES, int(longest)))
    elif array.get_total_buffer_size() > BATCH_TEXT_BYTES:
        with suppress(pa.ArrowTypeError):  # Arrow cannot measure a slice of views
            size = min(size, rows_within(BATCH_TEXT_BYTES, 1 + array.nbytes // max(1, len(array))))
    return (array[start:stop] for start, stop in spans(len(array), size))


def _plain(array: Any) -> Any:
    """The same values, in the simplest type of their kind."""
    given = array.type
    if pa.types.is_dictionary(given):
        return _plain(array.dictionary).take(array.indices)
    if pa.types.is_run_end_encoded(given):
        return _plain(pc.run_end_decode(array))
    if given == pa.uuid():
        return pa.array([each and str(each) for each in array.to_pylist()], pa.large_binary())
    kind = _kind_of_type(given)
    if isinstance(given, pa.BaseExtensionType) and not isinstance(given, pa.JsonType):
        return _plain(array.storage.cast(pa.bool_()) if kind == kinds.BOOL else array.storage)
    if pa.types.is_decimal(given) and kind != kinds.JSON:  # a direct cast can round wrongly
        return array.cast(pa.string()).cast(kind.name + "64")
    return array.cast(pa.large_binary()) if kind == kinds.TEXT else array


def _converted(array: Any, kind: Kind) -> Values:
    given, present = _kind_of_type(array.type), None
    if array.null_count:
        present = array.is_valid().to_numpy(zero_copy_only=False)
    if array.null_count == len(array):
        return Values(_blanks(kind, len(array)), present)
    if kind == kinds.JSON:
        return Values(_json_text(array), present)
    if kind == kinds.TAGS == given:
        return Values(_tag_text(array), present)
    if kind == kinds.TEXT and given in (kinds.TEXT, kinds.INT):
        return Values(_text(array if given == kind else _plain(array.cast(pa.string()))), present)
    if kind.tick_ns and given.tick_ns and kind.is_utc == given.is_utc:
        return Values(_counted_in(kind, *_ticks(array)), present)
    if given in (kinds.FLOAT, kinds.FLOAT32):
        numbers = array.to_numpy(zero_copy_only=False)
        present = ~np.isnan(numbers)
        if not present.any():  # as pandas marks a column of missing text
            return Values(_blanks(kind, len(array)), present)
    elif given in _NUMBERS:
        filled = array.fill_null(given != kinds.BOOL and 0) if array.null_count else array
        numbers = filled.to_numpy(zero_copy_only=False)
    if kind in _NUMBERS and given in _NUMBERS:
        return Values(_as_numbers(kind, numbers, present), present)
    raise _lost(0 if present is None else int(present.argmax()), kind, given.name)


def _blanks(kind: Kind, n_rows: int) -> Column:
    if kind.stored_as == "str":
        return Strings(np.zeros(n_rows + 1, np.int64), np.empty(0, np.uint8))
    dtype = np.dtype(columns.NUMBER_TYPES[kind.stored_as])
    return np.full(n_rows, np.nan if dtype.kind == "f" else 0, dtype)


def _as_numbers(kind: Kind, numbers: np.ndarray, present: np.ndarray | None) -> np.ndarray:
    dtype = np.dtype(columns.NUMBER_TYPES[kind.stored_as])
    if present is not None:
        numbers = np.where(present, numbers, numbers.dtype.type(0))
    with np.errstate(invalid="ignore", over="ignore"):
        converted = numbers.astype(dtype, copy=False)
        if converted is not numbers:
            is_lost = converted.astype(numbers.dtype) != numbers
            is_lost |= (converted < 0) & (numbers > 0)
            if dtype == np.float32 and numbers.dtype == np.float64:  # rounded, as a filter's are
                is_lost &= np.isinf(converted)
            if is_lost.any():
                row = int(is_lost.argmax())
                if numbers.dtype == np.uint64 and kind == kinds.INT:
                    fault = "does not fit in a signed 64-bit integer; give the values as strings"
                    raise _BadRow(row, InputError, fault)
                raise _lost(row, kind, numbers[row])
    if present is not None and dtype.kind == "f":
        converted[~present] = np.nan
    return converted


def _ticks(array: Any) -> tuple[np.ndarray, int]:
    """Dates or times as counts from 1970, and the nanoseconds that each count stands for."""
    if pa.types.is_date32(array.type):
        return array.view(pa.int32()).fill_null(0).to_numpy().astype(np.int64), kinds.DAY_NS
    unit = "ms" if pa.types.is_date64(array.type) else array.type.unit
    return array.view(pa.int64()).fill_null(0).to_numpy(), _UNIT_NS[unit]


def _counted_in(kind: Kind, ticks: np.ndarray, tick_ns: int) -> np.ndarray:
    if tick_ns >= kind.tick_ns:
        factor = tick_ns // kind.tick_ns
        counts, is_lost = ticks * factor, np.abs(ticks) > (2**63 - 1) // factor
    else:
        counts, is_lost = np.divmod(ticks, kind.tick_ns // tick_ns)
    if is_lost.any():
        raise _lost(int(is_lost.nonzero()[0][0]), kind, "time")
    return counts


def _text(array: Any) -> Strings:
    """Of a large binary array."""
    array = array.fill_null(b"") if array.null_count else array
    _, offsets, text = array.buffers()
    offsets = np.frombuffer(offsets or bytes(8), np.int64, len(array) + 1, 8 * array.offset)
    return Strings(offsets, np.frombuffer(text or b"", np.uint8))


def _tag_text(lists: Any) -> Strings:
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    starts = np.append(0, lengths.cumsum(dtype=np.int64))
    flat = _plain(lists.flatten()).cast(pa.large_binary())
    is_bad = pc.match_substring(flat, TAG_END).fill_null(True).to_numpy(zero_copy_only=False)
    if is_bad.any():
        row = int(starts.searchsorted(is_bad.argmax(), "right")) - 1
        raise _BadRow(row, InputError, "has a tag that is missing or holds a NUL; remove it")
    tags = _text(flat)
    offsets = tags.offsets - tags.offsets[0]
    text = np.insert(tags.text[tags.offsets[0] : tags.offsets[-1]], offsets[1:], 0)
    return Strings(offsets[starts] + starts, text)


def _json_text(array: Any) -> Strings:
    is_text, texts = isinstance(array.type, pa.JsonType), []
    for row, scalar in enumerate(array):
        try:
            value = scalar.as_py()
            value = _for_json(json.loads(value) if is_text and scalar.is_valid else value)
            text = json.dumps(value, separators=(",", ":")) if scalar.is_valid else ""
        except (ValueError, TypeError, OverflowError, RecursionError) as error:
            raise _BadRow(row, InputError, f"cannot be JSON ({error}); convert it") from None
        texts.append(text)
    return Strings.from_list(texts)


def _for_json(value: Any) -> Any:
    """What JSON lacks becomes text, but a NaN is null and a duration its seconds."""
    match value:
        case dict():
            return {key: _for_json(each) for key, each in value.items()}
        case list() | tuple():
            return list(map(_for_json, value))
        case float():
            return None if math.isnan(value) else value if math.isfinite(value) else str(value)
        case None | int() | str():
            return value
        case bytes():
            return value.decode("utf-8", "surrogateescape")
        case datetime.date() | datetime.time():
            return value.isoformat()
        case datetime.timedelta():
            return value.total_seconds()
        case uuid.UUID() | decimal.Decimal():
            return str(value)
    raise TypeError(f"it holds a {type(value).__name__}")


def _require_short(column: Column) -> None:
    if isinstance(column, Strings) and (lengths := np.diff(column.offsets)).max() > MAX_VALUE_BYTES:
        fault = f"is {lengths.max():,} bytes long, and the limit is {MAX_VALUE_BYTES:,}"
        raise _BadRow(int(lengths.argmax()), LimitError, fault)


def _lost(row: int, kind: Kind, given: object) -> _BadRow:
    return _BadRow(
        row,
        InputError,
        f"does not fit: the attribute holds {kind.name} values in this index, and cannot hold this "
        f"{given} exactly; convert it, or build the index again with the wider type",
    )
