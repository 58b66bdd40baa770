"""A snapshot as queries see it: its hasher, and a searcher for each recent filter."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from hashindex.errors import InputError
from hashindex.hashers.registry import import_model
from hashindex.runtime.progress import Progress, no_progress
from hashindex.runtime.threads import cached_property
from hashindex.search.filters import NO_FILTER, Filter
from hashindex.search.hamming import duplicates
from hashindex.search.hamming.searcher import Page, Searcher
from hashindex.search.hamming.segment_search import Request
from hashindex.search.query import STRATEGIES, Goal, scored_goal
from hashindex.sources.base import Source
from hashindex.sources.opening import open_codes, open_vectors
from hashindex.store.files import damaged
from hashindex.store.snapshot import Snapshot
from hashindex.validation import one_of

if TYPE_CHECKING:
    from hashindex.hashers.base import Hasher
    from hashindex.search.vectors.scorer import Scorer
    from hashindex.search.vectors.shortlists import Shortlisters

_KEPT_FILTERS = 4
_QUERY_BYTES = 32 * 2**20


class View:
    def __init__(
        self, snapshot: Snapshot, threads: int, max_bytes: int, previous: "View | None" = None
    ) -> None:
        self.snapshot, self.threads, self.max_bytes = snapshot, threads, max_bytes
        self.n_bits = snapshot.manifest.n_bits
        self.hasher: Hasher | None = None
        model = snapshot.manifest.model
        if previous and previous.snapshot.manifest.model == model:
            self.hasher = previous.hasher
        elif model:
            self.hasher = import_model(model.settings, snapshot.parts[model.part.name])
            if self.hasher.n_bits_ != self.n_bits:
                raise damaged(snapshot.root / model.part.name, "makes codes of another length")
        self._filtered: tuple[Searcher, ...] = ()
        self._last_scorer: tuple[Searcher, Goal, Scorer] | None = None
        known = dict(previous._with_norms) if previous else {}
        self._with_norms: dict[str, Mapping[str, np.ndarray]] = {
            name: arrays for name, arrays in known.items() if name in snapshot.parts
        }

    @cached_property
    def _unfiltered(self) -> Searcher:
        return Searcher(self.snapshot, NO_FILTER, self.threads, self.max_bytes)

    def searcher(self, where: Any, allow: Any) -> Searcher:
        if where is None and allow is None:
            return self._unfiltered
        return self.filtered(Filter.parse(self.snapshot.manifest, where, allow))

    def filtered(self, row_filter: Filter) -> Searcher:
        for searcher in self._filtered:
            if searcher.filter.key == row_filter.key:
                return searcher
        searcher = Searcher(self.snapshot, row_filter, self.threads, self.max_bytes)
        self._filtered = (searcher, *self._filtered[: _KEPT_FILTERS - 1])
        return searcher

    def comparable(self, other: "View") -> "View":
        """`other`, if its codes mean the same as these."""
        if other.n_bits != self.n_bits:
            raise InputError(
                f"one index has codes of {self.n_bits} bits and the other of {other.n_bits}, "
                "so they cannot be compared"
            )
        mine, theirs = self.snapshot.manifest.model, other.snapshot.manifest.model
        if mine and theirs and mine.part.arrays != theirs.part.arrays:
            raise InputError(
                "the two indexes learned different codes, so they cannot be compared; "
                "build one with the other's hasher"
            )
        return other

    def open_rows(self, rows: Any) -> Source:
        """Queries or new rows: vectors for an index with a hasher, unless opened as codes."""
        if self.hasher is None or (isinstance(rows, Source) and rows.kind == "codes"):
            return open_codes(rows, n_bits=self.n_bits, strict=True)
        source = open_vectors(rows)
        self.hasher.check_width(source.width)
        return source

    def nearest(
        self,
        searcher: Searcher,
        queries: Source,
        k: int,
        strategy: Any,
        scoring: Any,
        rerank: Any,
        recall: Any,
        progress: Progress,
        executor: Any,
    ) -> tuple[Iterator[Page], type]:
        """The pages of a top-k search, and the type of their distances."""
        strategy, vectors = one_of(strategy, "strategy", STRATEGIES), self.snapshot.manifest.vectors
        if scoring is None and queries.kind == "codes":
            scoring = "hamming" if recall is None else None
        goal = scored_goal(self.hasher, vectors, k, strategy, scoring, rerank, recall)
        if goal is None:
            request = searcher.nearest(k, strategy)
            return self.pages(searcher, queries, request, progress, executor), np.int32
        if queries.kind != "vectors":
            raise InputError("codes can be ranked only by Hamming distance; search with vectors")
        if executor is None:
            return self._pages(queries, self.scorer(searcher, goal).pages, progress), np.float32
        from hashindex.search.scored_fan_out import scored_pages

        find = partial(scored_pages, self, searcher, goal, executor)
        return self._pages(queries, find, progress), np.float32

    def scorer(self, searcher: Searcher, goal: Goal) -> "Scorer":
        last = self._last_scorer  # planning takes a tenth of a lone query's time
        if last and last[0] is searcher and last[1] == goal:
            return last[2]
        from hashindex.search.vectors.scorer import Scorer

        assert self.hasher
        scorer = Scorer(searcher, self.hasher, goal, self._shortlisters)
        if not scorer.reads_source:  # or each search has to check that the source is unchanged
            self._last_scorer = searcher, goal, scorer
        return scorer

    @cached_property
    def _shortlisters(self) -> "Shortlisters":
        from hashindex.search.vectors.shortlists import Shortlisters

        assert self.hasher
        return Shortlisters(self.hasher.decoder_, self._with_norms)

    def pages(
        self,
        searcher: Searcher,
        queries: Source,
        request: Request,
        progress: Progress = no_progress,
        executor: Any = None,
    ) -> Iterator[Page]:
        find_pages = searcher.pages
        if executor is not None:
            from hashindex.search.fan_out import FanOut

            find_pages = FanOut(searcher, executor).pages

        def find(rows: np.ndarray, first_row: int) -> Iterable[Page]:
            if self.hasher and queries.kind == "vectors":
                rows = self.hasher.encode(
                    rows, first_row=first_row, queries=True, threads=self.threads
                )
            return find_pages(rows, request)

        return self._pages(queries, find, progress)

    def _pages(
        self, queries: Source, find: Callable[[np.ndarray, int], Iterable[Page]], progress: Progress
    ) -> Iterator[Page]:
        n_queries = queries.n_rows
        size = 1 if n_queries == 1 else queries.streaming_rows(_QUERY_BYTES, self.max_bytes // 2)
        for start in range(0, n_queries, size):
            for page in find(queries.read(start, min(start + size, n_queries)), start):
                yield page._replace(first_query=start + page.first_query) if start else page
                progress("searching", start + page.first_query + len(page.lims) - 1, n_queries)


def pair_finder(executor: Any) -> duplicates.PairFinder:
    if executor is None:
        return duplicates.position_pairs
    from hashindex.search import fan_out

    return partial(fan_out.position_pairs, executor)
