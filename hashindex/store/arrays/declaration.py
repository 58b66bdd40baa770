"""How a group declares an array, and how a stored part is held to the declarations."""

from typing import Protocol

import numpy as np

from hashindex.errors import DamagedIndexError
from hashindex.store.files import Shape, damaged
from hashindex.store.parts import OpenPart


class Declare[A](Protocol):
    """`Draft.create` or `Reader.require`.

    An array `steers` if a search trusts it to say which rows to visit, and it is small beside them.
    It is then checked against its checksum on opening, whatever its size.
    """

    def __call__(self, name: str, dtype: str, shape: Shape, *, steers: bool = False) -> A: ...


class Reader:
    """Hands out a part's arrays. Kernels trust shapes, so each must be as its group declares."""

    def __init__(self, part: OpenPart) -> None:
        self._part, self._undeclared = part, set(part)

    def __contains__(self, name: str) -> bool:
        return name in self._part

    def require(self, name: str, dtype: str, shape: Shape, *, steers: bool = False) -> np.ndarray:
        """The array, if it has this type and shape. An extent of None may be any."""
        array = self._part.get(name)
        if array is None or array.dtype != dtype or array.ndim != len(shape):
            raise self.fault(name)
        if any(
            wanted not in (None, found) for wanted, found in zip(shape, array.shape, strict=True)
        ):
            raise self.fault(name)
        if steers:
            self._part.verify([array], "opening")
        self._undeclared.discard(name)
        return array

    def extent(self, name: str, axis: int = 0) -> int:
        """An array's extent, for the groups whose shapes only their writer knew."""
        if name not in self._part or self._part[name].ndim <= axis:
            raise self.fault(name)
        return self._part[name].shape[axis]

    def ignore(self, *names: str) -> None:
        """Allow arrays that nothing reads."""
        self._undeclared.difference_update(names)

    def finish(self) -> None:
        """Refuse any array that no group has declared."""
        if self._undeclared:
            raise self.fault(min(self._undeclared))

    def fault(self, name: str) -> DamagedIndexError:
        return damaged(self._part.folder, f"does not hold the array {name} as its manifest implies")
