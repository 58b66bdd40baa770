"""Builds an index of vectors, and searches it cold and warm."""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

import hashindex as hi
from benchmarks import datasets
from benchmarks.disk.eviction import cold
from benchmarks.disk.generated import Embeddings
from benchmarks.memory import watched_call
from benchmarks.timing import fastest, timed
from benchmarks.truth import recall_of, true_bounds, true_neighbors
from hashindex.runtime.threads import even_spans
from hashindex.sources.vectors import Vectors

FOLDER = datasets.CACHE / "disk"
K, RECALL, N_QUERIES, N_COLD, N_WARM = 10, 0.95, 1_000, 50, 200


class Case(NamedTuple):
    """Under the cosine metric. The phrases are real, and stored as float32; the rest as float16."""

    name: str
    n_rows: int
    width: int

    @property
    def is_generated(self):
        return self.name != "phrases"

    @property
    def path(self):
        return FOLDER / f"{self.name}.hx"

    def rows(self):
        return (
            Embeddings(self.n_rows, self.width)
            if self.is_generated
            else datasets.load(self.name).base
        )

    def queries(self):
        if self.is_generated:
            return self.rows().queries(N_QUERIES)
        return np.array(datasets.load(self.name).queries[:N_QUERIES], np.float32)

    def recall(self, ids):
        """Of the first queries' hits."""
        rows, queries, file = self.rows(), self.queries(), FOLDER / f"{self.name}-bounds.npy"
        if not file.exists():
            np.save(file, _bounds(rows, self.n_rows, queries))
        return recall_of(ids, rows, queries[: len(ids)], np.load(file)[: len(ids)], "cosine")


def _bounds(rows, n_rows, queries):
    """A pass in float32 leaves few rows for the one in float64."""

    def nearest(span):
        return true_neighbors(rows, range(*span), queries, 2 * K, "cosine", np.float32)

    with threadpool_limits(1), ThreadPoolExecutor() as pool:
        near = np.unique(list(pool.map(nearest, even_spans(n_rows, 2))))
    return true_bounds(rows, near, queries, K, "cosine")


def _build(case):
    options = {"metric": "cosine", "store_vectors": "float16" if case.is_generated else True}
    hi.build(case.rows()[np.arange(5_000)], case.path, **options).close()  # compiles the kernels
    shutil.rmtree(case.path)
    stages, start = {}, time.perf_counter()

    def note(stage, done, total):
        stages[stage] = time.perf_counter() - start
        if done == total:
            print(f"{stage} ended at {stages[stage]:,.0f} s", flush=True)

    seconds, index = timed(
        hi.build,
        Vectors(case.rows()) if case.is_generated else case.rows(),
        case.path,
        max_memory="4G",
        progress=note,
        **options,
    )
    return {"build_seconds": seconds, "bytes": index.info()["bytes"], "stages": stages}


def _search(case):
    def open_search():
        return partial(hi.open(case.path, threads=1).search, k=K, recall=RECALL)

    queries, search = case.queries(), open_search()
    ids = search(queries).ids
    warm = fastest(lambda: [search(query) for query in queries[:N_WARM]], least=4)[0] / N_WARM
    return ids, {"warm_seconds": warm} | cold(case.path, open_search, queries[: N_COLD + 1])


def measure(case):
    shutil.rmtree(case.path, ignore_errors=True)
    built, build_peak = watched_call(_build, case)
    (ids, searched), peak = watched_call(_search, case)
    shutil.rmtree(case.path)
    return built | searched | {"build_peak": build_peak, "peak": peak, "recall": case.recall(ids)}
