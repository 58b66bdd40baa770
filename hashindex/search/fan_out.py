"""Shares a search among workers, by segment and by query, and merges their hits."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import tee
from typing import Any, NamedTuple

import numpy as np

from hashindex.errors import ClusterError, HashIndexError
from hashindex.kernels.hamming.hits import Found, merge_hits
from hashindex.results import Pairs
from hashindex.runtime.cluster import Workers, cannot_see
from hashindex.runtime.progress import Progress
from hashindex.runtime.threads import even_spans, spans
from hashindex.search.hamming.duplicates import pairs_of_page
from hashindex.search.hamming.searcher import Page, Searcher
from hashindex.search.hamming.segment_search import Request
from hashindex.search.shards import Shard, ShardGone
from hashindex.store import masks
from hashindex.store.manifest import read_manifest

Span = tuple[int, int]

_SPANS_PER_SLOT = 4
_SPAN_QUERIES = (64, 2**18)  # fewer would not share the reading of a segment
_BYTES_PER_HIT = 48
_LEAST_HITS = 2**12
_SPLIT = 8  # ways, for a span that has too many hits


class StoredRows(NamedTuple):
    """The searchable rows of a span of a shard, as queries."""

    shard: Shard
    span: Span

    def rows(self) -> np.ndarray:
        start, stop = self.span
        rows = masks.rows_of(self.shard.searcher().segments[0].mask, start - start % 8, stop)
        return rows[rows.searchsorted(start) :]

    def codes(self) -> np.ndarray:
        return self.shard.searcher().segments[0].segment.codes.take(self.rows(), axis=0)


@dataclass(frozen=True)
class SearchTask:
    shard: Shard
    queries: np.ndarray | StoredRows
    request: Request
    most_hits: int
    home: tuple[int, int] | None
    maps_files = True

    def __call__(self) -> Found | ClusterError | None:
        """The hits; None if they are too many; or why the worker cannot open the rows."""
        try:
            return self.find()
        except ShardGone as error:
            return cannot_see(f"the index ({error})")

    def find(self) -> Found | None:
        codes = self.queries.codes() if isinstance(self.queries, StoredRows) else self.queries
        lims, n_hits = np.zeros(len(codes) + 1, np.int64), 0
        distances, positions = [np.empty(0, np.int32)], [np.empty(0, np.int64)]
        for page in self.shard.searcher().pages(codes, self.request):
            lims[page.first_query + 1 :][: len(page.lims) - 1] = n_hits + page.lims[1:]
            distances.append(page.distances)
            positions.append(page.positions)
            if (n_hits := n_hits + len(page.distances)) > self.most_hits:
                return None
        return lims, np.concatenate(distances), np.concatenate(positions)


class FanOut:
    """Gives a searcher's answers, from workers."""

    def __init__(self, searcher: Searcher, executor: Any) -> None:
        self._searcher, self._workers = searcher, Workers(executor)
        self._task_bytes = min(searcher.max_bytes, self._workers.task_bytes)
        self._shards = self._shards_of(searcher)
        held = max(self._workers.window, len(self._shards))
        room = min(searcher.max_bytes // held, self._task_bytes)
        self._most_hits = max(_LEAST_HITS, room // _BYTES_PER_HIT)
        # Each large segment has its own workers. Small ones are cheap to map anywhere.
        sizes = {search.start: search.segment.n_rows for search in searcher.segments}
        large = [start for start, size in sizes.items() if 2 * size > max(sizes.values())]
        self._homes = {start: (at, len(large)) for at, start in enumerate(large) if len(large) > 1}

    def pages(self, codes: np.ndarray, request: Request) -> Iterator[Page]:
        """As `Searcher.pages`."""
        size = self._span_size(len(codes))
        if request.n_hits:
            hits_each = min(request.k, self._searcher.n_rows)
            size = min(size, max(1, self._most_hits // max(1, hits_each)))
        answers = self._answer(spans(len(codes), size), lambda span: (codes[slice(*span)], request))
        for (start, _), pages in answers:
            for page in pages:
                yield page._replace(first_query=start + page.first_query)

    def pairs(self, left: Searcher | None, radius: int, progress: Progress) -> Iterator[Pairs]:
        """The pairs of `left`'s rows with these, or of these with each other."""
        request, done = self._searcher.within(radius, "auto"), 0
        for shard in self._shards_of(left) if left else self._shards:

            def ask(span: Span, shard: Shard = shard) -> tuple[StoredRows, Request]:
                first_position = 0 if left else shard.start + span[0]
                return StoredRows(shard, span), request._replace(first_position=first_position)

            n_rows = shard.searcher().segments[0].segment.n_rows
            for span, pages in self._answer(spans(n_rows, self._span_size(n_rows)), ask):
                positions = StoredRows(shard, span).rows() + shard.start
                for page in pages:
                    if len((pairs := pairs_of_page(page, positions, left is None)).left):
                        yield pairs
                progress("pairing", done := done + len(positions), (left or self._searcher).n_rows)

    def _shards_of(self, searcher: Searcher) -> list[Shard]:
        return [Shard(searcher, search, self._task_bytes) for search in searcher.segments]

    def _span_size(self, n_queries: int) -> int:
        least, most = _SPAN_QUERIES
        return min(max(-(-n_queries // (_SPANS_PER_SLOT * self._workers.slots)), least), most)

    def _answer(
        self,
        query_spans: Iterable[Span],
        ask: Callable[[Span], tuple[np.ndarray | StoredRows, Request]],
    ) -> Iterator[tuple[Span, Iterable[Page]]]:
        """The pages of each span in order, or of its pieces where it has too many hits."""
        planned, sent = tee((span, self._tasks(*ask(span))) for span in query_spans)
        with closing(self._workers.run(task for _, tasks in sent for task in tasks)) as results:
            for (start, stop), tasks in planned:
                outcomes = [self._settled(task, next(results)) for task in tasks]
                if outcomes and None not in outcomes:
                    yield (start, stop), [Page(0, 0, *_merged(outcomes, tasks[0].request.k))]
                elif outcomes and stop - start > 1:
                    del outcomes
                    pieces = even_spans(stop - start, min(_SPLIT, stop - start))
                    yield from self._answer([(start + a, start + b) for a, b in pieces], ask)
                else:  # no rows to search, or one query whose hits have to be streamed
                    queries, request = ask((start, stop))
                    codes = queries.codes() if isinstance(queries, StoredRows) else queries
                    yield (start, stop), self._searcher.pages(codes, request)

    def _tasks(self, queries: np.ndarray | StoredRows, request: Request) -> list[SearchTask]:
        return [
            SearchTask(shard, queries, request, self._most_hits, self._homes.get(shard.start))
            for shard, search in zip(self._shards, self._searcher.segments, strict=True)
            if search.start + search.segment.n_rows > request.first_position
        ]

    def _settled(self, task: SearchTask, outcome: Found | ClusterError | None) -> Found | None:
        """This process searches the files that a write has removed, since only it maps them."""
        if not isinstance(outcome, ClusterError):
            return outcome
        shards = [
            task.shard,
            *([task.queries.shard] if isinstance(task.queries, StoredRows) else []),
        ]
        if all(map(_is_on_disk, shards)):
            raise outcome
        return task.find()


def position_pairs(
    executor: Any, left: Searcher, right: Searcher | None, radius: int, progress: Progress
) -> Iterator[Pairs]:
    """As `duplicates.position_pairs`. Tasks carry ranges of the left rows, not their codes."""
    return FanOut(right or left, executor).pairs(left if right else None, radius, progress)


def _is_on_disk(shard: Shard) -> bool:
    snapshot = shard.searcher().snapshot
    with suppress(HashIndexError, OSError):
        return read_manifest(snapshot.root) == snapshot.manifest
    return False


def _merged(outcomes: list[Any], k: int) -> Found:
    found, *others = outcomes
    for more in others:
        found = merge_hits(found, more, k)
    return found
