"""A snapshot as queries see it: its hasher, and the engines of each recent filter."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from operator import is_
from typing import Any

import numpy as np

from hashindex.errors import InputError
from hashindex.hashers.base import Hasher
from hashindex.runtime.progress import Progress
from hashindex.search.contract import Engine, Page
from hashindex.search.engines import Engines, stored_hasher
from hashindex.search.filters import NO_FILTER, Filter
from hashindex.search.query import Query
from hashindex.search.records import Records
from hashindex.search.selection import Selection
from hashindex.sources.images.hashing import in_kind_of_index
from hashindex.sources.open import open_codes, open_vectors
from hashindex.sources.source import Source
from hashindex.store.snapshot import Snapshot

_KEPT_FILTERS = 4
_FLOAT32 = np.dtype(np.float32)
_QUERY_BYTES = 32 * 2**20


class View:
    def __init__(
        self, snapshot: Snapshot, threads: int, max_bytes: int, previous: View | None = None
    ) -> None:
        self.snapshot, self.threads, self.max_bytes = snapshot, threads, max_bytes
        self.n_bits = snapshot.manifest.n_bits
        is_known = previous and previous.snapshot.manifest.model == snapshot.manifest.model
        self.hasher: Hasher | None = (
            previous.hasher if previous and is_known else stored_hasher(snapshot)
        )
        self._lone_shapes: tuple[tuple[int, ...], ...] = ()
        if self.hasher and snapshot.manifest.vectors and self.centre is None:
            self._lone_shapes = (self.hasher.n_features_in_,), (1, self.hasher.n_features_in_)
        self._filtered: tuple[Engines, ...] = ()
        self._last_query: tuple[tuple[Any, ...], Query] | None = None

    def engines(self, where: Any, allow: Any) -> Engines:
        if where is None and allow is None:
            return self._unfiltered
        row_filter = Filter.parse(self.snapshot.manifest, where, allow)
        for engines in self._filtered:
            if engines.selection.filter.key == row_filter.key:
                return engines
        # The ids may lie in the caller's array, which it is free to reuse.
        engines = self._engines_of(
            replace(row_filter, allowed_ids=deepcopy(row_filter.allowed_ids))
        )
        self._filtered = (engines, *self._filtered[: _KEPT_FILTERS - 1])
        return engines

    @cached_property
    def _unfiltered(self) -> Engines:
        return self._engines_of(NO_FILTER)

    def _engines_of(self, row_filter: Filter) -> Engines:
        selection = Selection.of(self.snapshot, row_filter)
        return Engines(selection, self.hasher, self.threads, self.max_bytes)

    def open_rows(
        self, rows: Any, to_index: bool = False, attributes: Sequence[str] = ()
    ) -> Source:
        """Queries or new rows: vectors for an index with a hasher, unless opened as codes."""
        if kind := self.snapshot.manifest.image_hash:
            rows = in_kind_of_index(rows, kind, self.n_bits, self.threads, to_index)
        if self.hasher is None or (isinstance(rows, Source) and rows.kind == "codes"):
            return open_codes(rows, n_bits=self.n_bits, strict=True)
        manifest, intake = self.snapshot.manifest, self.hasher.intake_
        if attributes or intake.columns:
            rows = open_vectors(rows, attributes=[*attributes, *intake.beside(manifest.attributes)])
        return self.hasher.open_rows(rows, to_index=to_index and not manifest.is_unlearned)

    @property
    def centre(self) -> np.ndarray | None:
        """What is taken off vectors before they are rounded and stored."""
        return self.hasher.intake_.centre if self.hasher else None

    def as_queries(self, records: Records, wants_bits: bool) -> Source:
        """The stored vectors of some rows, or in an index without any, their codes.

        Codes that are not made for Hamming distance serve only a search that `wants_bits`.
        """
        if self.snapshot.manifest.vectors:
            return self.open_rows(records.vectors(self.centre))
        if self.hasher and self.hasher.default_scoring != "hamming" and not wants_bits:
            raise InputError(
                "a search by id needs the vectors, and this index stores none; build it with "
                "--store-vectors (store_vectors=True), or search for the row's own vector"
            )
        return open_codes(records.codes(), n_bits=self.n_bits, layout="packed")

    def is_lone_vector(self, queries: Any) -> bool:
        """Whether the vector engine can take this as it is. Opening it as a source and paging its
        hits would take as long as searching a small index."""
        if type(queries) is not np.ndarray or queries.shape not in self._lone_shapes:
            return False
        return queries.dtype is _FLOAT32 and queries.flags.c_contiguous and queries.flags.aligned

    def query(self, *arguments: Any) -> Query:
        """The query of `Ranking` or `Range`, a kind of rows, and that class's fields. Checking them
        costs a tenth of a small search, so the last answer is kept."""
        if (last := self._last_query) is None or not all(map(is_, arguments, last[0], strict=True)):
            form, kind, *fields = arguments
            query = form(*fields).checked(self.hasher, self.snapshot.manifest.vectors, kind)
            last = self._last_query = arguments, query
        return last[1]

    def pages(
        self, engines: Engines, queries: Source, query: Query, progress: Progress, executor: Any
    ) -> Iterator[Page]:
        engine: Engine = engines.for_query(query)
        if executor is not None:
            from hashindex.search.distributed import engine_for

            engine = engine_for(engines, query, executor)
        encoder = self.hasher if query.is_hamming and queries.kind == "vectors" else None
        return self._pages(engine, encoder, queries, query, progress)

    def _pages(
        self,
        engine: Engine,
        encoder: Hasher | None,
        queries: Source,
        query: Query,
        progress: Progress,
    ) -> Iterator[Page]:
        n_queries = queries.n_rows
        size = 1 if n_queries == 1 else queries.streaming_rows(_QUERY_BYTES, self.max_bytes // 2)
        for start in range(0, n_queries, size):
            rows = queries.read(start, min(start + size, n_queries))
            if encoder:
                rows = encoder.encode(rows, first_row=start, queries=True, threads=self.threads)
            for page in engine.pages(rows, query, start):
                yield page._replace(first_query=start + page.first_query) if start else page
                progress("searching", start + page.first_query + len(page.lims) - 1, n_queries)
