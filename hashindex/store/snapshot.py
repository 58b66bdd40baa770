"""One committed state of an index, mapped. It outlives the files that later writes remove."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np

from hashindex.errors import DamagedIndexError, StorageError
from hashindex.runtime.progress import Progress
from hashindex.runtime.threads import run_tasks, spans
from hashindex.store import columns
from hashindex.store.arrays.ids import Wanted
from hashindex.store.manifest import Manifest, read_manifest
from hashindex.store.parts import OpenPart
from hashindex.store.segment import Segment
from hashindex.strings import Column, Strings

Parts = dict[str, OpenPart]  # by name


class Snapshot:
    """A position counts rows across the segments, deleted ones too, in the order of adding."""

    def __init__(self, root: Path, manifest: Manifest, mapped: Parts) -> None:
        """`mapped` holds the parts that are open already, and gains those that this opens."""
        self.root, self.manifest = root, manifest
        model = manifest.model.part if manifest.model else None
        for part in reversed(manifest.parts()):  # the newest are the first that a write removes
            if part.name not in mapped:
                mapped[part.name] = part.open(root, check_all=part is model)
        self.parts: Parts = {part.name: mapped[part.name] for part in manifest.parts()}
        self.model = self.parts[model.name] if model else None
        self.segments = [Segment(manifest, each, self.parts) for each in manifest.segments]
        self.starts = [0, *accumulate(segment.n_rows for segment in self.segments)]
        self.n_live = sum(record.n_live for record in manifest.segments)
        self.ids_are_positions = manifest.id_kind != "str" and all(
            record.first_id == start
            for record, start in zip(manifest.segments, self.starts, strict=False)
        )

    def ids_at(self, positions: np.ndarray) -> np.ndarray:
        if self.ids_are_positions:
            return positions
        if len(self.segments) == 1:
            return columns.to_array(self.segments[0].for_reads(len(positions)).ids.take(positions))
        ids = np.empty(len(positions), object if self.manifest.id_kind == "str" else np.int64)
        for segment, slots, rows in self.by_segment(positions):
            ids[slots] = columns.to_array(segment.ids.take(rows))
        return ids

    @cached_property
    def mean_id_bytes(self) -> int:
        """The length of the text of an id; 0 for integers."""
        stored = (getattr(segment.ids, "values", None) for segment in self.segments)
        n_bytes = sum(len(ids.text) for ids in stored if isinstance(ids, Strings))
        return n_bytes // max(1, self.starts[-1])

    def positions_of(self, ids: Column) -> np.ndarray:
        """The position of the live row that has each id, or −1."""
        positions = np.empty(len(ids), np.int64)
        positions.fill(-1)
        for first, stop in spans(len(ids), 4 * columns.BATCH_ROWS):
            wanted, found = Wanted(ids[first:stop]), positions[first:stop]
            for segment, start in zip(self.segments, self.starts, strict=False):
                rows = segment.find(wanted)
                np.add(rows, start, out=found, where=rows >= 0)
        return positions

    def by_segment(self, positions: np.ndarray) -> Iterator[tuple[Segment, np.ndarray, np.ndarray]]:
        """As `split`, with each segment mapped for reading just those rows."""
        for segment, (slots, rows) in zip(self.segments, self.split(positions), strict=True):
            yield segment.for_reads(len(slots)), slots, rows

    def split(self, positions: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each segment, the slots of `positions` that fall in it, and their rows there."""
        for start, stop in pairwise(self.starts):
            (slots,) = ((positions >= start) & (positions < stop)).nonzero()
            yield slots, positions[slots] - start

    def live_codes(self, with_ids: bool = True) -> Iterator[tuple[Column, np.ndarray]]:
        """The ids and codes of the live rows, checked. Without ids, their rows in the segments."""
        for segment in self.segments:
            segment.verify(segment.codes.packed, segment.ids if with_ids else None)
            for rows in segment.row_batches(segment.live):
                ids = segment.ids.take(rows) if with_ids else rows
                yield ids, segment.codes.packed.take(rows, axis=0)

    def n_bytes(self) -> int:
        return sum(part.n_bytes for part in self.parts.values())


@contextmanager
def storage_errors(action: str, root: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        where = f" ({error.filename})" if error.filename else ""
        raise StorageError(f"cannot {action} {root}: {error.strerror or error}{where}") from error


def open_snapshot(root: Path, previous: Snapshot | None = None) -> Snapshot:
    """The newest state, sharing the maps of `previous`."""
    mapped = dict(previous.parts) if previous else {}

    def open_from(manifest: Manifest) -> Snapshot:
        is_current = previous is not None and previous.manifest == manifest
        return previous if previous and is_current else Snapshot(root, manifest, mapped)

    return _on_newest(root, open_from)


def verify_index(root: Path, threads: int, progress: Progress) -> None:
    """Check every byte of the newest state."""
    mapped: Parts = {}
    checked: set[Path] = set()

    def verify(manifest: Manifest) -> None:
        total = Snapshot(root, manifest, mapped).n_bytes()
        files = [
            (file, record)
            for part in reversed(manifest.parts())
            for name, record in part.arrays.items()
            if (file := part.file(root, name)).folder not in checked
        ]
        done = total - sum(file.size for file, _ in files)
        checks = (partial(file.require_checksum, record.checksum) for file, record in files)
        for (file, _), _ in zip(files, run_tasks(checks, threads), strict=True):
            checked.add(file.folder)
            progress("verifying", done := done + file.size, total)

    _on_newest(root, verify)


def _on_newest[T](root: Path, read: Callable[[Manifest], T]) -> T:
    """Readers take no lock, so a write may remove files under them. Then they start again.

    `read` keeps what it has done, or a busy writer could outrun it for ever.
    """
    with storage_errors("read", root):
        manifest = read_manifest(root)
        while True:
            try:
                return read(manifest)
            except DamagedIndexError, FileNotFoundError:
                if (newest := read_manifest(root)) == manifest:
                    raise
                manifest = newest
