"""Builds and searches on a Dask cluster of two one-core workers.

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
from benchmarks.disk.generated import Embeddings
from benchmarks.report import hardware, table, write_section
from benchmarks.timing import timed

N_VECTORS, DIMENSIONS, CHUNK_ROWS = 4_000_000, 128, 31_250
N_CODES, N_RANKED = 20_000_000, 10_000
N_STORED = 500_000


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
    np.save(folder / "stored.npy", Embeddings(N_STORED, DIMENSIONS).read(0, N_STORED))
    np.save(folder / "codes.npy", rng.integers(0, 256, (N_CODES, 8), dtype=np.uint8))


def pin_to(core):
    """The worker's later threads and children inherit this."""
    for thread in Path("/proc/self/task").iterdir():
        os.sched_setaffinity(int(thread.name), {core})


def compare_builds(folder, executors):
    """A table, and the training time."""
    vectors = folder / "vectors.zarr"
    training, hasher = timed(hi.ASH(64).fit, vectors)
    decoded = hi.BAE(192).fit(folder / "stored.npy")
    builds = {
        "vectors": partial(hi.build, vectors, hasher=hasher),
        "codes": partial(hi.build_from_codes, folder / "codes.npy"),
        "stored": partial(hi.build, folder / "stored.npy", hasher=decoded, store_vectors=True),
    }

    def build(name, executor):
        shutil.rmtree(folder / name, ignore_errors=True)
        return timed(builds[name], folder / name, executor=executor)[0]

    times = {
        name: np.min([[build(name, each) for each in executors] for _ in range(2)], axis=0)
        for name in builds
    }
    titles = f"{N_VECTORS:,} × {DIMENSIONS} float32 in Zarr, fitted ASH", f"{N_CODES:,} codes"
    titles += (f"{N_STORED:,} × {DIMENSIONS} generated embeddings, stored, fitted BAE",)
    rows = [
        [title, f"{one:.2f}", f"{two:.2f}", f"{one / two:.2f}x"]
        for title, (one, two) in zip(titles, times.values(), strict=True)
    ]
    return table(["Build", "One worker, s", "Two workers", "Speed-up"], rows), training


def compare_searches(folder, client):
    index, learned = (hi.open(folder / name, threads=2) for name in ("codes", "vectors"))
    queries = np.load(folder / "codes.npy")[::20] ^ np.eye(1, 8, dtype=np.uint8)
    searches = {
        f"Top 10, {N_RANKED:,} queries": partial(index.search, queries[:N_RANKED], 10),
        "Radius 8, 200,000 queries": partial(index.radius_search, queries[:200_000], 8),
        "Radius 2, 1,000,000 queries": partial(index.radius_search, queries, 2),
        f"Duplicates at radius 4 in {N_VECTORS:,} codes": partial(learned.duplicates, 4),
        "Radius 2, one query": partial(index.radius_search, queries[0], 2),
    }
    rows = []
    for title, search in searches.items():
        shared = partial(search, executor=client)
        assert all(map(np.array_equal, shared(), search(), strict=True))
        here, there = np.min([(timed(search)[0], timed(shared)[0]) for _ in range(2)], axis=0)
        rows.append([title, f"{1e3 * here:,.2f}", f"{1e3 * there:,.2f}", f"{there / here:.2f}x"])
    return table(["Search", "Two threads, ms", "Two workers", "Cost"], rows)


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
        one = client.get_executor(workers=workers[:1])
        builds, training = compare_builds(folder, (one, client))
        searches = compare_searches(folder, client)
    method = (
        "Random data and 64-bit codes; the best of two runs, with equal "
        f"answers. Searches are of the {N_CODES:,} codes, unless stated. Each worker has one "
        "thread and one core, and the scheduler and the caller share those two cores. Training "
        f"on the sample is not in the table: it took {training:.0f} s in the calling process, "
        f"whatever the workers. {hardware('distributed')}"
    )
    write_section("performance.md", "cluster", f"{builds}\n\n{searches}\n\n{method}")


def main(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, help="where to keep the inputs between runs")
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as temporary:
        folder = options.folder or Path(temporary)
        folder.mkdir(exist_ok=True)
        run(folder)
