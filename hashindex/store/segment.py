"""An open segment: an immutable run of rows, with one attribute for each group of its arrays."""

import mmap
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import is_dataclass
from functools import cached_property

import numpy as np

from hashindex.runtime.threads import spans
from hashindex.store import columns, masks
from hashindex.store.arrays.attributes import Attribute
from hashindex.store.arrays.codes import Codes
from hashindex.store.arrays.declaration import Reader
from hashindex.store.arrays.hash_tables import HashTables
from hashindex.store.arrays.ids import StoredIds, Wanted
from hashindex.store.arrays.inverted_file import InvertedFile
from hashindex.store.arrays.live_rows import LiveRows
from hashindex.store.arrays.norms import Norms
from hashindex.store.arrays.quantised import QuantisedRows
from hashindex.store.arrays.source_rows import SourceRows
from hashindex.store.arrays.vectors import StoredVectors
from hashindex.store.manifest import Manifest, SegmentRecord
from hashindex.store.parts import OpenPart

_SCATTERED_PAGES = 8  # are read in order in the time that one takes at random
_READS_AN_ID = 16  # in a binary search


class Segment:
    """A group that the segment lacks is None, and so is `live` until a row is deleted."""

    def __init__(
        self, manifest: Manifest, record: SegmentRecord, parts: Mapping[str, OpenPart]
    ) -> None:
        self.record, self.part = record, parts[record.part.name]
        self._manifest = manifest
        self.n_rows, self.n_bits = n_rows, n_bits = record.n_rows, manifest.n_bits
        reader = Reader(self.part)
        self.codes = Codes.open(reader, n_rows, n_bits)
        self.tables = HashTables.open(reader, self.codes, record.key_bits)
        self.n_tables = self.tables.n_tables if self.tables else 0
        self.vectors = StoredVectors.open(reader, manifest, n_rows)
        self.norms = Norms.open(reader, manifest, n_rows)
        self.ids = StoredIds.open(reader, manifest, record)
        self.source_rows = SourceRows.open(reader, manifest, record)
        self.attributes = {
            name: Attribute.open(reader, manifest, name, n_rows) for name in manifest.attributes
        }
        self.quantised = QuantisedRows.open(reader, manifest, n_rows)
        self.inverted_file = InvertedFile.open(reader, manifest, n_rows)
        reader.finish()
        self._live_part = parts[record.live.name] if record.live else None
        self.live = LiveRows.open(self._live_part, n_rows).mask if self._live_part else None

    def for_reads(self, n_reads: float) -> Segment:
        """The segment as it is best mapped for this many reads at random places."""
        is_few = n_reads * _SCATTERED_PAGES * mmap.PAGESIZE < self.part.n_bytes
        return (is_few and self._scattered) or self

    @cached_property
    def _scattered(self) -> Segment | None:
        if (part := self.part.scattered) is None:
            return None
        parts = {each.folder.name: each for each in (part, self._live_part) if each}
        return Segment(self._manifest, self.record, parts)

    def verify(self, *groups: object, occasion: str | None = None) -> None:
        """Check some groups or arrays and the live rows, once for any one `occasion`.

        Work that reads all of them anyway calls this first, so that damage does not spread.
        """
        self.part.verify(_arrays_in(groups), occasion)
        if self._live_part:
            self._live_part.verify(self._live_part.values(), occasion)

    @property
    def is_outdated(self) -> bool:
        """Whether it lacks what format 2 added for speed: quantised rows, or a value index."""
        if self.vectors is not None and self.quantised is None:
            return True
        return any(each.lacks_index(self.n_rows) for each in self.attributes.values())

    def row_batches(self, mask: np.ndarray | None) -> Iterator[np.ndarray]:
        """The rows of a mask, in order."""
        for span in spans(self.n_rows, columns.BATCH_ROWS):
            if len(rows := masks.rows_of(mask, *span)):
                yield rows

    def find(self, wanted: Wanted) -> np.ndarray:
        """The live row that has each id, or −1."""
        rows = self.for_reads(_READS_AN_ID * len(wanted.ids)).ids.find(wanted)
        if self.live is not None:
            rows[~masks.has_rows(self.live, np.maximum(rows, 0))] = -1
        return rows


def _arrays_in(groups: Iterable[object]) -> Iterator[np.ndarray]:
    for group in groups:
        if isinstance(group, np.ndarray):
            yield group
        elif is_dataclass(group):
            yield from _arrays_in(vars(group).copy().values())
