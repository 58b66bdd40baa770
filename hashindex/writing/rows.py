"""The two kinds of rows that go into a new segment: a source's, and an older segment's."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from hashindex.hashers.base import Hasher
from hashindex.runtime.memory import rows_within
from hashindex.runtime.threads import cached_property, spans
from hashindex.sources.base import Source
from hashindex.store import columns, masks
from hashindex.store.files import ArrayFile
from hashindex.store.manifest import Manifest, SegmentRecord
from hashindex.store.segment import Segment
from hashindex.strings import Column
from hashindex.writing.resources import Resources, Tasks
from hashindex.writing.tasks import encode_rows

# A task reads between these many bytes of its source, and a write has this many where it can.
_TASK_BYTES = (8 * 2**20, 256 * 2**20)
_TASKS = 32


def task_rows(n_rows: int, bytes_per_row: int, multiple: int) -> int:
    """Rows for one task. Threads and memory play no part, so a resumed build has the same tasks."""
    least, most = (rows_within(size, bytes_per_row) for size in _TASK_BYTES)
    return -(-min(max(n_rows // _TASKS, least), most) // multiple) * multiple


@dataclass(frozen=True)
class NewRows:
    """Rows `start` to `stop` of a source. The columns cover the whole source."""

    source: Source
    hasher: Hasher | None
    ids: Column | int  # a number is the automatic id of the source's first row
    attributes: Mapping[str, Column]
    start: int
    stop: int

    @property
    def n_rows(self) -> int:
        return self.stop - self.start

    @property
    def first_id(self) -> int | None:
        return self.ids + self.start if isinstance(self.ids, int) else None

    def first_serial(self, manifest: Manifest) -> int:
        """The rows' source is the manifest's last."""
        return sum(source.n_rows for source in manifest.sources[:-1]) + self.start

    def serial_batches(self, manifest: Manifest) -> Iterator[Column]:
        first = self.first_serial(manifest)
        return (np.arange(*span) + first for span in spans(self.n_rows, columns.BATCH_ROWS))

    def split(self, size: int) -> list["NewRows"]:
        return [replace(self, start=a, stop=b) for a, b in spans(self.stop, size, self.start)]

    def id_batches(self) -> Iterator[Column]:
        for start, stop in spans(self.stop, columns.BATCH_ROWS, self.start):
            if isinstance(self.ids, int):
                yield np.arange(start, stop) + self.ids
            else:
                yield self.ids[start:stop]

    def attribute_batches(self, name: str) -> Iterator[Column]:
        for start, stop in spans(self.stop, columns.BATCH_ROWS, self.start):
            yield self.attributes[name][start:stop]

    def code_tasks(
        self, files: Mapping[str, ArrayFile], first_row: int, resources: Resources
    ) -> Tasks:
        source = self.source
        tasks: Tasks = {}
        size = task_rows(self.n_rows, source.bytes_per_row, source.chunk_rows)
        max_bytes = resources.task_bytes(-(-self.n_rows // size))
        for first, stop in spans(self.stop, size, self.start - self.start % size):
            start = max(first, self.start)
            section, row = source.section(start, stop), first_row + start - self.start
            work = partial(encode_rows, section, self.hasher, start, stop, files, row, max_bytes)
            tasks[f"codes {row} {start} {stop}"] = stop - start, work
        return tasks


@dataclass(frozen=True)
class KeptRows:
    """The rows of a segment that a write leaves alive."""

    segment: Segment
    live: np.ndarray | None
    n_rows: int
    hasher: Hasher | None = None  # a new model, fitted once the rows were verified, to encode them

    @classmethod
    def of(cls, segment: Segment, dropped: np.ndarray | None = None) -> "KeptRows":
        """`dropped` are live rows, each listed once."""
        if dropped is None or not len(dropped):
            return cls(segment, segment.live, segment.record.n_live)
        live = masks.full_mask(segment.n_rows) if segment.live is None else segment.live
        live = live & ~masks.mask_of(dropped, segment.n_rows)
        return cls(segment, live, segment.record.n_live - len(dropped))

    @property
    def record(self) -> SegmentRecord:
        return self.segment.record

    @property
    def first_id(self) -> int | None:
        return self.record.first_id if self.live is None else None

    def id_batches(self) -> Iterator[Column]:
        return map(self.segment.ids, self.segment.row_batches(self.live))

    def attribute_batches(self, name: str) -> Iterator[Column]:
        column = self.segment.attributes[name]
        return (columns.take(column, rows) for rows in self.segment.row_batches(self.live))

    def first_serial(self, manifest: Manifest) -> int | None:
        return self.record.first_serial if self.live is None else None

    def serial_batches(self, manifest: Manifest) -> Iterator[Column]:
        return map(self.segment.serials, self.segment.row_batches(self.live))

    def verify(self, root: Path) -> None:
        """Before the rows are copied: damage must not get a fresh checksum."""
        self.record.part.verify(root)
        if self.record.live:
            self.record.live.verify(root)

    @property
    def vectors(self) -> Source:
        return _StoredVectors(self.segment, self.live)

    def code_tasks(
        self, files: Mapping[str, ArrayFile], first_row: int, resources: Resources
    ) -> Tasks:
        anew = NewRows(self.vectors, self.hasher, 0, {}, 0, self.n_rows)
        return anew.code_tasks(files, first_row, resources)

    def copy_rows(self, files: Mapping[str, ArrayFile], first_row: int) -> None:
        for rows in self.segment.row_batches(self.live):
            for name, file in files.items():
                array = self.segment.arrays[name]
                for start, stop in spans(len(rows), rows_within(_TASK_BYTES[0], array[:1].nbytes)):
                    file.write(first_row + start, array.take(rows[start:stop], axis=0))
            first_row += len(rows)


class _StoredVectors(Source):
    kind, name = "vectors", "the index"

    def __init__(self, segment: Segment, live: np.ndarray | None) -> None:
        self._segment, self._live = segment, live
        self.n_rows = segment.n_rows if live is None else masks.count_rows(live)
        self.width = segment.arrays["vectors"].shape[1]
        self.bytes_per_row = 8 * self.width

    @cached_property
    def _rows(self) -> np.ndarray:
        return masks.rows_of(self._live, 0, self._segment.n_rows)

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.take(np.arange(start, stop), 0)

    def take(self, rows: np.ndarray, max_bytes: int) -> np.ndarray:
        stored = self._segment.arrays["vectors"]
        return np.asarray(stored[rows if self._live is None else self._rows[rows]], np.float32)

    def fingerprint(self) -> str:
        return f"{self._segment.record.part.name} {self.n_rows}"


Rows = NewRows | KeptRows
