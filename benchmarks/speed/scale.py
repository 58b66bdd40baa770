"""Time and peak private memory as the input grows. Builds run as commands, in their own process."""

import shutil
import sys

import numpy as np
import zarr

import hashindex as hi
from benchmarks.memory import watched
from benchmarks.report import table
from benchmarks.speed import peers
from benchmarks.speed.commands import HASHINDEX
from benchmarks.speed.corpora import FOLDER, Corpus, random_bytes, short
from benchmarks.speed.lookups import time_lookup
from benchmarks.speed.scans import M
from benchmarks.timing import duration, fastest, gain
from hashindex.runtime.threads import spans

VECTORS, CODES = FOLDER / "vectors-20M.zarr", FOLDER / "codes-100M.npy"
_STREAM = """
import sys, numpy, hashindex
index = hashindex.open(sys.argv[1], max_memory="1G")
hits = index.iter_radius_search(numpy.zeros((2, 8), "uint8"), 64)
assert sum(len(batch.ids) for batch in hits) == 2 * len(index)
"""


def prepare():
    rng = np.random.default_rng(0)
    FOLDER.mkdir(parents=True, exist_ok=True)
    if not CODES.exists():
        np.save(CODES, random_bytes(rng, 100 * M, 64))
    if not VECTORS.exists():
        draft = VECTORS.with_suffix(".draft")
        shape, chunks = (20 * M, 128), (50_000, 128)
        array = zarr.create_array(
            draft, shape=shape, chunks=chunks, dtype="f4", compressors=None, overwrite=True
        )
        centres = rng.standard_normal((1_000, 128), np.float32)
        noise = rng.standard_normal((100_000, 128), np.float32)
        for start, stop in spans(*shape[:1], chunks[0]):
            picks = (pool[rng.integers(len(pool), size=stop - start)] for pool in (centres, noise))
            array[start:stop] = np.add(*picks)
        draft.rename(VECTORS)


def _memory(peak, budget):
    return f"{peak / 2**20:,.0f} MiB" + " (**over budget**)" * (peak > budget)


def growth():
    prepare()
    rows = []
    for n_rows in (M, 10 * M, 100 * M):
        corpus, source = Corpus("uniform", n_rows, 64), FOLDER / "codes.npy"
        np.save(source, np.load(CODES, mmap_mode="r")[:n_rows])
        shutil.rmtree(corpus.path, ignore_errors=True)
        seconds, peak = watched(
            HASHINDEX, "build", source, corpus.path, "--codes", "--max-memory", "2G"
        )
        source.unlink()
        opening, index = fastest(hi.open, corpus.path, threads=1)
        ours, queries, found = time_lookup(index, corpus.queries(100_000, near=2), 2)
        flat = peers.range_search(peers.flat_index(corpus), queries, 2, found)
        building = [
            duration(seconds),
            _memory(peak, 2**31),
        ]
        looking = [duration(opening), duration(ours), gain(flat / ours)]
        rows.append([short(n_rows), *building, *looking])
    header = [
        "Codes",
        "Build",
        "Peak memory",
        "Open",
        "Radius 2",
        "Against Faiss flat",
    ]
    return table(header, rows)


def out_of_core():
    prepare()
    target, corpus = FOLDER / "vectors-20M.hx", Corpus("uniform", 100 * M, 64)
    corpus.open()
    shutil.rmtree(target, ignore_errors=True)
    commands = {
        "Build with ASH from a 20M×128 float32 Zarr array (10 GB)": (
            HASHINDEX,
            "build",
            VECTORS,
            target,
            "--max-memory",
            "1G",
        ),
        "Stream all 100M rows in order for 2 queries": (sys.executable, "-c", _STREAM, corpus.path),
    }
    rows = []
    for name, command in commands.items():
        seconds, peak = watched(*command)
        rows.append([name, duration(seconds), _memory(peak, 2**30)])
    assert hi.open(target).search(zarr.open_array(VECTORS, mode="r")[-1], 1).distances[0, 0] == 0
    shutil.rmtree(target)
    return table(["Work under a budget of 1G", "Time", "Peak memory"], rows)
