"""Some of a selection's rows, named by position, for work that searches fewer rows as it goes."""

from functools import cached_property

import numpy as np

from hashindex.search.engines import Engines
from hashindex.search.query import Query
from hashindex.search.records import gather_rows, stored_rows
from hashindex.search.selection import Selection
from hashindex.store import masks
from hashindex.store.snapshot import Snapshot


class Subset:
    """`row_masks` has a mask for the start of each selected segment."""

    def __init__(self, whole: Engines, row_masks: dict[int, np.ndarray]) -> None:
        self._whole, self._masks = whole, row_masks

    @classmethod
    def at(cls, whole: Engines, positions: np.ndarray) -> Subset:
        return cls(
            whole,
            {
                each.start: masks.mask_of(positions, each.segment.n_rows, each.start)
                for each in whole.selection.segments
            },
        )

    @cached_property
    def engines(self) -> Engines:
        whole, narrowed = self._whole, self._whole.selection.narrowed(self._masks)
        return whole if narrowed.n_rows == whole.selection.n_rows else whole.over(narrowed)

    def without(self, positions: np.ndarray) -> Subset:
        gone = Subset.at(self._whole, positions)._masks
        return Subset(self._whole, {at: mask & ~gone[at] for at, mask in self._masks.items()})

    def has(self, positions: np.ndarray) -> np.ndarray:
        flags = np.zeros(len(positions), bool)
        for each in self._whole.selection.segments:
            rows = positions - each.start
            here = (rows >= 0) & (rows < each.segment.n_rows)
            flags[here] = masks.has_rows(self._masks[each.start], rows[here])
        return flags


def rows_at(snapshot: Snapshot, positions: np.ndarray, query: Query) -> np.ndarray:
    """Stored rows as the query's engine takes them: codes, or float32 vectors."""
    if len(snapshot.segments) != 1:
        return gather_rows(snapshot, positions, query.is_hamming)
    rows = stored_rows(snapshot.segments[0], query.is_hamming).take(positions, axis=0)
    return rows if query.is_hamming else rows.astype(np.float32, copy=False)


def verify_for(selection: Selection, query: Query) -> None:
    """Check what the query's distances are measured from, so that damage makes no duplicates."""
    if query.is_hamming:
        selection.verify_codes()
    else:
        for each in selection.segments:
            each.segment.verify(each.segment.vectors)
