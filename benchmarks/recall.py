"""True neighbours: recall, speed, build time and size beside Faiss, on one thread.

    python -m benchmarks.recall [NAME...] [--part codes|speed|targets] [--prepare] [--fresh]

Indexes and finished measurements are kept in the cache folder, so a run can cover one data set
at a time. Each run rewrites the sections of docs/performance.md from all that is finished.
"""

import argparse
import json
import shutil
import tempfile
import time
from functools import cache, partial
from pathlib import Path

import faiss
import numpy as np
from threadpoolctl import threadpool_limits

import hashindex as hi
from benchmarks import datasets, recall_report
from benchmarks import recall_peers as peers
from benchmarks.timing import fastest

CODE_BITS = (128,)
TARGETS, KS, METRICS = (0.9, 0.95, 0.99), (1, 10, 100), ("l2", "cosine", "ip")
_SINGLE_QUERIES = 300

load = cache(datasets.load)


def true_distances(queries, rows, metric):
    """In float64, and in the order of the metric's distances."""
    queries, rows = queries.astype(np.float64), rows.astype(np.float64)
    squares, products = np.einsum("...j,...j->...", rows, rows), queries @ rows.swapaxes(-1, -2)
    squares = squares[..., None, :]
    if metric == "l2":
        return squares - 2 * products
    return -products / np.sqrt(squares) if metric == "cosine" else -products


def nearest_distances(data, metric, rows):
    """The 100 least distances of each query among the given rows."""
    best = np.empty((len(data.queries), 0))
    for part in np.array_split(rows, 1 + len(rows) // 8192):
        best = np.hstack([best, true_distances(data.queries, data.base[part], metric)])
        best = np.partition(best, 99)[:, :100]
    return np.sort(best)


@cache
def truth(name, metric):
    path, data = peers.FOLDER / name / f"truth-{metric}.npy", load(name)
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, nearest_distances(data, metric, np.arange(len(data.base))))
    return np.load(path)


def recall_of(ids, data, metric, nearest):
    """By distance, so that any of several equal rows counts."""
    limits = nearest[:, ids.shape[1] - 1, None]
    found = [
        true_distances(data.queries[part, None], data.base[ids[part]], metric)[:, 0]
        for part in np.array_split(np.arange(len(ids)), 50)
    ]
    return float(np.mean((np.vstack(found) <= limits + 1e-12 * abs(limits)) & (ids >= 0)))


def built(name, label, **options):
    """One of hashindex's indexes, as `recall_peers.built` gives Faiss's."""
    path, data = peers.FOLDER / name / f"{label}.hx", load(name)
    record = path.with_suffix(".json")
    if not path.exists():
        options = {"metric": data.metric, "threads": 1, "overwrite": True} | options
        compile_kernels()
        start = time.process_time()
        info = hi.build(data.base, path, **options).info()
        facts = {"build": time.process_time() - start, "bytes": info["bytes"] / info["rows"]}
        record.write_text(json.dumps(facts | {"bits": info["bits"]}))
    return hi.open(path, threads=1), json.loads(record.read_text())


@cache
def compile_kernels():
    with tempfile.TemporaryDirectory() as folder:
        rows = np.random.default_rng(0).normal(size=(20_000, 8))
        hi.build(rows, folder, store_vectors=True)


def best_rate(search, queries, least):
    """Queries a second, and the ids found."""
    search(queries[:2])  # loads any kernel
    seconds, found = fastest(search, queries, seconds=0, least=least)
    return len(queries) / seconds, found[1]


def point(name, search, queries, repeats=3):
    data = load(name)
    rate, ids = best_rate(search, queries, repeats)
    return {"rate": rate, "recall": recall_of(ids, data, data.metric, truth(name, data.metric))}


def single_rate(search, queries):
    def one_by_one(queries):
        return [search(query[None]) for query in queries]

    return best_rate(one_by_one, queries[:_SINGLE_QUERIES], 3)[0]


def code_indexes(name):
    for n_bits in CODE_BITS:
        yield n_bits, "BAE", *built(name, f"bae-{n_bits}", hasher=hi.BAE(n_bits))
        for kind, factory in peers.code_indexes(load(name).base.shape[1], n_bits).items():
            yield n_bits, kind, *peers.built(name, factory)


def measure_codes(name):
    data, cells = load(name), []
    queries = peers.prepared(data.queries, data.metric)
    for n_bits, kind, index, facts in code_indexes(name):
        found = point(name, partial(index.search, k=10), queries, 1 if kind == "OPQ" else 3)
        cells.append(facts | found | {"kind": kind, "bits": n_bits})
    return cells


