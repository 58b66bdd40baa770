"""The peers, in a process that can be stopped. Each call gives its seconds and its answers."""

import multiprocessing
from functools import cache

import numpy as np

from benchmarks import datasets
from benchmarks.cleaning.truth import DISTANCE, K, sample_of
from benchmarks.timing import timed

_WARM_UP_ROWS = 5_000


class Process:
    def __init__(self):
        self._pool = None

    def run(self, peer, name, *settings, seconds):
        """The peer's result, or None if it takes longer. Loading and compiling are not counted."""
        self._pool = self._pool or multiprocessing.get_context("spawn").Pool(1)
        self._pool.apply(_warm_up, (peer, name, *settings))
        try:
            return self._pool.apply_async(_run, (peer, name, *settings)).get(seconds)
        except multiprocessing.TimeoutError:
            self.close()
            return None

    def close(self):
        if self._pool:
            self._pool.terminate()
        self._pool = None


@cache
def rows_of(name):
    return np.array(datasets.load(name).base)


def _warm_up(peer, name, *settings):
    peer(rows_of(name)[:_WARM_UP_ROWS], *settings)


def _run(peer, name, *settings):
    return peer(rows_of(name), *settings)


def pynndescent_graph(rows, n_neighbors):
    """The rows have length 1, so its quicker "dot" metric gives the cosine's order."""
    from pynndescent import NNDescent

    def graph():
        return NNDescent(rows, "dot", n_neighbors=n_neighbors, n_jobs=-1).neighbor_graph[0]

    seconds, neighbors = timed(graph)
    return seconds, np.array([neighbors[row][neighbors[row] != row][:K] for row in sample_of(rows)])


def semhash_pairs(rows):
    """Its index, and the search that `self_deduplicate` makes before it chooses what to keep."""
    from semhash import SemHash

    records = list(map(str, range(len(rows))))

    def search():
        index = SemHash.from_embeddings(rows, records, model=None).index
        return index.query_threshold(index.vectors, 1 - DISTANCE)

    seconds, neighbors = timed(search)
    rights = [others.astype(np.int64) for others, _ in neighbors]
    return seconds, (np.arange(len(rows)).repeat(list(map(len, rights))), np.concatenate(rights))
