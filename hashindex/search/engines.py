"""The two engines of one selection, each made when a query first needs it."""

from functools import cached_property
from typing import TYPE_CHECKING

from hashindex.hashers.base import Hasher
from hashindex.hashers.registry import import_model
from hashindex.search.contract import Engine
from hashindex.search.hamming.searcher import Searcher
from hashindex.search.query import EVERY_HIT, Query
from hashindex.search.selection import Selection
from hashindex.search.within import RangeEngine
from hashindex.store.files import damaged
from hashindex.store.snapshot import Snapshot

if TYPE_CHECKING:
    from hashindex.search.vectors.engine import VectorEngine


def stored_hasher(snapshot: Snapshot) -> Hasher | None:
    if (model := snapshot.manifest.model) is None:
        return None
    hasher = import_model(model.settings, snapshot.parts[model.part.name])
    if hasher.n_bits_ != snapshot.manifest.n_bits:
        raise damaged(snapshot.root / model.part.name, "makes codes of another length")
    return hasher


class Engines:
    def __init__(
        self, selection: Selection, hasher: Hasher | None, threads: int, max_bytes: int
    ) -> None:
        self.selection, self.hasher = selection, hasher
        self.threads, self.max_bytes = threads, max_bytes

    def over(self, selection: Selection) -> Engines:
        return Engines(selection, self.hasher, self.threads, self.max_bytes)

    def for_query(self, query: Query) -> Engine:
        if query.is_hamming:
            return self.hamming
        if query.k == EVERY_HIT:
            assert self.hasher
            return RangeEngine(
                self.vectors, self.hasher.metric_, self.selection.n_rows, self.max_bytes
            )
        return self.vectors

    @cached_property
    def hamming(self) -> Searcher:
        return Searcher(self.selection, self.threads, self.max_bytes)

    @cached_property
    def vectors(self) -> VectorEngine:
        from hashindex.search.vectors.engine import VectorEngine

        assert self.hasher
        return VectorEngine(self.selection, self.hasher, self.threads, self.max_bytes)
