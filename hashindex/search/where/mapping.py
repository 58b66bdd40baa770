"""Reads a filter from a dict: for each attribute a value, a list of values or a range."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hashindex.errors import InputError
from hashindex.search.where.conditions import AllOf, AnyOf, Condition, IsNull
from hashindex.search.where.operands import Operand
from hashindex.store import kinds


def mapping_conditions(attributes: Mapping[str, str], where: Mapping[Any, Any]) -> list[Condition]:
    return [_condition(Operand(attributes, name), wanted) for name, wanted in where.items()]


def _condition(operand: Operand, wanted: Any) -> Condition:
    name, kind = operand.name, operand.kind
    if type(wanted) in (int, str):  # the usual case, ahead of the slower tests
        return operand.one_of([wanted])
    if isinstance(wanted, Mapping) or (isinstance(wanted, slice) and wanted.step is not None):
        raise InputError(
            f"the condition for {name!r} must be a value, a list of values or a (low, high) "
            f"tuple, not {wanted!r:.60}"
        )
    if isinstance(wanted, np.ndarray):
        wanted = list(wanted.ravel()) if wanted.dtype.kind == "M" else wanted.tolist()
    if isinstance(wanted, range) and wanted and wanted.step == 1 and kind == kinds.INT:
        wanted = wanted[0], wanted[-1]
    if kind == kinds.TEXT and isinstance(wanted, tuple) and len(wanted) == 2 and None not in wanted:
        raise InputError(
            f"{wanted!r:.60} could be two values of {name!r} or a range; give a list for the "
            "values, or slice(low, high) for the inclusive range"
        )
    if isinstance(wanted, slice):
        return _range(operand, wanted.start, wanted.stop)
    if isinstance(wanted, tuple):
        if len(wanted) != 2 or kind == kinds.TAGS:
            raise InputError(
                f"a tuple for {name!r} is a range of two ends; give several values as a list"
            )
        return _range(operand, *wanted)
    is_single = isinstance(wanted, str | bytes) or not hasattr(wanted, "__iter__")
    listed = [wanted] if is_single else list(wanted)
    values = [value for value in listed if value is not None]
    condition = operand.one_of(values)
    return condition if len(values) == len(listed) else AnyOf((condition, IsNull(name)))


def _range(operand: Operand, low: Any, high: Any) -> Condition:
    if low is None and high is None:
        return AllOf(())
    condition = operand.between(low, high)
    is_closed = low is not None and high is not None and operand.kind != kinds.NULL
    if is_closed and operand.stored(low) > operand.stored(high):
        raise InputError(
            f"the range for {operand.name!r} runs from {low!r} down to {high!r}; swap its ends"
        )
    return condition
