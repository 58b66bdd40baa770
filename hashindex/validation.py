"""Checks of scalar arguments."""

import importlib
import operator
import os
from collections.abc import Collection
from numbers import Real
from pathlib import Path
from types import ModuleType
from typing import Any

from hashindex.errors import InputError, LimitError, MissingExtraError


def whole_number(value: Any, name: str, least: int, most: int | None = None) -> int:
    try:
        if isinstance(value, bool):
            raise TypeError
        number = operator.index(value)
    except TypeError:
        raise InputError(f"{name} must be a whole number, not {value!r}") from None
    if number < least:
        raise InputError(f"{name} must be at least {least}, not {number}")
    if most is not None and number > most:
        raise LimitError(f"{name} is {number:,}, and the limit is {most:,}")
    return number


def real_number(value: Any, name: str, least: float, most: float) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not least <= float(value) <= most:
        raise InputError(f"{name} must be a number from {least:g} to {most:g}, not {value!r}")
    return float(value)


def one_of(value: Any, name: str, choices: Collection[str]) -> str:
    """The choice that `value` names, in any letter case."""
    if isinstance(value, str) and (choice := value.lower()) in choices:
        return choice
    raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


def refuse_unused(case: str, **options: Any) -> None:
    """Refuse those of the options that are given. `case` is such as "to an array"."""
    for name, value in options.items():
        if value is not None:
            flag = name.replace("_", "-")
            raise InputError(f"{name}= (--{flag}) does not apply {case}; leave it out")


def seconds(value: Any, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not float(value) >= 0:
        raise InputError(f"{name} must be a number of seconds, 0 or more, not {value!r}")
    return float(value)


def index_path(value: Any) -> Path:
    """Absolute, so that a handle survives a change of working folder."""
    text = os.fsdecode(value) if isinstance(value, str | bytes | os.PathLike) else ""
    if not text or "\0" in text:
        raise InputError(f"an index needs the path of a folder, not {value!r:.60}")
    if "://" in text:
        raise InputError(
            "an index must be on a file system, so that it can be mapped; not at a URL"
        )
    return Path(text).expanduser().absolute()


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{purpose} needs {module}; install hashindex with its [{extra}] extra"
        ) from error
