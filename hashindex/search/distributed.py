"""Shares a search among workers, by shard and by query, and merges their hits."""

import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import reduce
from itertools import tee
from typing import Any, NamedTuple

import numpy as np

from hashindex.errors import ClusterError, HashIndexError
from hashindex.kernels.hamming.hits import Found, merge_hits
from hashindex.results import Pairs
from hashindex.runtime.cluster import Workers, cannot_see
from hashindex.runtime.progress import Progress
from hashindex.runtime.threads import even_spans, spans
from hashindex.search.contract import Engine, Page
from hashindex.search.duplicates import pairs_of_page, position_pairs
from hashindex.search.engines import Engines
from hashindex.search.query import EVERY_HIT, Query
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
    """The selected rows of a span of a shard of one segment, as queries."""

    shard: Shard
    span: Span

    def rows(self) -> np.ndarray:
        (selected,) = self.shard.engines().selection.segments
        return masks.rows_of(selected.mask, *self.span)

    def codes(self) -> np.ndarray:
        (selected,) = self.shard.engines().selection.segments
        return selected.segment.codes.packed.take(self.rows(), axis=0)


class Batch(NamedTuple):
    """The arguments of an engine's `pages`."""

    rows: np.ndarray | StoredRows
    query: Query
    first_row: int = 0
    occasion: str | None = None  # on which each worker checks the codes, once

    def pages_from(self, engines: Engines) -> Iterable[Page]:
        if isinstance(self.rows, StoredRows):
            for each in (engines, self.rows.shard.engines()):
                each.selection.verify_codes(self.occasion)
        rows = self.rows.codes() if isinstance(self.rows, StoredRows) else self.rows
        return engines.for_query(self.query).pages(rows, self.query, self.first_row)


@dataclass(frozen=True)
class SearchTask:
    shard: Shard
    batch: Batch
    most_hits: int
    home: tuple[int, int] | None
    maps_files = True

    def __call__(self) -> Found | ClusterError | None:
        """The hits; None if they are too many; or why the worker cannot open the rows."""
        try:
            return self.find()
        except ShardGone:
            return cannot_see(f"the whole of the index {self.shard.root}")

    def find(self) -> Found | None:
        pages, n_hits = [], 0
        for page in self.batch.pages_from(self.shard.engines()):
            pages.append(page._replace(lims=page.lims + n_hits))
            if (n_hits := n_hits + len(page.distances)) > self.most_hits:
                return None
        if not pages:
            return np.zeros(1, np.int64), np.empty(0, np.int32), np.empty(0, np.int64)
        lims = np.zeros(pages[-1].first_query + len(pages[-1].lims), np.int64)
        for page in pages:
            lims[page.first_query + 1 :][: len(page.lims) - 1] = page.lims[1:]
        *_, distances, positions = zip(*pages, strict=True)
        return lims, np.concatenate(distances), np.concatenate(positions)