def sweep(name, index, queries, settings, apply):
    """Points for rising effort, until the recall is high or has stopped rising."""
    points = []
    for setting in settings:
        apply(setting)
        points.append(point(name, partial(index.search, k=10), queries) | {"setting": setting})
        recalls = [each["recall"] for each in points]
        if recalls[-1] > 0.99 or (len(points) > 1 and recalls[-1] < recalls[-2] + 0.004):
            break
    return points


def measure_speed(name):
    data = load(name)
    queries = peers.prepared(data.queries, data.metric)
    index, facts = built(name, data.metric, store_vectors=True)
    points = [
        point(name, partial(index.search, recall=target), queries, 5) | {"setting": target}
        for target in (0.85, 0.9, 0.92, 0.94, 0.95, 0.97, 0.98, 0.99)
    ]
    single = single_rate(partial(index.search, recall=0.95), queries)
    curves = [facts | {"index": "hashindex", "points": points, "single": single}]

    def add_curve(factory, index, facts, settings, apply):
        points = sweep(name, index, queries, settings, apply)
        enough = [each["setting"] for each in points if each["recall"] >= 0.95]
        single = 0
        if enough:
            apply(enough[0])
            single = single_rate(partial(index.search, k=10), queries)
        curves.append(facts | {"index": factory, "points": points, "single": single})

    index, facts = peers.built(name, "HNSW32")
    efforts = (4, 6, 8, 12, 16, 24, 40, 64, 100, 160, 256)
    add_curve("HNSW32", index, facts, efforts, partial(setattr, index.hnsw, "efSearch"))
    for factory in peers.refined_indexes(*data.base.shape):
        index, facts = peers.built(name, factory)
        set_probes = partial(setattr, faiss.extract_index_ivf(index), "nprobe")
        for index.k_factor in (2, 4, 8, 14, 28):
            add_curve(factory, index, facts, (4, 7, 12, 20, 32, 48, 72, 110), set_probes)
    return curves


def measure_targets(name):
    data, cells = load(name), {}

    def reached(index, metric, nearest, **options):
        def recall(k, target):
            ids = index.search(data.queries, k, recall=target, **options).ids
            return recall_of(ids, data, metric, nearest)

        return [[recall(k, target) for k in KS] for target in TARGETS]

    for metric in METRICS:
        index = built(name, metric, metric=metric, store_vectors=True)[0]
        cells[metric] = reached(index, metric, truth(name, metric))
    # The tenth of the rows that lie nearest to one of them, and so far from most queries.
    parts, metric = np.array_split(data.base, 20), data.metric
    order = np.hstack([true_distances(data.base[:1], part, metric) for part in parts]).argsort()[0]
    region, others = np.split(order, [len(order) // 10])
    with tempfile.TemporaryDirectory() as folder:
        first, rest = np.split(data.base, [len(order) * 7 // 8])
        index = hi.build(first, folder, metric=metric, store_vectors=True, threads=1)
        for rows in np.split(rest, [len(rest) - 500]):
            index.add(rows)
        cells["after adds"] = reached(index, metric, truth(name, metric))
        nearest = nearest_distances(data, metric, region)
        cells["filtered to a region"] = reached(index, metric, nearest, allow=region)
        index.delete(region)
        cells["region deleted"] = reached(index, metric, nearest_distances(data, metric, others))
    return cells


def prepare(name, part):
    """Build what a timed part needs."""
    data = load(name)
    truth(name, data.metric)
    if part == "codes":
        list(code_indexes(name))
    elif part == "speed":
        built(name, data.metric, store_vectors=True)
        for factory in ("HNSW32", *peers.refined_indexes(*data.base.shape)):
            peers.built(name, factory)


PARTS = {"codes": measure_codes, "speed": measure_speed, "targets": measure_targets}


def result_path(name, part) -> Path:
    return peers.FOLDER / name / f"{part}.result.json"


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", default=datasets.NAMES)
    parser.add_argument("--part", choices=PARTS, action="append")
    parser.add_argument("--prepare", action="store_true", help="only build the indexes")
    parser.add_argument("--fresh", action="store_true", help="rebuild ours, and measure anew")
    arguments = parser.parse_args()
    threadpool_limits(1)
    for name in arguments.names:
        if arguments.fresh:
            for path in (peers.FOLDER / name).glob("*.hx"):
                shutil.rmtree(path)
        for part in arguments.part or PARTS:
            path = result_path(name, part)
            if arguments.fresh:
                path.unlink(missing_ok=True)
            if not path.exists():
                prepare(name, part)
                if not arguments.prepare:
                    path.write_text(json.dumps(PARTS[part](name)))
    if not arguments.prepare:
        paths = {part: {name: result_path(name, part) for name in datasets.NAMES} for part in PARTS}
        for part, named in paths.items():
            done = {
                name: json.loads(path.read_text()) for name, path in named.items() if path.exists()
            }
            if done:
                recall_report.WRITERS[part](done)


if __name__ == "__main__":
    main()
