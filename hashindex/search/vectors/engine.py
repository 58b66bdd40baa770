"""The vector engine.

A recall target on stored vectors runs the stages of `kernels.vectors.rounds`, or else an exact
search, in each segment from the largest down. Everything else is the general scan's.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hashindex.hashers.base import Hasher
from hashindex.hashers.space import zero_vector_error
from hashindex.kernels.jit import read_only
from hashindex.runtime.memory import require_memory, rows_within
from hashindex.runtime.threads import run_shared, spans
from hashindex.search.contract import Page
from hashindex.search.query import Query
from hashindex.search.selection import Selection
from hashindex.search.vectors.exact import UnusableQuery
from hashindex.search.vectors.plan import SegmentPlanner, Step
from hashindex.search.vectors.scan import GeneralScan, Ranked
from hashindex.search.vectors.workspace import MOST_QUERIES

_PAGE_QUERIES = 2**14
# That a thread takes at a time, so that all finish together and Ctrl-C is quick.
_PIECE_QUERIES = 32
_PIECE_BYTES = 2**36  # of quantised rows times queries, in an exact search
_HIT_BYTES, _WORKING_HIT_BYTES = 32, 96
_KEPT_PLANS = 8


class _Plan(NamedTuple):
    k: int
    scan: GeneralScan | None  # of the segments that have no quantised rows, or of all
    steps: list[Step]
    piece: int
    renew_after: float  # queries


class VectorEngine:
    def __init__(self, selection: Selection, hasher: Hasher, threads: int, max_bytes: int) -> None:
        self._selection, self._hasher = selection, hasher
        self._threads, self._max_bytes = threads, max_bytes
        self._plans: dict[Query, _Plan] = {}
        self._n_asked = 0

    def pages(self, vectors: np.ndarray, query: Query, first_row: int = 0) -> Iterable[Page]:
        plan = self._plan(query, len(vectors))
        if plan.scan and not plan.steps:
            return plan.scan.pages(vectors, first_row)
        # Empty slots at the limit start the bound. A scan's hits would not be sorted among them.
        limit = np.inf if plan.scan else np.nextafter(np.float32(query.distance), np.inf)
        return self._pages(plan, vectors, first_row, limit)

    def nearest(self, vector: np.ndarray, query: Query) -> Ranked | None:
        """The k hits of one unchecked query. None where `pages` must answer, or name the fault."""
        k, scan, steps, _, _ = self._plan(query, 1)
        if scan or k < query.k:
            return None
        distances, positions = np.empty((1, k), np.float32), np.empty((1, k), np.int64)
        vectors, is_first = read_only(vector if vector.ndim == 2 else vector[None]), True
        try:
            for step in steps:
                step.merge(vectors, distances, positions, is_first)
                is_first = False
        except UnusableQuery:
            return None
        return (distances, positions) if positions[0, -1] >= 0 else None

    def _pages(
        self, plan: _Plan, vectors: np.ndarray, first_row: int, limit: float
    ) -> Iterator[Page]:
        size = min(_PAGE_QUERIES, rows_within(self._max_bytes // 2, _HIT_BYTES * plan.k))
        for first, stop in spans(len(vectors), size):
            distances, positions = self._find(
                plan, read_only(vectors[first:stop]), first_row + first, limit
            )
            if limit < np.inf:
                distances[positions < 0] = np.inf
            lims = np.arange(stop - first + 1) * plan.k
            yield Page(first, 0, lims, distances.ravel(), np.maximum(positions.ravel(), 0))

    def _find(self, plan: _Plan, vectors: np.ndarray, first_row: int, limit: float) -> Ranked:
        distances = np.full((len(vectors), plan.k), limit, np.float32)
        positions = np.full((len(vectors), plan.k), -1)
        for page in plan.scan.pages(vectors, first_row) if plan.scan else ():
            n_queries, count = len(page.lims) - 1, page.lims[1]
            for whole, part in (distances, page.distances), (positions, page.positions):
                whole[page.first_query :][:n_queries, :count] = part.reshape(n_queries, count)

        def search(start: int, stop: int) -> None:
            try:
                for step in plan.steps:
                    step.merge(
                        vectors[start:stop], distances[start:stop], positions[start:stop], False
                    )
            except UnusableQuery as error:  # sources refuse the rows that are not finite
                raise zero_vector_error(first_row + start + error.args[0]) from None

        piece = (
            min(plan.piece, -(-len(vectors) // self._threads))
            if plan.piece > _PIECE_QUERIES
            else plan.piece
        )
        run_shared(search, len(vectors), piece, self._threads)
        return distances, positions

    def _plan(self, query: Query, n_queries: int) -> _Plan:
        self._n_asked += n_queries
        if (plan := self._plans.get(query)) and self._n_asked < plan.renew_after:
            return plan
        plan = self._make_plan(query)
        if not (plan.scan and plan.scan.reads_source):  # each search checks that it is unchanged
            self._plans = dict(list(self._plans.items())[-_KEPT_PLANS:]) | {query: plan}
        return plan

    def _make_plan(self, query: Query) -> _Plan:
        selection, k = self._selection, min(query.k, self._selection.n_rows)
        steps: list[Step] = []
        planners, n_earlier, exact_bytes = self._planners if query.recall else [], 0, 0
        require_memory(k * _WORKING_HIT_BYTES, "ranking one query", "lower k")
        for planner in planners:
            steps.append(planner.step(k, query.recall or 1, n_earlier, self._n_asked))
            n_earlier += planner.n_allowed
            if steps[-1] is planner.exact:
                exact_bytes += planner.n_allowed * planner.exact.rows.quantised.shape[1]
        if steps:
            others = (each for each in selection.segments if not each.segment.quantised)
            selection = replace(selection, segments=tuple(others))
        scan = None
        if selection.segments or not steps:
            scan = GeneralScan(query, selection, self._hasher, self._threads, self._max_bytes)
        # An exact search shares each row between the queries of a piece.
        piece = (
            min(MOST_QUERIES, _PIECE_BYTES // exact_bytes)
            if exact_bytes > 2**22
            else _PIECE_QUERIES
        )
        piece = max(1, min(piece, self._max_bytes // self._threads // (_HIT_BYTES * max(1, k))))
        waits = (each.repack_after for each in planners if each.repack_after > self._n_asked)
        return _Plan(k, scan, steps, piece, min(waits, default=np.inf))

    @cached_property
    def _planners(self) -> list[SegmentPlanner]:
        quantised = (each for each in self._selection.segments if each.segment.quantised)
        return [
            SegmentPlanner(each, self._hasher.decoder_, self._max_bytes // 8)
            for each in sorted(quantised, key=lambda each: -each.n_allowed)
        ]
