"""From --where, --filter and --allow to the library's filters."""

import csv
import math
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import click

from .inputs import read_ids
from .periods import bad_where, time_filter

_CONDITION = re.compile(r"\s*(.+?)\s*(<=|>=|==?|<|>)\s*(.*?)\s*", re.DOTALL)
_QUOTED = re.compile(r"""(?:^|(?<=,))\s*("[^"]*"|'[^']*')""")
# Two dots, but neither a path's ../ nor an ellipsis, and not in a quoted value or a list.
_TEXT_RANGE = re.compile(r"""(?!.*\.\..*\.\.)(?=.*\w)[^"',]*(?<![./\\])\.\.(?![./\\])[^"',]*""")
_ISO_DATE = re.compile(r"\d{4}-\d\d(-\d\d([T ]\d\d[\d:.]*(Z|[-+][\d:]+)?)?)?")
_LAST_CHARACTER = chr(sys.maxunicode)


def filters_for(
    index: Any, where: Sequence[str], sql: Sequence[str], allow: str | None
) -> dict[str, Any]:
    """The `where` and `allow` arguments of a search."""
    conditions = conditions_for(index, where, sql)
    allowed = None if allow is None else read_ids(allow, "allow", index)
    return {"where": conditions or None, "allow": allowed}


def conditions_for(index: Any, where: Sequence[str], sql: Sequence[str]) -> list[Any]:
    """Filters, all of which must hold."""
    from hashindex.store import kinds

    filters: list[Any] = list(sql)
    conditions: dict[str, Any] = {}
    for text in where:
        if not (found := _CONDITION.fullmatch(text)) or found[1].endswith("!"):
            raise bad_where(
                f"write {text!r} as NAME=VALUE, NAME=A,B, NAME=LOW..HIGH or NAME>=VALUE"
            )
        name, operator, value = found.groups()
        _refuse_joined_conditions(value, index.attributes)
        if name not in index.attributes:
            known = ", ".join(index.attributes) or "none; store some with build --attribute"
            raise click.ClickException(f"the index has no attribute {name!r}; it has {known}")
        kind = kinds.KINDS[index.attributes[name]]
        if kind.tick_ns:
            filters.append(time_filter(name, operator, value))
        elif kind == kinds.TAGS:  # a row has several, so each --where may ask for another
            filters.append({name: _parse(operator, value, "str")})
        else:
            stored = (
                "str" if kind == kinds.NULL else "int" if kind == kinds.BOOL else kind.stored_as
            )
            new = _parse(operator, value, stored)
            conditions[name] = _both(conditions[name], new) if name in conditions else new
    for name, each in conditions.items():
        filters.append({name: slice(*each) if isinstance(each, tuple) else each})
    return filters


def _refuse_joined_conditions(value: str, attributes: Iterable[str]) -> None:
    """`value` is all that follows the first operator."""
    bare = _QUOTED.sub('""', value)
    compared = r"\s*!?[<=>]"
    if re.search(rf"(\sor[\s(]|\|)[\s(]*\w+{compared}", bare, re.IGNORECASE):
        raise bad_where(
            "conditions cannot be joined with 'or'; for any of several values of one attribute "
            "write NAME=A,B, and otherwise use --filter, as in --filter 'a = 1 or b > 5'"
        )
    names = "|".join(map(re.escape, attributes))
    if names and re.search(rf".[\s&,(]({names}){compared}", bare):
        raise bad_where("give each condition a --where of its own; all of them must hold")


def _date_range(text: str) -> tuple[str | None, str | None]:
    """ISO dates sort as text. A range takes in all of its last day, month or minute."""
    low, high = (end.strip() for end in text.split(".."))
    if re.fullmatch(r"\d*", low + high):
        raise bad_where(f"{text} is a range of numbers, and the attribute holds text")
    if not all(_ISO_DATE.fullmatch(end) for end in (low, high) if end):
        raise bad_where(
            f"{text} could be a value or a range, and a range of text needs ISO dates such as "
            "2024-03-01; put a value in double quotes, or compare other text with >= and <="
        )
    if low and high and low > high + _LAST_CHARACTER:
        raise bad_where(f"the range {text} runs backwards; swap its ends")
    return low or None, high + _LAST_CHARACTER if high else None


def _parse(operator: str, text: str, kind: str) -> list[Any] | tuple[Any, Any]:
    """A list of values, or an inclusive range."""
    if operator in ("=", "=="):
        if kind != "str" and ".." in text:
            low, high = (_value(end, kind) if end.strip() else None for end in text.split("..", 1))
            return low, high
        if _TEXT_RANGE.fullmatch(text):
            return _date_range(text)
        quote = "'" if len(text) > 1 and text[0] == text[-1] == "'" else '"'  # as in SQL
        lines = text.splitlines(keepends=True)
        values = next(csv.reader(lines, quotechar=quote, skipinitialspace=True), [""])
        return [_value(value, kind) for value in values]
    if quoted := _QUOTED.fullmatch(text):
        text = quoted[1][1:-1]
    bound, above = _value(text, kind), operator.startswith(">")
    if not operator.endswith("="):
        if kind == "str":
            raise bad_where("compare strings with =, <= or >=")
        if kind == "int":
            bound = math.floor(bound) + 1 if above else math.ceil(bound) - 1
        else:
            import numpy as np

            number = np.float32 if kind == "float32" and abs(bound) < 3e38 else np.float64
            bound = float(np.nextafter(number(bound), number(math.inf if above else -math.inf)))
    return (bound, None) if above else (None, bound)


def _value(text: str, kind: str) -> Any:
    if kind == "str":
        return text
    if (word := text.strip().lower()) in ("false", "true"):
        return int(word == "true")
    try:
        number = int(word) if re.fullmatch(r"[-+]?\d+", word) else float(word)
        if math.isfinite(number):
            return number
    except ValueError, OverflowError:
        pass
    raise bad_where(f"{text!r} is not a number, and the attribute holds numbers")


def _both(first: Any, second: Any) -> Any:
    if isinstance(first, tuple) and isinstance(second, tuple):
        lows, highs = (
            [end for end in ends if end is not None] for ends in zip(first, second, strict=True)
        )
        if lows and highs and max(lows) > min(highs):
            return []
        return max(lows, default=None), min(highs, default=None)
    if isinstance(first, list) and isinstance(second, list):
        raise bad_where("an attribute has one value; to accept any of several, write NAME=A,B")
    values, (low, high) = (first, second) if isinstance(first, list) else (second, first)
    return [v for v in values if (low is None or low <= v) and (high is None or v <= high)]
