"""Which of some duplicates is best kept."""

from itertools import takewhile
from typing import Any

import numpy as np

from hashindex.errors import InputError
from hashindex.search.records import values_at
from hashindex.search.where.operands import kind_named
from hashindex.store import columns, kinds
from hashindex.store.snapshot import Snapshot

Rule = tuple[str, tuple[str, ...]]  # "max" or "min", of the product of some attributes

_OF_IMAGES: list[Rule] = [("max", ("width", "height")), ("max", ("bytes",))]


class Preference:
    """`keep`, checked. Later rules break the ties of earlier ones, and age breaks the rest."""

    def __init__(self, snapshot: Snapshot, keep: Any) -> None:
        self._snapshot, manifest = snapshot, snapshot.manifest
        if keep is None:
            sizes = {manifest.attributes.get(name) for _, names in _OF_IMAGES for name in names}
            self._rules = _OF_IMAGES if manifest.image_hash and sizes == {"int"} else []
        else:
            given = keep if isinstance(keep, list | tuple) else [keep]
            rules = [None if each == "first" else self._rule(each) for each in given]
            # No two rows are of one age, so rules after "first" have no tie to break.
            self._rules = list(filter(None, takewhile(bool, rules)))

    def order(self, lims: np.ndarray, positions: np.ndarray) -> np.ndarray | slice:
        """What sorts each group, which is in the order of adding, from the most preferred row."""
        if not self._rules:
            return slice(None)
        keys = [np.arange(len(lims) - 1).repeat(np.diff(lims))]
        for end, names in self._rules:
            values, nulls = zip(*(self._values(name, positions) for name in names), strict=True)
            ranks = np.unique(np.multiply.reduce(values), return_inverse=True)[1]
            keys.append(
                np.where(np.any(nulls, axis=0), len(ranks), -ranks if end == "max" else ranks)
            )
        return np.lexsort(keys[::-1])

    def _rule(self, text: Any) -> Rule:
        end, _, name = text.partition(":") if isinstance(text, str) else ("", "", "")
        if end not in ("max", "min") or not name:
            raise InputError(
                f"keep is 'first', or max: or min: and an attribute, as 'max:bytes'; not {text!r}"
            )
        kind = kind_named(self._snapshot.manifest.attributes, name)
        if kind in (kinds.TAGS, kinds.JSON):
            raise InputError(
                f"{name!r} holds {kind.holds}, with no order; keep by another attribute"
            )
        return end, (name,)

    def _values(self, name: str, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """With a flag for each null."""
        snapshot = self._snapshot
        for segment in snapshot.segments:
            segment.verify(segment.attributes[name])  # damage must not choose the rows
        _, (column, present) = values_at(snapshot, positions, [name])[0]
        is_null = np.zeros(len(positions), bool) if present is None else ~present
        return columns.to_array(column), is_null