class FanOut:
    """An engine whose answers come from workers."""

    def __init__(self, engines: Engines, executor: Any, by_segment: bool = True) -> None:
        """A shortlist spans the segments, so a search that has one is not shared `by_segment`."""
        self._engines, self._workers = engines, Workers(executor)
        self._task_bytes = min(engines.max_bytes, self._workers.task_bytes)
        self._shards = self._shards_of(engines)
        if not by_segment and self._shards:
            self._shards = [Shard(engines, self._task_bytes, is_whole=True)]
        held = max(self._workers.window, len(self._shards))
        room = min(engines.max_bytes // held, self._task_bytes)
        self._most_hits = max(_LEAST_HITS, room // _BYTES_PER_HIT)
        # Each large shard has its own workers. Small ones are cheap to map anywhere.
        sizes = {shard.start: shard.stop - shard.start for shard in self._shards}
        large = [start for start, size in sizes.items() if 2 * size > max(sizes.values())]
        self._homes = {start: (at, len(large)) for at, start in enumerate(large) if len(large) > 1}

    def pages(self, rows: np.ndarray, query: Query, first_row: int = 0) -> Iterator[Page]:
        size = self._span_size(len(rows))
        if query.k != EVERY_HIT:
            hits_each = min(query.k, self._engines.selection.n_rows)
            size = min(size, max(1, self._most_hits // max(1, hits_each)))

        def batch_of(span: Span) -> Batch:
            return Batch(rows[slice(*span)], query, first_row + span[0])

        for (start, _), pages in self._answer(spans(len(rows), size), batch_of):
            for page in pages:
                yield page._replace(first_query=start + page.first_query)

    def pairs(self, left: Engines | None, radius: int, progress: Progress) -> Iterator[Pairs]:
        """The pairs of `left`'s rows with these, or of these with each other."""
        query, done, total = Query.within(radius), 0, (left or self._engines).selection.n_rows
        occasion = secrets.token_hex(8)
        for engines in filter(None, (left, self._engines)):
            engines.selection.verify_rows()
        for shard in self._shards_of(left) if left else self._shards:

            def batch_of(span: Span, shard: Shard = shard) -> Batch:
                first_position = 0 if left else shard.start + span[0]
                own = query._replace(first_position=first_position)
                return Batch(StoredRows(shard, span), own, occasion=occasion)

            n_rows = shard.stop - shard.start
            for span, pages in self._answer(spans(n_rows, self._span_size(n_rows)), batch_of):
                positions = StoredRows(shard, span).rows() + shard.start
                for page in pages:
                    if len((pairs := pairs_of_page(page, positions, left is None)).left):
                        yield pairs
                progress("pairing", done := done + len(positions), total)

    def _shards_of(self, engines: Engines) -> list[Shard]:
        selections = engines.selection.each_segment()
        return [Shard(engines.over(each), self._task_bytes) for each in selections]

    def _span_size(self, n_queries: int) -> int:
        least, most = _SPAN_QUERIES
        return min(max(-(-n_queries // (_SPANS_PER_SLOT * self._workers.slots)), least), most)

    def _answer(
        self, query_spans: Iterable[Span], batch_of: Callable[[Span], Batch]
    ) -> Iterator[tuple[Span, Iterable[Page]]]:
        """The pages of each span in order, or of its pieces where it has too many hits."""
        planned, sent = tee((span, self._tasks(batch_of(span))) for span in query_spans)
        with closing(self._workers.run(task for _, tasks in sent for task in tasks)) as results:
            for (start, stop), tasks in planned:
                outcomes = [self._settled(task, next(results)) for task in tasks]
                if outcomes and None not in outcomes:
                    yield (start, stop), [Page(0, 0, *_merged(outcomes, tasks[0].batch.query.k))]
                elif outcomes and stop - start > 1:
                    del outcomes
                    pieces = even_spans(stop - start, min(_SPLIT, stop - start))
                    yield from self._answer([(start + a, start + b) for a, b in pieces], batch_of)
                else:  # no rows to search, or one query whose hits have to be streamed
                    yield (start, stop), batch_of((start, stop)).pages_from(self._engines)

    def _tasks(self, batch: Batch) -> list[SearchTask]:
        return [
            SearchTask(shard, batch, self._most_hits, self._homes.get(shard.start))
            for shard in self._shards
            if shard.stop > batch.query.first_position
        ]

    def _settled(self, task: SearchTask, outcome: Found | ClusterError | None) -> Found | None:
        """This process searches the files that a write has removed, since only it maps them."""
        if not isinstance(outcome, ClusterError):
            return outcome
        rows = task.batch.rows
        shards = [task.shard, rows.shard] if isinstance(rows, StoredRows) else [task.shard]
        if all(map(_is_on_disk, shards)):
            raise outcome
        return task.find()


def engine_for(engines: Engines, query: Query, executor: Any) -> Engine:
    if executor is None:
        return engines.for_query(query)
    return FanOut(engines, executor, by_segment=query.is_hamming)


def find_pairs(
    left: Engines, right: Engines | None, radius: int, progress: Progress, executor: Any
) -> Iterator[Pairs]:
    """As `position_pairs`. Tasks carry ranges of the left rows, not their codes."""
    if executor is None:
        return position_pairs(left, right, radius, progress)
    return FanOut(right or left, executor).pairs(left if right else None, radius, progress)


def _is_on_disk(shard: Shard) -> bool:
    snapshot = shard.engines().selection.snapshot
    with suppress(HashIndexError, OSError):
        return read_manifest(snapshot.root) == snapshot.manifest
    return False


def _merged(outcomes: list[Any], k: int) -> Found:
    return reduce(lambda found, more: merge_hits(found, more, k), outcomes)
