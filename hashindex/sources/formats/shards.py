"""Several arrays as one, each after the other."""

from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import xxhash

from hashindex.errors import InputError
from hashindex.sources.formats.packing import CF_ATTRIBUTES
from hashindex.sources.matrix import Matrix


class Shards(Matrix):
    """Matrices of one width and type, read as one."""

    def __init__(self, parts: list[Matrix], name: str) -> None:
        first = parts[0]
        for part in parts:
            if not part.shape or _form(part) != _form(first):
                raise InputError(
                    f"{part.name} has {_form(part)}, where {first.name} has {_form(first)}; "
                    "give shards of one width and type"
                )
        self._parts, self._starts = parts, [0, *accumulate(part.shape[0] for part in parts)]
        self.name, self.shape = name, (self._starts[-1], *first.shape[1:])
        self.dtype = np.result_type(*{part.dtype for part in parts})
        self.attributes = first.attributes
        self.scratch_bytes = max(part.scratch_bytes for part in parts)

    def read(self, start: int, stop: int) -> np.ndarray:
        rows = np.empty((stop - start, *self.shape[1:]), self.dtype)
        for part, (first, last) in zip(self._parts, pairwise(self._starts), strict=True):
            if (low := max(start, first)) < (high := min(stop, last)):
                rows[low - start : high - start] = part.read(low - first, high - first)
        return rows

    def take(self, rows: np.ndarray, max_rows: int) -> np.ndarray:
        taken = np.empty((len(rows), *self.shape[1:]), self.dtype)
        cuts = pairwise(rows.searchsorted(self._starts))
        for part, first, (low, high) in zip(self._parts, self._starts, cuts, strict=False):
            if low < high:
                taken[low:high] = part.take(rows[low:high] - first, max_rows)
        return taken

    def fingerprint(self) -> str:
        return xxhash.xxh3_128_hexdigest(" ".join(p.fingerprint() for p in self._parts).encode())

    def version(self) -> str:
        return " ".join(part.version() for part in self._parts)

    def location(self) -> dict[str, Any]:
        places = [part.location() or {} for part in self._parts]
        return places[0] | {"source": [place["source"] for place in places]}


def _form(part: Matrix) -> str:
    packing = [f", {key}={part.attributes[key]}" for key in CF_ATTRIBUTES if key in part.attributes]
    kind = {"f": "floats", "U": "strings"}.get(part.dtype.kind, part.dtype.name)
    return f"rows of {'×'.join(map(str, part.shape[1:])) or 1} {kind}{''.join(packing)}"
