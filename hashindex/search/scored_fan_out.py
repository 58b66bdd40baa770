"""Shares a scored search among workers. Each takes some queries, and searches every segment."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from hashindex.errors import DamagedIndexError
from hashindex.runtime.cluster import Workers, cannot_see
from hashindex.runtime.memory import rows_within
from hashindex.runtime.threads import spans
from hashindex.search.filters import Filter
from hashindex.search.hamming.searcher import Page, Searcher
from hashindex.search.query import Goal
from hashindex.search.view import View
from hashindex.store.manifest import Manifest, read_manifest
from hashindex.store.snapshot import Snapshot

_SPANS_PER_SLOT, _LEAST_QUERIES, _BYTES_PER_HIT = 2, 64, 24


@dataclass(frozen=True, eq=False)
class _State:
    """A snapshot as a task names it. Parts never change, so their names identify it."""

    root: Path
    manifest: Manifest
    max_bytes: int

    def __hash__(self) -> int:
        return hash((self.root, *(part.name for part in self.manifest.parts()), self.max_bytes))

    def __eq__(self, other: object) -> bool:
        return vars(self) == vars(other)


@lru_cache(maxsize=1)
def _view_of(state: _State) -> View:
    return View(Snapshot(state.root, state.manifest, {}), 1, state.max_bytes)


@dataclass(frozen=True)
class ScoreTask:
    state: _State
    row_filter: Filter
    goal: Goal
    vectors: np.ndarray
    first_row: int
    maps_files = True

    def __call__(self) -> list[Page] | str:
        """The pages, or why the worker cannot open the index."""
        try:
            view = _view_of(self.state)
        except (DamagedIndexError, FileNotFoundError) as error:
            return str(error).partition(";")[0]
        scorer = view.scorer(view.filtered(self.row_filter), self.goal)
        return list(scorer.pages(self.vectors, self.first_row))


def scored_pages(
    view: View, searcher: Searcher, goal: Goal, executor: Any, vectors: np.ndarray, first_row: int
) -> Iterator[Page]:
    """As `Scorer.pages`."""
    workers, snapshot = Workers(executor), view.snapshot
    state = _State(snapshot.root, snapshot.manifest, min(view.max_bytes, workers.task_bytes))
    room = min(view.max_bytes // workers.window, state.max_bytes)
    size = max(_LEAST_QUERIES, -(-len(vectors) // (_SPANS_PER_SLOT * workers.slots)))
    size = min(size, rows_within(room, _BYTES_PER_HIT * min(goal.k, searcher.n_rows)))
    tasks = [
        ScoreTask(state, searcher.filter, goal, vectors[start:stop], first_row + start)
        for start, stop in spans(len(vectors), size)
    ]
    with closing(workers.run(tasks)) as results:
        for task, pages in zip(tasks, results, strict=True):
            if isinstance(pages, str):
                if read_manifest(snapshot.root) == snapshot.manifest:
                    raise cannot_see(f"the index ({pages})")
                # A write has removed files that only this process still maps.
                pages = list(view.scorer(searcher, goal).pages(task.vectors, task.first_row))
            for page in pages:
                yield page._replace(first_query=task.first_row - first_row + page.first_query)
