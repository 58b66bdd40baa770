"""A segment as a task names it, and as a worker keeps it mapped between tasks."""

import copy
from collections import Counter
from dataclasses import replace
from typing import Any

from hashindex.errors import DamagedIndexError
from hashindex.search.hamming.searcher import Searcher
from hashindex.search.hamming.segment_search import SegmentSearch
from hashindex.store.files import checksum
from hashindex.store.snapshot import Parts, Snapshot

_KEPT_SHARDS = 128
_KEPT_FILTERS = 2  # of one segment; each has a row mask

_kept: dict[Any, Searcher] = {}  # on a worker, the least recently used first


class ShardGone(Exception):
    """The worker does not find the shard's files."""


class Shard:
    """The searchable rows of one segment. It pickles as a path, a manifest and a filter.

    Parts never change and their names are never reused, so a worker opens these rows or none.
    """

    def __init__(self, searcher: Searcher, search: SegmentSearch, max_bytes: int) -> None:
        record = search.segment.record
        self.root, self.start, self.max_bytes = searcher.snapshot.root, search.start, max_bytes
        self._manifest = replace(searcher.snapshot.manifest, segments=(record,))
        self._filter = searcher.filter
        self._mask = search.mask if searcher.is_narrowed else None  # rows that no filter describes
        names = tuple(part.name for part in self._manifest.parts())
        mask_key = None if self._mask is None else checksum(self._mask.data)
        self._key = self.root, names, self.start, self._filter.key, mask_key, max_bytes
        here = copy.copy(searcher)
        here.segments, here.n_rows = [search], search.n_allowed
        self._here: Searcher | None = here

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_here": None}

    def searcher(self) -> Searcher:
        if self._here:
            return self._here
        searcher = _kept.pop(self._key, None) or self._open()
        _kept[self._key] = searcher
        return searcher

    def _open(self) -> Searcher:
        try:
            snapshot = Snapshot(self.root, self._manifest, _sweep_kept())
        except (DamagedIndexError, FileNotFoundError) as error:
            raise ShardGone(str(error).partition(";")[0]) from None
        snapshot.starts = [self.start + start for start in snapshot.starts]
        searcher = Searcher(snapshot, self._filter, 1, self.max_bytes)
        if self._mask is not None:
            searcher = searcher.narrowed({self.start: self._mask.copy()})
        return searcher


def _sweep_kept() -> Parts:
    """Let go of old shards, and of those whose maps keep removed files on the disk.

    Returns the parts that stay mapped.
    """
    mapped: Parts = {}
    uses: Counter[str] = Counter()
    for age, (key, searcher) in enumerate(reversed(_kept.copy().items())):
        root, parts = searcher.snapshot.root, searcher.snapshot.parts
        uses[segment := searcher.snapshot.manifest.segments[0].part.name] += 1
        is_recent = age < _KEPT_SHARDS and uses[segment] <= _KEPT_FILTERS
        if is_recent and all((root / name).exists() for name in parts):
            mapped |= parts
        else:
            _kept.pop(key, None)
    return mapped
