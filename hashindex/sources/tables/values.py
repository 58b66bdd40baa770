"""A column of values in memory, kept exactly or refused."""

from collections.abc import Sequence
from pathlib import PurePath
from typing import Any
from uuid import UUID

import numpy as np

from hashindex.errors import InputError, LimitError
from hashindex.limits import MAX_TEXT_BYTES
from hashindex.runtime.threads import spans
from hashindex.sources.io.spool import Spool
from hashindex.strings import Column, Strings

ID_ROLES = ("ids", "allow", "delete")  # the names under which a column holds ids
ROWS_AT_ONCE = 2**16  # of a column that may be larger than memory

_EXACT_IN_FLOAT = 2**53


def column_of(values: Any, name: str) -> Column:
    """Values in memory as int64, float64 or strings."""
    if isinstance(values, Strings):
        return checked_strings(values, name)
    if isinstance(values, range):
        values = np.arange(values.start, values.stop, values.step)
    if np.ma.is_masked(values):
        raise InputError(f"{name} has masked values; give a value for every row")
    if hasattr(values, "__array__"):
        return _from_array(_without_nulls(values, name), name)
    if isinstance(values, bytes | dict) or not hasattr(values, "__iter__"):
        raise InputError(f"{name} must be a list, an array or a path, not {type(values).__name__}")
    return _from_list(list(values), name)


def checked_strings(strings: Strings, name: str) -> Strings:
    if len(strings.text) <= MAX_TEXT_BYTES:
        return strings
    for start, stop in spans(len(strings), ROWS_AT_ONCE):
        lengths = np.diff(strings.offsets[start : stop + 1])
        if lengths.max() > MAX_TEXT_BYTES:
            raise LimitError(
                f"row {start + lengths.argmax():,} of {name} is {lengths.max():,} bytes long, "
                f"and the limit is {MAX_TEXT_BYTES:,}"
            )
    return strings


def _without_nulls(values: Any, name: str) -> np.ndarray:
    """pandas turns the nulls of an integer column into NaN, and rounds the other values."""
    array = np.asarray(values)
    if array.dtype.kind == "f" and getattr(getattr(values, "dtype", None), "kind", "f") != "f":
        raise InputError(f"row {np.isnan(array).argmax():,} of {name} is missing; give it a value")
    return array


def _from_array(array: np.ndarray, name: str) -> Column:
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise InputError(f"{name} has shape {array.shape}; give one value for each row")
    kind = array.dtype.kind
    if kind == "b" and name in ID_ROLES:
        raise _mask_for_ids(name)
    if kind == "u" and len(array) and array.max() >= 2**63:
        raise _too_large(name, int(array.argmax()))
    if kind in "biu":
        return np.ascontiguousarray(array, np.int64)
    if kind == "f" and array.itemsize <= 8:
        return np.ascontiguousarray(array, np.float64)
    if kind in "OSUT":
        return _from_list(array.tolist(), name)
    raise InputError(f"{name} holds {array.dtype} values; convert them to numbers or strings")


def _from_list(values: list[Any], name: str) -> Column:
    classes = set(map(type, values))
    if name in ID_ROLES and classes & {bool, np.bool_}:
        raise _mask_for_ids(name)
    kinds = set(map(_kind, classes))
    if kinds <= {"int"}:
        try:
            return np.fromiter(map(int, values), np.int64, len(values))
        except OverflowError:
            row = next(i for i, value in enumerate(values) if not -(2**63) <= int(value) < 2**63)
            raise _too_large(name, row) from None
    if kinds <= {"int", "float"}:
        for row, value in enumerate(values if "int" in kinds else ()):
            if _kind(type(value)) == "int" and abs(int(value)) > _EXACT_IN_FLOAT:
                raise InputError(
                    f"row {row:,} of {name} would be rounded among floats; use one type"
                )
        return np.array(values, np.float64)
    if kinds == {"bytes"}:
        values = [value.decode("utf-8", "surrogateescape") for value in values]
    if kinds in ({"bytes"}, {"text"}):
        texts = [value if isinstance(value, str) else str(value) for value in values]
        return checked_strings(encoded(texts, name), name)
    # pandas marks a missing string with NaN.
    listed = [_kind(type(v)) if not (type(v) is float and v != v) else None for v in values]
    row = listed.index(None if None in listed else next(k for k in listed if k != listed[0]))
    raise InputError(
        f"row {row:,} of {name} is {values[row]!r:.60}; give only numbers or only strings, "
        "with none missing"
    )


def _kind(cls: type) -> str | None:
    if issubclass(cls, int | np.integer | np.bool_):
        return "int"
    if issubclass(cls, float | np.float32 | np.float16):
        return "float"
    return "text" if prints_as_itself(cls) else "bytes" if issubclass(cls, bytes) else None


def prints_as_itself(cls: type) -> bool:
    """Whether `str` loses nothing of such a value. A result of imagehash prints as its hex."""
    return issubclass(cls, str | PurePath | UUID) or cls.__name__ == "ImageHash"


def encoded(values: Sequence[str], name: str) -> Strings:
    if not _survives("\0".join(values)):
        row = next(row for row, value in enumerate(values) if not _survives(value))
        raise InputError(f"row {row:,} of {name} has a lone surrogate, which UTF-8 cannot hold")
    return Strings.from_list(values)


def integers_in(strings: Strings) -> np.ndarray | None:
    """Integers if each value is written just as one prints, so that "007" stays a string."""
    from hashindex.kernels.jit import read_only
    from hashindex.kernels.text.parsing import parse_integers

    text, offsets = read_only(strings.text), read_only(strings.offsets)
    values = np.empty(len(strings), np.int64)
    return values if parse_integers(text, offsets, False, values) < 0 else None


def integers_or_strings(strings: Strings) -> Column:
    integers = Spool(np.int64)
    for start, stop in spans(len(strings), ROWS_AT_ONCE):
        if (part := integers_in(strings[start:stop])) is None:
            return strings
        integers.append(part)
    return integers.finish()


def _survives(value: str) -> bool:
    if value.isascii():
        return True
    try:
        return value.encode("utf-8", "surrogateescape").decode("utf-8", "surrogateescape") == value
    except UnicodeEncodeError:
        return False


def _mask_for_ids(name: str) -> InputError:
    """Read as numbers, a mask would name rows 0 and 1."""
    return InputError(f"{name} must list ids, not a mask of booleans; pass ids[mask]")


def _too_large(name: str, row: int) -> InputError:
    return InputError(
        f"row {row:,} of {name} does not fit in a signed 64-bit integer; give the values as strings"
    )
