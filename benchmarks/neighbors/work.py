"""Threads, filters, changes and exact search, each beside a plain search of the same rows."""

import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import cycle
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import hashindex as hi
from benchmarks.neighbors.workloads import Workload, index_of, index_path
from benchmarks.report import table
from benchmarks.timing import duration, fastest_by_turns, gain, overhead, timed
from benchmarks.truth import recall_of, true_bounds

SETS = ("phrases",)
_JUDGED_QUERIES = 300
_N_ADDS = 1_000
_N_TENANTS, _TENANT_ROWS = 100, 200_000


def _one_by_one(search, queries):
    return [search(query) for query in queries]


def _beside(title, workload, search, plain, allowed):
    """A line for a search of the `allowed` rows, beside the plain one."""
    queries, rows, metric = workload.queries, workload.rows, workload.metric
    judged = queries[:_JUDGED_QUERIES]
    ids, bounds = search(judged).ids, true_bounds(rows, allowed, judged, 10, metric)
    assert np.isin(ids, allowed).all()
    times = fastest_by_turns(partial(search, queries), partial(plain, queries))
    recall = recall_of(ids, rows, judged, bounds, metric)
    return [
        title,
        f"{recall:.3f}",
        duration(times[0] / len(queries)),
        overhead(times[0] / times[1]),
    ]


def _filters(workload, index):
    rows = workload.rows
    draws, by_product = np.random.default_rng(0).random(len(rows)), (rows @ rows[0]).argsort()
    filters = {
        f"a random {share:.1%}".replace(".0", ""): draws < share
        for share in (0.9, 0.5, 0.1, 0.01, 0.001)
    }
    filters = {title: np.flatnonzero(is_allowed) for title, is_allowed in filters.items()}
    filters["the 10% nearest to one row"] = np.sort(by_product[-len(rows) // 10 :])
    filters["the half farthest from one row"] = np.sort(by_product[: len(rows) // 2])
    for title, allowed in filters.items():
        search = partial(index.search, allow=allowed)
        yield _beside(f"A filter that keeps {title}", workload, search, index.search, allowed)


def _changes(workload, index, folder):
    """Each add puts back a row that was deleted, so that the same rows are searched."""
    rows, rng = workload.rows, np.random.default_rng(0)
    changed = hi.open(shutil.copytree(index_path(workload.name), folder / "changed"), threads=1)
    moved = rng.choice(len(rows), _N_ADDS, replace=False)
    changed.delete(moved)
    adds = [timed(changed.add, rows[[row]], ids=[int(row)])[0] for row in moved]
    title = f"After {_N_ADDS:,} adds of one row, of {duration(np.median(adds))} each"
    yield _beside(title, workload, changed.search, index.search, np.arange(len(rows)))
    is_kept = rng.random(len(rows)) < 2 / 3
    changed.delete(np.flatnonzero(~is_kept))
    fresh = hi.build(rows[is_kept], folder / "fresh", metric=workload.metric, store_vectors=True)
    title = "After deleting a third, beside a fresh build of the rest"
    fresh_search = hi.open(fresh.path, threads=1).search
    yield _beside(title, workload, changed.search, fresh_search, np.flatnonzero(is_kept))


def _tenants(workload, folder):
    rows, queries = workload.rows[:_TENANT_ROWS], workload.queries
    tenants = np.random.default_rng(0).integers(_N_TENANTS, size=len(rows))
    options = {"metric": workload.metric, "store_vectors": True, "attributes": {"tenant": tenants}}
    index = hi.open(hi.build(rows, folder / "tenants", **options).path, threads=1)
    turns = cycle(range(_N_TENANTS))

    def search(query):
        return index.search(query, where={"tenant": next(turns)})

    recalls = []
    for tenant, query in enumerate(queries[:_N_TENANTS, None]):
        bounds = true_bounds(rows, np.flatnonzero(tenants == tenant), query, 10, workload.metric)
        recalls.append(recall_of(search(query).ids, rows, query, bounds, workload.metric))
    times = fastest_by_turns(
        *(partial(_one_by_one, each, queries) for each in (search, index.search))
    )
    title = f"One query a call, each for another of {_N_TENANTS} tenants of {len(rows):,} rows"
    return [
        title,
        f"{np.mean(recalls):.3f}",
        duration(times[0] / len(queries)),
        overhead(times[0] / times[1]),
    ]


def _threads(workload, index):
    queries, both = np.tile(workload.queries, (5, 1)), index_of(workload.name, threads=2)
    times = fastest_by_turns(partial(both.search, queries), partial(index.search, queries))
    yield [
        "Two threads share a batch",
        "",
        duration(times[0] / len(queries)),
        gain(times[1] / times[0]) + " as fast",
    ]
    alone = partial(_one_by_one, index.search)
    with ThreadPoolExecutor(2) as pool:
        times = fastest_by_turns(
            lambda: list(pool.map(alone, np.split(queries, 2))), partial(alone, queries)
        )
    yield [
        "Two threads call with single queries",
        "",
        duration(times[0] / len(queries)),
        gain(times[1] / times[0]) + " as fast",
    ]


def _exact(workload, index):
    rows, queries = np.array(workload.rows), workload.queries
    recall = workload.recall(index.search(queries, recall=1).ids)
    for title, asked in ("256 queries", queries[:256]), ("one query", queries[:1]):
        with threadpool_limits(1):
            times = fastest_by_turns(
                partial(index.search, asked, recall=1), partial(np.matmul, asked, rows.T), turns=3
            )
        title = f"`recall=1` for {title}, beside NumPy's product"
        yield [
            title,
            f"{recall:.3f}",
            duration(times[0] / len(asked)),
            overhead(times[0] / times[1]),
        ]


def sections(names, questions):
    lines = []
    for name in names:
        workload, index = Workload(name), index_of(name)
        lines += [*_threads(workload, index), *_filters(workload, index)]
        with tempfile.TemporaryDirectory() as folder:
            lines += [_tenants(workload, Path(folder)), *_changes(workload, index, Path(folder))]
        lines += _exact(workload, index)
    return {"neighbors-work": table(["Work", "Recall", "A query", "Over a plain search"], lines)}
