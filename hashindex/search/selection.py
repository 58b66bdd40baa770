"""The rows that a search may return: a snapshot's live rows that pass a filter."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from hashindex.search.filters import Filter
from hashindex.store import masks
from hashindex.store.segment import Segment
from hashindex.store.snapshot import Snapshot


@dataclass(frozen=True, eq=False)
class SelectedSegment:
    segment: Segment
    start: int  # the position of its first row
    mask: np.ndarray | None  # None for every row
    n_allowed: int

    @classmethod
    def of(cls, segment: Segment, start: int, mask: np.ndarray | None) -> SelectedSegment:
        if mask is None or mask is segment.live:
            return cls(segment, start, mask, segment.record.n_live)
        mask.flags.writeable = False  # as a stored mask is, so that kernels compile once
        return cls(segment, start, mask, masks.count_rows(mask))


@dataclass(frozen=True, eq=False)
class Selection:
    snapshot: Snapshot
    filter: Filter
    segments: tuple[SelectedSegment, ...]  # those that have an allowed row, oldest first
    is_narrowed: bool = False  # whether it has fewer rows than its filter allows

    @classmethod
    def of(cls, snapshot: Snapshot, row_filter: Filter, first_position: int = 0) -> Selection:
        starts = (first_position + start for start in snapshot.starts)
        every = map(
            SelectedSegment.of,
            snapshot.segments,
            starts,
            row_filter.row_masks(snapshot),
            strict=False,
        )
        return cls(snapshot, row_filter, tuple(each for each in every if each.n_allowed))

    @property
    def n_rows(self) -> int:
        return sum(each.n_allowed for each in self.segments)

    def narrowed(self, row_masks: Mapping[int, np.ndarray]) -> Selection:
        """Fewer rows, given by row masks for segments' starts. A segment without one has none."""
        segments = (
            SelectedSegment.of(each.segment, each.start, row_masks[each.start])
            for each in self.segments
            if each.start in row_masks
        )
        with_rows = tuple(each for each in segments if each.n_allowed)
        return replace(self, segments=with_rows, is_narrowed=True)

    def verify_rows(self) -> None:
        """Check what chose the rows and what names them against their checksums."""
        for segment in self.snapshot.segments:
            filtered = (segment.attributes[name] for name in self.filter.attribute_names)
            segment.verify(segment.ids, *filtered)

    def verify_codes(self, occasion: str | None = None) -> None:
        """Check what the Hamming engine reads, once for any one `occasion`."""
        for segment in (each.segment for each in self.segments):
            segment.verify(segment.codes, segment.tables, occasion=occasion)

    def each_segment(self) -> list[Selection]:
        return [replace(self, segments=(each,)) for each in self.segments]
