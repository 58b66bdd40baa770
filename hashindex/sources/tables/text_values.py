"""Reads a column of text as the numbers, booleans, times or tags that it spells."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from itertools import filterfalse, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hashindex.errors import InputError
from hashindex.sources.io.spool import ArrowSpool
from hashindex.sources.tables.arrow import from_column, to_strings
from hashindex.sources.tables.values import integers_in

_NUMBER = r"-?(?:(?:0|[1-9]\d{0,14})(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?|-?inf"
_LOCAL_NUMBER = r"-?\d+,\d+|-?\d{1,3}(?:[,\s]\d{3})+(?:[.,]\d+)?|-?[\d.]+,\d+"
_THOUSANDS = r"-?[1-9]\d{0,2},\d{3}"
_GAP = r"(?i:|n/?a|nan|nat|null|none)"
_PLACEHOLDER = r"\D*|#DIV/0!|\+[\d.]{1,6}"
_TIMES = (pa.date32(), *(pa.timestamp(unit, tz) for unit in ("us", "ns") for tz in (None, "UTC")))
_TAG = re.compile(r"""'[^'\\]*'|"(?:[^"\\]|\\.)*\"""")
_TAGS = re.compile(rf"\[(?:\s*(?:{_TAG.pattern}),?)*\s*\]")  # as JSON, Python or NumPy prints them
_SAMPLE = 100


def typed(column: Any, name: str, decimal_commas: bool, times_only: bool = False) -> Any:
    """A chunked array of strings as the first type that holds them all. Gaps are then null.

    Numbers with a few flaws are refused: as strings they would compare wrongly, unnoticed.
    """
    sample = _first_values(column)
    if not sample:
        return column if times_only else pa.chunked_array([pa.nulls(len(column))])
    readers: list[Callable[[Any], Any]] = []
    if re.match(r"\d{4}-\d\d-\d\d", sample[0]):
        readers += [lambda chunk, kind=kind: chunk.cast(kind) for kind in _TIMES]
    elif times_only:
        return column
    elif all(map(_TAGS.fullmatch, sample)):
        readers.append(_tags)
    elif all(value.lower() in ("true", "false") for value in sample):
        readers.append(lambda chunk: chunk.cast(pa.bool_()))
    elif decimal_commas and has_decimal_commas(sample):
        readers.append(lambda chunk: floats(chunk, True))
    elif all(re.fullmatch(rf"{_NUMBER}|-?[1-9]\d*", value) for value in sample):
        is_float = any("." in value for value in sample) and all(
            map(re.compile(_NUMBER).fullmatch, sample)
        )
        readers += [floats] if is_float else [_integers, _exact_floats]
    for read in readers:
        with suppress(ValueError):
            spool = ArrowSpool()
            for chunk in column.chunks:
                try:
                    spool.append({0: read(chunk)})
                except ValueError:  # as pyarrow's ArrowInvalid is
                    spool.append({0: read(pc.if_else(_matches(chunk, _GAP), None, chunk))})
            return pa.chunked_array([part[0] for part in spool.finish()])
    if not times_only:
        _refuse_flawed_numbers(column, sample, name)
    return column


def _first_values(column: Any) -> list[str]:
    for chunk in column.chunks:
        for start in range(0, len(chunk), 10 * _SAMPLE):
            values = to_strings(chunk[start : start + 10 * _SAMPLE]).tolist()
            if filled := list(islice(filterfalse(re.compile(_GAP).fullmatch, values), _SAMPLE)):
                return filled
    return []


def has_decimal_commas(sample: list[str]) -> bool:
    """Whether numbers have commas that cannot all be marks between thousands."""
    commas = [value for value in sample if "," in value and not re.fullmatch(_THOUSANDS, value)]
    are_numbers = (re.fullmatch(_NUMBER, value.replace(",", ".")) for value in sample)
    return bool(commas) and "." not in "".join(sample) and all(are_numbers)


def floats(strings: Any, decimal_commas: bool = False) -> Any:
    if decimal_commas:  # a point would then mark thousands, and is refused
        strings = pc.replace_substring(pc.replace_substring(strings, ".", "?"), ",", ".")
    return strings.cast(pa.float64())


def _integers(chunk: Any) -> Any:
    present = chunk.fill_null("0") if chunk.null_count else chunk
    if (values := integers_in(to_strings(present))) is None:
        raise ValueError
    found = from_column(values)
    return pc.if_else(chunk.is_valid(), found, None) if chunk.null_count else found


def _tags(chunk: Any) -> Any:
    def listed(text: str) -> list[str]:
        if not _TAGS.fullmatch(text):
            raise ValueError
        return [json.loads(tag) if tag[0] == '"' else tag[1:-1] for tag in _TAG.findall(text)]

    lists = [listed(text) if text else None for text in to_strings(chunk).tolist()]
    return pa.array(lists, pa.list_(pa.string()))


def _exact_floats(chunk: Any) -> Any:
    """Where no fraction is in sight, 007 is a code and a long integer must not be rounded."""
    if not pc.all(_matches(chunk, _NUMBER), min_count=0).as_py():
        raise ValueError
    return floats(chunk)


def _matches(strings: Any, pattern: str) -> Any:
    return pc.match_substring_regex(strings, f"^(?:{pattern})$")


def _refuse_flawed_numbers(column: Any, sample: list[str], name: str) -> None:
    sample = [value for value in sample if not re.fullmatch(r"#[A-Z/0]+[!?]?", value)]
    if 2 * sum(bool(re.fullmatch(f"{_NUMBER}|{_LOCAL_NUMBER}", v)) for v in sample) < len(sample):
        return
    is_number, is_gap, is_local, is_placeholder = (
        np.asarray(_matches(column, each)) for each in (_NUMBER, _GAP, _LOCAL_NUMBER, _PLACEHOLDER)
    )
    flawed = ~is_number & ~is_gap
    n_fractions = sum("." in value and bool(re.fullmatch(_NUMBER, value)) for value in sample)
    # Codes such as A1 and 007 stand among numbers as text. Placeholders and signs do not.
    if not (is_number.any() and (is_placeholder[flawed].all() or 2 * n_fractions > len(sample))):
        flawed &= is_local
    if flawed.any():
        row = int(flawed.argmax())
        value = to_strings(column[row : row + 1].combine_chunks()).tolist()[0]
        raise InputError(
            f"row {row:,} of {name} holds {value[:40]!r} among numbers; write each as in 1234.5, "
            "or keep all as text with ColumnFile's as_text (--attribute NAME:text)"
        )
