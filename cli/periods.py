"""--where on dates and timestamps. A value stands for its whole year, month, day or minute."""

import re

import click

_TIME = re.compile(r"(\d{4}(?:-\d\d(?:-\d\d(?:[T ]\d\d[\d:.]*)?)?)?)(Z|[-+]\d\d:?\d\d)?")


def time_filter(name: str, operator: str, text: str) -> str:
    """The condition in SQL."""
    quoted = '"{}"'.format(name.replace('"', '""'))
    if operator not in ("=", "=="):
        start, end = _period(text)
        bound = start if operator in ("<", ">=") else end
        return f"{quoted} {'<' if operator.startswith('<') else '>='} '{bound}'"
    choices = []
    for choice in text.split(","):
        low, dots, high = (part.strip() for part in choice.partition(".."))
        ends = (">=", low), ("<=", high if dots else low)
        if low and high and _period(low)[0] >= _period(high)[1]:
            raise bad_where(f"the range {choice} runs backwards; swap its ends")
        tests = [time_filter(name, sign, end) for sign, end in ends if end or not (low or high)]
        choices.append(" and ".join(tests))
    return " or ".join(choices)


def _period(text: str) -> tuple[str, str]:
    """Its first moment, and the first that follows it."""
    import numpy as np

    try:
        if not (found := _TIME.fullmatch(text.strip("\"'"))):
            raise ValueError
        start = np.datetime64(found[1])
    except ValueError:
        raise bad_where(f"{text!r} is not an ISO date or time such as 2024-03-01") from None
    step = np.ones((), start.dtype.str.replace("M8", "m8"))  # one of its own unit
    moments = np.array([start, start + step], np.promote_types(start.dtype, "M8[s]"))
    first, after = (f"{moment}{found[2] or ''}" for moment in moments)
    return first, after


def bad_where(message: str) -> click.BadParameter:
    return click.BadParameter(message, param_hint="--where")
