"""The measurements behind docs/quality.md. Each is kept in the cache folder once it is made."""

import json
import sys
from dataclasses import asdict, replace
from functools import cache, partial

import numpy as np

import hashindex as hi
from benchmarks import datasets
from benchmarks.quality.variants import VARIANTS
from benchmarks.timing import timed
from hashindex.evaluation.labels import Listed, relevance
from hashindex.evaluation.trial import Trial
from hashindex.evaluation.truth import exact_neighbors
from hashindex.hashers import registry
from hashindex.learning.job import Job
from hashindex.runtime.threads import thread_count

FOLDER = datasets.CACHE / "quality"


class FaissCodes:
    """One of Faiss's encoders, with as much of a hasher's interface as a trial uses."""

    is_fitted, objective_ = False, None

    def __init__(self, description, n_bits, metric, random_state):
        self._description, self._unit = description.format(n_bits), metric == "cosine"
        self.n_bits_, self.encode_bytes_per_row = n_bits, n_bits // 8

    def fit(self, source, **_):
        import faiss

        self._index = faiss.index_factory(source.width, self._description)
        self._index.train(_for_faiss(source.read(0, source.n_rows), self._unit))
        self.is_fitted = True

    def encode(self, vectors, **_):
        return self._index.sa_encode(_for_faiss(vectors, self._unit))


class SignBits:
    """The signs of the first dimensions, as stores quantise embeddings without training."""

    is_fitted, objective_ = True, None

    def __init__(self, n_bits, metric, random_state):
        self.n_bits_, self.encode_bytes_per_row = n_bits, n_bits

    def encode(self, vectors, **_):
        return np.packbits(vectors[:, : self.n_bits_] > 0, axis=1)


def _for_faiss(vectors, unit):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True) if unit else np.array(vectors)


METHODS = {
    **{name.upper(): method for name, method in registry.METHODS.items()},
    "ASH-NO": partial(hi.ASH, objective="paper", orthogonal=False),
    "ASH, paper": partial(hi.ASH, objective="paper"),
    "ASH, clusters": partial(hi.ASH, objective="clusters"),
    "ASH, all rows": partial(hi.ASH, train_size="all"),
    "DPH, paper": partial(hi.DPH, objective="paper"),
    "DPH, clusters": partial(hi.DPH, objective="clusters"),
    **VARIANTS,
    "Faiss ITQ": partial(FaissCodes, "ITQ{},LSH"),
    "Faiss LSH": partial(FaissCodes, "LSH{}rt"),
    "Sign bits": SignBits,
}


def kept(measure, *key):
    """`measure(*key)`, from the cache folder if an earlier run finished it."""
    path = FOLDER / ("_".join(map(str, (measure.__name__, *key))).replace(", ", "-") + ".json")
    if not path.exists():
        seconds, result = timed(measure, *key)
        FOLDER.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".tmp").write_text(json.dumps(result))
        path.with_suffix(".tmp").replace(path)
        print(f"{path.stem}: {seconds:.0f} s", file=sys.stderr, flush=True)
    return json.loads(path.read_text())


@cache
def _trial(name):
    data = datasets.load(name)
    source, queries = hi.open_vectors(data.base), np.array(data.queries)
    job = Job(np.random.default_rng(0), thread_count(None))
    pairs = exact_neighbors(source, queries, 10, data.metric, 2**26, job)
    labels = None
    if data.base_labels is not None:
        labels = relevance(Listed(data.query_labels), Listed(data.base_labels))
    return Trial(source, queries, labels, pairs, 10, 2**26, "1G", job), data.metric


@cache
def _load_kernels():
    hi.ASH(8).fit(np.random.default_rng(0).normal(size=(200, 8)))


def scores(name, method, n_bits, seed):
    """A method's score by true neighbours and, where there are any, by labels."""
    trial, metric = _trial(name)
    _load_kernels()
    hasher = METHODS[method](n_bits=n_bits, metric=metric, random_state=seed)
    trials = {"neighbors": replace(trial, labels=None)} | (
        {"labels": trial} if trial.labels else {}
    )
    return {
        key: asdict(one.score(method, hasher, "hamming", (10, 100, 500), 2))
        for key, one in trials.items()
    }


def opq_seconds(name, n_bits):
    """Faiss's default OPQ, on all cores. It takes its own sample of the rows."""
    import faiss

    data = datasets.load(name)
    rows, n_bytes = _for_faiss(data.base, data.metric == "cosine"), n_bits // 8
    opq = faiss.OPQMatrix(rows.shape[1], n_bytes, -(-rows.shape[1] // n_bytes) * n_bytes)
    return timed(opq.train, rows)[0]
