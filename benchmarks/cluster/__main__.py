"""Builds and searches on a Dask cluster of two one-core workers, and projects the costs.

python -m benchmarks cluster

Workers are pinned to a core each, so this needs Linux.
"""

import argparse
import logging
import os
import shutil
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import zarr
from distributed import Client, LocalCluster

import hashindex as hi
from benchmarks.report import hardware, table, write_section
from benchmarks.timing import timed
from hashindex.store.manifest import MAX_SEGMENT_ROWS

N_VECTORS, DIMENSIONS, CHUNK_ROWS = 4_000_000, 128, 31_250
N_CODES, N_RANKED = 20_000_000, 10_000
PROJECTED_CORES = 64


def make_inputs(folder):
    if (folder / "codes.npy").exists():
        return
    rng = np.random.default_rng(0)
    shape, chunks = (N_VECTORS, DIMENSIONS), (CHUNK_ROWS, DIMENSIONS)
    vectors = zarr.create_array(
        folder / "vectors.zarr", shape=shape, chunks=chunks, dtype="float32", overwrite=True
    )
    for start in range(0, N_VECTORS, CHUNK_ROWS):
        vectors[start : start + CHUNK_ROWS] = rng.random(chunks, np.float32)
    np.save(folder / "codes.npy", rng.integers(0, 256, (N_CODES, 8), dtype=np.uint8))


def pin_to(core):
    """The worker's later threads and children inherit this."""
    for thread in Path("/proc/self/task").iterdir():
        os.sched_setaffinity(int(thread.name), {core})


def compare_builds(folder, executors):
    """A table, the training time, and each build's seconds on one worker and on two."""
    vectors = folder / "vectors.zarr"
    training, hasher = timed(hi.ASH(64).fit, vectors)
    builds = {
        "vectors": partial(hi.build, vectors, hasher=hasher),
        "codes": partial(hi.build_from_codes, folder / "codes.npy"),
    }

    def build(name, executor):
        shutil.rmtree(folder / name, ignore_errors=True)
        return timed(builds[name], folder / name, executor=executor)[0]

    times = {
        name: np.min([[build(name, each) for each in executors] for _ in range(3)], axis=0)
        for name in builds
    }
    titles = f"{N_VECTORS:,} × {DIMENSIONS} float32 in Zarr, fitted ASH", f"{N_CODES:,} codes"
    rows = [
        [title, f"{one:.2f}", f"{two:.2f}", f"{one / two:.2f}x"]
        for title, (one, two) in zip(titles, times.values(), strict=True)
    ]
    return table(["Build", "One worker, s", "Two workers", "Speed-up"], rows), training, times


def compare_searches(folder, client):
    """A table, and the cluster's seconds for the first search."""
    index, learned = (hi.open(folder / name, threads=2) for name in ("codes", "vectors"))
    queries = np.load(folder / "codes.npy")[::20] ^ np.eye(1, 8, dtype=np.uint8)
    searches = {
        f"Top 10, {N_RANKED:,} queries": partial(index.search, queries[:N_RANKED], 10),
        "Radius 8, 200,000 queries": partial(index.radius_search, queries[:200_000], 8),
        "Radius 2, 1,000,000 queries": partial(index.radius_search, queries, 2),
        f"Duplicates at radius 4 in {N_VECTORS:,} codes": partial(learned.duplicates, 4),
        "Radius 2, one query": partial(index.radius_search, queries[0], 2),
    }
    rows, times = [], []
    for title, search in searches.items():
        shared = partial(search, executor=client)
        assert all(map(np.array_equal, shared(), search(), strict=True))
        here, there = np.min([(timed(search)[0], timed(shared)[0]) for _ in range(2)], axis=0)
        rows.append([title, f"{1e3 * here:,.2f}", f"{1e3 * there:,.2f}", f"{there / here:.2f}x"])
        times.append(there)
    return table(["Search", "Two threads, ms", "Two workers", "Cost"], rows), times[0]


def project(folder, builds, ranking_seconds):
    index_bytes = hi.open(folder / "codes").info()["bytes"]
    plane_bytes = sum(file.stat().st_size for file in (folder / "codes").glob("*/planes/*"))
    encoding = builds["vectors"][0] / N_VECTORS - builds["codes"][0] / N_CODES
    query_seconds = 2 * ranking_seconds / N_RANKED / N_CODES
    figures = {
        "Segments": lambda n: -(-n // MAX_SEGMENT_ROWS),
        "Disk, GB": lambda n: index_bytes / N_CODES * n / 1e9,
        "Memory that keeps a scan off the disk, GB": lambda n: plane_bytes / N_CODES * n / 1e9,
        "Reading and encoding vectors, core-minutes": lambda n: encoding * n / 60,
        "Storing codes and tables on two workers, minutes": (
            lambda n: builds["codes"][1] / N_CODES * n / 60
        ),
        "A top-10 query in a batch, core-milliseconds": lambda n: query_seconds * n * 1e3,
        f"Top-10 queries a second on {PROJECTED_CORES} cores": (
            lambda n: PROJECTED_CORES / (query_seconds * n)
        ),
    }
    rows = [
        [title, *(f"{float(f'{figure(n):.2g}'):,g}" for n in (10**9, 10**10))]
        for title, figure in figures.items()
    ]
    return table(["Projected, for 64-bit codes", "1 billion", "10 billion"], rows)


def run(folder):
    make_inputs(folder)
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        silence_logs=logging.ERROR,
    )
    with cluster, Client(cluster) as client:
        workers = sorted(client.nthreads())
        for worker, core in zip(workers, sorted(os.sched_getaffinity(0)), strict=False):
            client.run(pin_to, core, workers=[worker])
        one = client.get_executor(pure=False, workers=workers[:1])
        builds, training, build_times = compare_builds(folder, (one, client))
        searches, ranking_seconds = compare_searches(folder, client)
    method = (
        "Random data and 64-bit codes; the best of three builds and of two searches, with equal "
        f"answers. Searches are of the {N_CODES:,} codes, unless stated. Each worker has one "
        "thread and one core, and the scheduler and the caller share those two cores. Training "
        f"on the sample is not in the table: it took {training:.0f} s in the calling process, "
        f"whatever the workers. {hardware('distributed')}"
    )
    write_section("scaling.md", "cluster", f"{builds}\n\n{searches}\n\n{method}")
    write_section("scaling.md", "projection", project(folder, build_times, ranking_seconds))


def main(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, help="where to keep the inputs between runs")
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as temporary:
        folder = options.folder or Path(temporary)
        folder.mkdir(exist_ok=True)
        run(folder)
