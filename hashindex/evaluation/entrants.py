"""Turns the methods and code lengths that a user names into hashers."""

from collections.abc import Iterable, Mapping
from dataclasses import fields
from typing import Any

from hashindex.errors import InputError
from hashindex.hashers.base import METRICS, Hasher
from hashindex.hashers.registry import METHODS
from hashindex.validation import one_of

_SHARED = ("n_bits", "metric")  # parameters that a method's name leaves out


def as_list(values: Any) -> list[Any]:
    """One value or several."""
    return (
        list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    )


def entrants(
    methods: Any, bits: Any, metric: str | None, random_state: int | None, n_features: int
) -> tuple[list[tuple[str, Hasher]], str]:
    """Named hashers, checked so that none fails after others have run, and their one metric."""
    if isinstance(methods, Mapping):
        named = [(str(name), _hasher(method, random_state)) for name, method in methods.items()]
    else:
        hashers = [_hasher(method, random_state) for method in as_list(methods)]
        named = [(_name(hasher, random_state), hasher) for hasher in hashers]
    asked = {h.metric_ if h.is_fitted else h.metric for _, h in named}
    asked = (asked | {metric and one_of(metric, "metric", METRICS)}) - {None}
    if len(asked) > 1:
        raise InputError("the hashers and metric= name different metrics; compare one at a time")
    metric = asked.pop() if asked else None
    lengths, expanded = as_list(bits), []
    for name, hasher in named:
        if hasher.is_fitted:
            hasher.check_width(n_features)
            expanded.append((name, hasher))
            continue
        for n_bits in [hasher.n_bits] if hasher.n_bits else lengths:
            copy = hasher.checked().set_params(n_bits=n_bits, metric=metric).checked()
            expanded.append((name, copy.set_params(n_bits=copy.code_length(n_features))))
    if not expanded:
        raise InputError("there is nothing to evaluate; give at least one method and code length")
    return expanded, metric or "l2"


def _hasher(method: Any, random_state: int | None) -> Hasher:
    if isinstance(method, Hasher):
        return method if method.is_fitted else method.checked()
    if not isinstance(method, str):
        raise InputError(f'a method is a name such as "ash" or a hasher, not {method!r}')
    name, _, objective = method.partition(":")
    hasher = METHODS[one_of(name.strip(), "method", METHODS)](random_state=random_state)
    if objective:
        hasher.set_params(objective=objective.strip())
    return hasher.checked()


def _name(hasher: Hasher, random_state: int | None) -> str:
    """Such as "ash:paper" or "ash(hidden_units=0)": whatever differs from the defaults."""
    usual = {field.name: field.default for field in fields(hasher)} | {"random_state": random_state}
    changed = {
        name: value
        for name, value in hasher.get_params().items()
        if name not in _SHARED and value != usual[name]
    }
    objective = f":{changed.pop('objective')}" if "objective" in changed else ""
    others = ", ".join(f"{name}={value}" for name, value in changed.items())
    return type(hasher).__name__.lower() + objective + (others and f"({others})")
