"""The main job through the command line: Fashion-MNIST from a chunked Zarr array, and a scan.

It fails if a result is under its floor.
"""

import io
import tempfile
from pathlib import Path

import numpy as np
import zarr

from benchmarks import datasets
from benchmarks.report import table
from benchmarks.speed import peers
from benchmarks.speed.commands import HASHINDEX, run
from benchmarks.speed.corpora import Corpus
from benchmarks.timing import duration, fastest, gain

LEAST_PRECISION, LEAST_GAIN = 0.70, 2
N_SCANNED = 50_000


def search(*arguments):
    """The seconds that the command takes, and its ids and distances as [query, 10] arrays."""
    seconds, process = fastest(run, HASHINDEX, "search", *arguments, "-k", 10)
    hits = np.loadtxt(io.BytesIO(process.stdout), np.int64, skiprows=1, usecols=(2, 3))
    return seconds, *hits.T.reshape(2, -1, 10)


def learn_and_search(folder):
    data, rows = datasets.load("fashion-mnist"), []
    zarr.create_array(folder / "images.zarr", data=np.array(data.base), chunks=(4_096, 784))
    np.save(folder / "queries.npy", data.queries)
    for method in ("ash", "dph"):
        build = (HASHINDEX, "build", folder / "images.zarr", folder / method, "--overwrite")
        run(*build, "--method", method, "--bits", 64, "--train-size", 2_000)  # compiles
        building, _ = fastest(run, *build, "--method", method, "--bits", 64)
        searching, ids, _ = search(folder / method, folder / "queries.npy")
        precision = np.mean(data.base_labels[ids] == data.query_labels[:, None])
        assert precision >= LEAST_PRECISION, (method, precision)
        rows.append([method.upper(), duration(building), duration(searching), f"{precision:.3f}"])
    return table(["Method", "`build`", "`search`, 1,000 queries", "Class precision@10"], rows)


def scan(folder):
    corpus = Corpus("uniform", 10**6, 64)
    queries, flat = corpus.queries(N_SCANNED), peers.flat_index(corpus)
    np.save(folder / "codes.npy", queries)
    ours, _, distances = search(
        corpus.path, folder / "codes.npy", "--strategy", "scan", "--threads", 1
    )
    theirs = peers.flat_search(flat, queries[:1_024], 10, distances) * N_SCANNED
    assert theirs / ours >= LEAST_GAIN, (ours, theirs)
    return (
        f"Scanning 1M codes of 64 bits for {N_SCANNED:,} queries on one thread takes the command "
        f"{duration(ours)}, start-up and output included: {gain(theirs / ours)} Faiss's flat index."
    )


def main_job():
    with tempfile.TemporaryDirectory() as name:
        return f"{learn_and_search(Path(name))}\n\n{scan(Path(name))}"
