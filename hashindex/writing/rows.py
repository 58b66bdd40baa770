"""The two kinds of rows that go into a new segment: a source's, and an older segment's."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from hashindex.hashers.base import Hasher
from hashindex.runtime.threads import spans
from hashindex.sources.source import Source
from hashindex.store import columns, masks
from hashindex.store.arrays.attributes import Attribute
from hashindex.store.kinds import Kind
from hashindex.store.manifest import Manifest, SegmentRecord
from hashindex.store.segment import Segment
from hashindex.store.values import Values
from hashindex.strings import Column

if TYPE_CHECKING:
    from hashindex.store.from_arrow import NewValues


@dataclass(frozen=True)
class NewRows:
    """Rows `start` to `stop` of a source. The columns cover the whole source."""

    source: Source
    hasher: Hasher | None
    ids: Column | int  # a number is the automatic id of the source's first row
    attributes: Mapping[str, NewValues]
    start: int
    stop: int

    @property
    def n_rows(self) -> int:
        return self.stop - self.start

    @property
    def first_id(self) -> int | None:
        return self.ids + self.start if isinstance(self.ids, int) else None

    def first_source_row(self, manifest: Manifest) -> int:
        """The rows' source is the manifest's last."""
        return sum(source.n_rows for source in manifest.sources[:-1]) + self.start

    def source_row_batches(self, manifest: Manifest) -> Iterator[Column]:
        first = self.first_source_row(manifest)
        return (np.arange(*span) + first for span in spans(self.n_rows, columns.BATCH_ROWS))

    def split(self, size: int) -> list[NewRows]:
        return [replace(self, start=a, stop=b) for a, b in spans(self.stop, size, self.start)]

    def id_batches(self) -> Iterator[Column]:
        for start, stop in spans(self.stop, columns.BATCH_ROWS, self.start):
            if isinstance(self.ids, int):
                yield np.arange(start, stop) + self.ids
            else:
                yield self.ids[start:stop]

    def attribute_batches(self, name: str, kind: Kind) -> Iterator[Values]:
        return self.attributes[name].batches(self.start, self.stop)


@dataclass(frozen=True)
class KeptRows:
    """The rows of a segment that a write leaves alive."""

    segment: Segment
    live: np.ndarray | None
    n_rows: int
    hasher: Hasher | None = None  # a new model, fitted once the rows were verified, to encode them

    @classmethod
    def of(cls, segment: Segment, dropped: np.ndarray | None = None) -> KeptRows:
        """`dropped` are live rows, each listed once."""
        if dropped is None or not len(dropped):
            return cls(segment, segment.live, segment.record.n_live)
        return cls.without(segment, masks.mask_of(dropped, segment.n_rows), len(dropped))

    @classmethod
    def without(cls, segment: Segment, dropped: np.ndarray, n_dropped: int) -> KeptRows:
        """`dropped` is a mask of that many live rows."""
        live = masks.whole_mask(segment.live, segment.n_rows) & ~dropped
        return cls(segment, live, segment.record.n_live - n_dropped)

    @property
    def record(self) -> SegmentRecord:
        return self.segment.record

    @property
    def first_id(self) -> int | None:
        return self.record.first_id if self.live is None else None

    def id_batches(self) -> Iterator[Column]:
        return map(self.segment.ids.take, self.segment.row_batches(self.live))

    def attribute_batches(self, name: str, kind: Kind) -> Iterator[Values]:
        """The write may be the one that brings the attribute, or that settles its kind."""
        attribute = replace(self.segment.attributes.get(name, Attribute(kind)), kind=kind)
        for rows in self.segment.row_batches(self.live):
            yield from (values for _, values in attribute.batches(rows))

    def first_source_row(self, manifest: Manifest) -> int | None:
        return self.record.first_source_row if self.live is None else None

    def source_row_batches(self, manifest: Manifest) -> Iterator[Column]:
        assert self.segment.source_rows
        return map(self.segment.source_rows.take, self.segment.row_batches(self.live))

    def verify(self, root: Path) -> None:
        """Before the rows are copied: damage must not get a fresh checksum."""
        self.record.part.verify(root)
        if self.record.live:
            self.record.live.verify(root)

    @property
    def vectors(self) -> Source:
        return _StoredVectors(self.segment, self.live)


class _StoredVectors(Source):
    kind, name = "vectors", "the index"

    def __init__(self, segment: Segment, live: np.ndarray | None) -> None:
        self._segment, self._live = segment, live
        self.n_rows = segment.n_rows if live is None else masks.count_rows(live)
        assert segment.vectors
        self._stored = segment.vectors.values
        self.width = self._stored.shape[1]
        self.bytes_per_row = 8 * self.width

    @cached_property
    def _rows(self) -> np.ndarray:
        return masks.rows_of(self._live, 0, self._segment.n_rows)

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.take(np.arange(start, stop), 0)

    def take(self, rows: np.ndarray, max_bytes: int) -> np.ndarray:
        stored_rows = rows if self._live is None else self._rows[rows]
        return np.asarray(self._stored[stored_rows], np.float32)

    def fingerprint(self) -> str:
        return f"{self._segment.record.part.name} {self.n_rows}"


Rows = NewRows | KeptRows
