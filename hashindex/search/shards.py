"""Some segments as a task names them, and as a worker keeps them mapped between tasks."""

from collections import Counter
from dataclasses import replace
from typing import Any

from hashindex.errors import DamagedIndexError
from hashindex.search.engines import Engines, stored_hasher
from hashindex.search.selection import Selection
from hashindex.store.checksums import checksum
from hashindex.store.snapshot import Parts, Snapshot

_KEPT_SHARDS = 128
_KEPT_FILTERS = 2  # of one segment; each has a row mask

_kept: dict[Any, Engines] = {}  # on a worker, the least recently used first


class ShardGone(Exception):
    """The worker cannot open the shard's files."""


class Shard:
    """The selected rows of a run of segments. It pickles as a path, a manifest and a filter.

    Parts never change and their names are never reused, so a worker opens these rows or none.
    """

    def __init__(self, engines: Engines, max_bytes: int, is_whole: bool = False) -> None:
        """A shard that `is_whole` has every segment, and so knows the rows' own positions."""
        selection, snapshot = engines.selection, engines.selection.snapshot
        first, last = selection.segments[0], selection.segments[-1]
        self.root, self.max_bytes = snapshot.root, max_bytes
        self.start, self.stop = first.start, last.start + last.segment.n_rows
        if is_whole:
            self.start, self.stop = 0, snapshot.starts[-1]
        run = slice(snapshot.starts.index(self.start), snapshot.starts.index(self.stop))
        self._manifest = replace(snapshot.manifest, segments=snapshot.manifest.segments[run])
        self._filter = selection.filter
        self._masks = {  # of rows that no filter describes
            each.start: each.mask
            for each in selection.segments
            if selection.is_narrowed and each.mask is not None
        }
        names = tuple(part.name for part in self._manifest.parts())
        mask_keys = tuple((start, checksum(mask.data)) for start, mask in self._masks.items())
        self._key = self.root, names, self.start, self._filter.key, mask_keys, max_bytes
        self._here: Engines | None = engines

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_here": None}

    def engines(self) -> Engines:
        if self._here:
            return self._here
        engines = _kept.pop(self._key, None) or self._open()
        _kept[self._key] = engines
        return engines

    def _open(self) -> Engines:
        try:
            snapshot = Snapshot(self.root, self._manifest, _sweep_kept())
        except (DamagedIndexError, FileNotFoundError) as error:
            raise ShardGone from error
        selection = Selection.of(snapshot, self._filter, self.start)
        if self._masks:
            selection = selection.narrowed({at: mask.copy() for at, mask in self._masks.items()})
        return Engines(selection, stored_hasher(snapshot), 1, self.max_bytes)


def _sweep_kept() -> Parts:
    """Let go of old shards, and of those whose maps keep removed files on the disk.

    Returns the parts that stay mapped.
    """
    mapped: Parts = {}
    uses: Counter[str] = Counter()
    for age, (key, engines) in enumerate(reversed(_kept.copy().items())):
        snapshot = engines.selection.snapshot
        uses[segment := snapshot.manifest.segments[0].part.name] += 1
        is_recent = age < _KEPT_SHARDS and uses[segment] <= _KEPT_FILTERS
        if is_recent and all((snapshot.root / name).exists() for name in snapshot.parts):
            mapped |= snapshot.parts
        else:
            _kept.pop(key, None)
    return mapped
