"""Measures an index's recall, and its cost, on one kind of query."""

import time
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

import hashindex as hi
from benchmarks.truth import recall_of, true_bounds, true_neighbors

TARGETS = (0.9, 0.95, 0.99)
SLACK = 0.02
N_QUERIES = 300
_TIMED_TARGET = 0.95


class Outcome(NamedTuple):
    rows: str
    queries: str
    recalls: list[float]  # at each of the targets
    cost: float  # as a multiple of ordinary queries on the index as it was built

    @property
    def misses(self):
        return [got < target - SLACK for got, target in zip(self.recalls, TARGETS, strict=True)]


@dataclass
class Trial:
    """An index, beside a plain copy of the rows that it should hold. Ids are row numbers."""

    name: str
    index: hi.Index
    rows: np.ndarray
    metric: str
    ordinary: np.ndarray  # queries that are like the first rows

    def __post_init__(self):
        self.live = np.arange(len(self.rows))
        # Timed before any add or delete, so that a cost shows what those did too.
        queries = np.array(self.ordinary[:N_QUERIES], np.float32)
        self._usual = {each: _seconds(self.index.search, queries, each) for each in (False, True)}

    def add(self, rows):
        """From a file, which an index without stored vectors can read again."""
        rows, file = np.asarray(rows, np.float32), f"{self.index.path}-{len(self.rows)}.npy"
        np.save(file, rows)
        self.live = np.append(self.live, self.index.add(file))
        self.rows = np.vstack([self.rows, rows])

    def delete(self, ids):
        self.index.delete(np.unique(ids))
        self.live = np.setdiff1d(self.live, ids)

    def neighbors(self, queries, k):
        return true_neighbors(self.rows, self.live, queries, k, self.metric)

    def ask(self, kind, queries=None, *, k=10, allow=None, alone=False):
        """`alone` asks one query a call."""
        queries = self.ordinary if queries is None else queries
        queries = np.array(queries[:N_QUERIES], np.float32)
        allowed = self.live if allow is None else np.intersect1d(self.live, allow)
        bounds = true_bounds(self.rows, allowed, queries, k, self.metric)
        search = partial(self.index.search, k=k, allow=None if allow is None else allowed)
        recalls = []
        for target in TARGETS:
            ids = _hits(search, queries, target, alone)
            assert np.isin(ids, allowed).all()
            recalls.append(recall_of(ids, self.rows, queries, bounds, self.metric))
        cost = _seconds(search, queries, alone) / self._usual[alone]
        return Outcome(self.name, kind, recalls, cost)


def _hits(search, queries, target, alone):
    calls = queries[:, None] if alone else [queries]
    return np.vstack([search(each, recall=target).ids for each in calls])


def _seconds(search, queries, alone):
    """Processor time for each query, in the faster of two runs. BLAS's threads may still spin."""
    runs = []
    for _ in range(2):
        start = time.thread_time()
        _hits(search, queries, _TIMED_TARGET, alone)
        runs.append(time.thread_time() - start)
    return min(runs) / len(queries)


class Bench:
    """Builds the trials of one group of cases, from its own seed."""

    def __init__(self, folder, store_vectors=True, questions=None):
        self.folder, self.store_vectors, self.questions = folder, store_vectors, questions
        self.rng = np.random.default_rng(0)

    def normal(self, n_rows, width, power=0.0):
        """Standard normal values, with column i scaled by i to the `power`."""
        return self.rng.normal(size=(n_rows, width)) * np.arange(1.0, width + 1) ** power

    def trial(self, name, rows, metric, ordinary, store_vectors=None):
        stores = self.store_vectors if store_vectors is None else store_vectors
        rows, folder = np.asarray(rows, np.float32), self.folder / str(self.rng.integers(2**62))
        source = rows if stores else folder.with_suffix(".npy")
        if not stores:
            np.save(source, rows)
        hi.build(source, folder, metric=metric, store_vectors=stores).close()
        return Trial(f"{name}; {metric}", hi.open(folder, threads=1), rows, metric, ordinary)
