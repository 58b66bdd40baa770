"""Encoding from Zarr, and the command line."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import zarr
from threadpoolctl import threadpool_limits

import hashindex as hi
from benchmarks import datasets
from benchmarks.report import table
from benchmarks.speed.corpora import learned
from benchmarks.speed.scans import M, uniform
from benchmarks.timing import duration, fastest, overhead
from hashindex.hashers.encoders import BentHyperplanes
from hashindex.runtime.threads import spans, thread_count

HASHINDEX = Path(sys.executable).with_name("hashindex")
_ONE_KERNEL = "import numba\n@numba.njit(cache=True)\ndef add(a):\n    return a + 1\nadd(1)\n"


def run(*command):
    return subprocess.run([str(word) for word in command], check=True, capture_output=True)


def encoding():
    rows, threads = [], thread_count(None)
    for name, n_bits, compressors, hidden_units in (
        ("glove", 256, None, None),
        ("sentences", 256, "auto", None),
        ("sentences", 1024, None, None),
        ("fashion-mnist", 128, "auto", None),
        ("fashion-mnist", 64, "auto", None),
        ("glove", 64, "auto", None),
        ("glove", 64, None, None),
        ("glove", 64, None, 0),
    ):
        vectors = np.array(datasets.load(name).base)
        hasher = hi.ASH(n_bits, hidden_units=hidden_units, train_size=8_192).fit(vectors)
        weights = np.ones((vectors.shape[1], n_bits), np.float32)
        batches = [slice(*span) for span in spans(len(vectors), 4 * 4_096)]
        with tempfile.TemporaryDirectory() as folder, threadpool_limits(threads):
            chunks = (4_096, vectors.shape[1])
            array = zarr.create_array(folder, data=vectors, chunks=chunks, compressors=compressors)
            ours, codes = fastest(hasher.transform, folder, threads=threads, seconds=0.5)
            reading = fastest(_for_each, array.__getitem__, batches, seconds=0.5)[0]
            product = fastest(_for_each, weights.T.__matmul__, [vectors[b].T for b in batches])[0]
        np.testing.assert_array_equal(codes, hasher.transform(vectors))
        source = f"{name}, {'zstd' if compressors else 'raw'}"
        times = map(duration, (ours, reading, product))
        bent = "yes" if isinstance(hasher.encoder_, BentHyperplanes) else "no"
        rows.append([source, f"{n_bits:,}", bent, *times, overhead(ours / max(reading, product))])
    return table(
        ["Source", "Bits", "Hidden units", "Encoding", "Zarr's read", "Product", "Ratio"], rows
    )


def _for_each(call, items):
    for item in items:
        call(item)


def command_line():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        return f"{_start_up(folder)}\n\n{_many_queries(folder)}"


def _start_up(folder):
    (folder / "kernel.py").write_text(_ONE_KERNEL)
    data = datasets.load("fashion-mnist")
    hi.build(data.base, folder / "vectors.hx", hasher=hi.LSH(64))
    np.save(folder / "vector.npy", data.queries[:1])
    np.save(folder / "code.npy", uniform(10 * M, 64).queries(1))
    commands = {
        "Python loading one cached kernel": (sys.executable, folder / "kernel.py"),
        "one code among 10M": (HASHINDEX, "search", uniform(10 * M, 64).path, folder / "code.npy"),
        "one vector among 69k": (HASHINDEX, "search", folder / "vectors.hx", folder / "vector.npy"),
        "`hashindex --help`": (HASHINDEX, "--help"),
    }
    for command in commands.values():
        run(*command)
    times = {name: fastest(run, *command, least=5)[0] for name, command in commands.items()}
    base = next(iter(times.values()))
    rows = [[name, duration(seconds), overhead(seconds / base)] for name, seconds in times.items()]
    return table(["Whole process", "Time", "Ratio"], rows)


def _many_queries(folder):
    rows = []
    for corpus, flag, value in (
        (uniform(M, 64), "-k", 10),
        (learned("fashion-mnist", 64), "-k", 10),
        (uniform(10 * M, 64), "--radius", 6),
    ):
        queries = corpus.queries(100_000, near=None if flag == "-k" else value)
        times = []
        for count in (1, len(queries)):
            np.save(folder / "queries.npy", queries[:count])
            command = (HASHINDEX, "search", corpus.path, folder / "queries.npy", flag, value)
            times.append(fastest(_run_to_file, command, folder / "hits.tsv", least=5)[0])

        def in_library(corpus=corpus, flag=flag, queries=queries, value=value):
            index = corpus.open(None)
            return (index.search if flag == "-k" else index.radius_search)(queries, value)

        library, found = fastest(in_library)
        written = np.loadtxt(folder / "hits.tsv", np.int64, skiprows=1, usecols=2)
        np.testing.assert_array_equal(written, found.ids.ravel())
        ours = times[1] - times[0]
        rows.append(
            [
                corpus,
                f"`{flag} {value}`",
                duration(library),
                duration(ours),
                overhead(ours / library),
            ]
        )
    return table(["Codes", "100k queries", "Library", "Command, less start-up", "Ratio"], rows)


def _run_to_file(command, path):
    with path.open("wb") as file:
        subprocess.run([str(word) for word in command], check=True, stdout=file)
