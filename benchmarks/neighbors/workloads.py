"""The rows and queries that are searched, our index of them, and their true neighbours."""

from functools import cached_property

import numpy as np
import xxhash

import hashindex as hi
from benchmarks import datasets
from benchmarks.truth import recall_of, true_bounds

FOLDER = datasets.CACHE / "neighbors"
N_DEEP_QUERIES = 300  # for k above 10


def prepared(vectors, metric):
    """Peers get unit rows for the cosine metric, so that they spend no time on lengths."""
    vectors = np.array(vectors, np.float32)
    if metric == "cosine":
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors


def index_path(name):
    return FOLDER / name / "hashindex.hx"


def build(name, path, **options):
    data = datasets.load(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    return hi.build(data.base, path, metric=data.metric, store_vectors=True, **options)


def index_of(name, threads=1):
    if not (path := index_path(name)).exists():
        build(name, path).close()
    return hi.open(path, threads=threads)


class Workload:
    def __init__(self, name, k=10, questions=None):
        data = datasets.load(name)
        self.name, self.k, self.rows, self.metric = name, k, data.base, data.metric
        self.title = f"{name}, real questions" if questions else name
        queries = datasets.embed_questions(questions) if questions else data.queries
        self.queries = prepared(queries[: N_DEEP_QUERIES if k > 10 else 1_000], data.metric)

    @cached_property
    def _bounds(self):
        file = FOLDER / self.name / f"bounds-{self.k}-{xxhash.xxh64_hexdigest(self.queries)}.npy"
        if not file.exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            every_row = np.arange(len(self.rows))
            np.save(file, true_bounds(self.rows, every_row, self.queries, self.k, self.metric))
        return np.load(file)

    def recall(self, ids):
        return recall_of(ids, self.rows, self.queries, self._bounds, self.metric)


def workloads_of(name, questions, k=10):
    """Held-out rows, and for the whole of the phrases any real questions too."""
    asked = [None, questions] if name == "phrases" and questions else [None]
    return [Workload(name, k, each) for each in asked]
