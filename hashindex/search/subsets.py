"""Some of a selection's rows, named by position, for work that searches fewer rows as it goes."""

import numpy as np

from hashindex.runtime.threads import cached_property
from hashindex.search.engines import Engines
from hashindex.store import masks
from hashindex.store.snapshot import Snapshot


class Subset:
    """`row_masks` has a mask for the start of each selected segment."""

    def __init__(self, whole: Engines, row_masks: dict[int, np.ndarray]) -> None:
        self._whole, self._masks = whole, row_masks

    @classmethod
    def at(cls, whole: Engines, positions: np.ndarray) -> "Subset":
        return cls(
            whole,
            {
                each.start: masks.mask_of(positions, each.segment.n_rows, each.start)
                for each in whole.selection.segments
            },
        )

    @cached_property
    def engines(self) -> Engines:
        return self._whole.over(self._whole.selection.narrowed(self._masks))

    def without(self, positions: np.ndarray) -> "Subset":
        gone = Subset.at(self._whole, positions)._masks
        return Subset(self._whole, {at: mask & ~gone[at] for at, mask in self._masks.items()})

    def has(self, positions: np.ndarray) -> np.ndarray:
        flags = np.zeros(len(positions), bool)
        for each in self._whole.selection.segments:
            rows = positions - each.start
            here = (rows >= 0) & (rows < each.segment.n_rows)
            flags[here] = masks.has_rows(self._masks[each.start], rows[here])
        return flags


def codes_at(snapshot: Snapshot, positions: np.ndarray) -> np.ndarray:
    if len(snapshot.segments) == 1:
        return snapshot.segments[0].codes.packed.take(positions, axis=0)
    codes = np.empty((len(positions), -(-snapshot.manifest.n_bits // 8)), np.uint8)
    for segment, slots, rows in snapshot.by_segment(positions):
        codes[slots] = segment.codes.packed.take(rows, axis=0)
    return codes
