"""What 10,000 single-row adds cost, and what they leave searches with.

python -m benchmarks changes adds
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np

import hashindex as hi
from benchmarks.report import hardware, table, write_section
from benchmarks.timing import timed

N_QUERIES = 1_000


def replace_one_file(folder):
    """The least that any durable commit costs on this disk."""
    with (folder / "draft").open("wb") as file:
        file.write(bytes(2_000))
        file.flush()
        os.fsync(file.fileno())
    (folder / "draft").replace(folder / "file")
    descriptor = os.open(folder, os.O_RDONLY)
    os.fsync(descriptor)
    os.close(descriptor)


def add_one_by_one(index, codes, folder):
    """A row of the table for each fifth of the adds."""
    rows = []
    for numbers in np.array_split(np.arange(len(codes)), 5):
        times = 1e3 * np.array([timed(index.add, codes[n : n + 1])[0] for n in numbers])
        floor = 1e3 * np.median([timed(replace_one_file, folder)[0] for _ in range(50)])
        figures = np.median(times), times.mean(), times.max(), floor
        span = f"{numbers[0] + 1:,} to {numbers[-1] + 1:,}"
        rows.append([span, *(f"{ms:.2f}" for ms in figures), index.info()["segments"]])
    header = ["Adds", "Median, ms", "Mean", "Slowest", "Replacing one file", "Segments"]
    return table(header, rows)


def compare_searches(grown, fresh, queries):
    searches = {
        "top 10": lambda index, batch: index.search(batch, 10),
        "radius 2": lambda index, batch: index.radius_search(batch, 2),
        "radius 10": lambda index, batch: index.radius_search(batch, 10),
    }
    rows = []
    for name, search in searches.items():
        assert all(map(np.array_equal, search(grown, queries), search(fresh, queries), strict=True))
        for calls, batches in ("one batch", [queries]), ("one query a call", queries[:, None]):

            def run(index, search=search, batches=batches):
                return timed(lambda: [search(index, batch) for batch in batches])[0]

            after, new = np.min([(run(grown), run(fresh)) for _ in range(7)], axis=0)
            each = (f"{1e6 * total / len(queries):.2f}" for total in (after, new))
            rows.append([f"{name}, {calls}", *each, f"{after / new:.2f}x"])
    return table(["Search", "After the adds, µs a query", "Fresh build", "Ratio"], rows)


def main(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--adds", type=int, default=10_000)
    parser.add_argument("--folder", help="a folder on the disk to measure")
    options = parser.parse_args(arguments)
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 256, (options.rows + options.adds, 8), dtype=np.uint8)
    queries = codes[rng.integers(len(codes), size=N_QUERIES)] ^ np.eye(1, 8, dtype=np.uint8)
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        folder = Path(name)
        grown = hi.build_from_codes(codes[: options.rows], folder / "grown", threads=1)
        adds = add_one_by_one(grown, codes[options.rows :], folder)
        fresh = hi.build_from_codes(codes, folder / "fresh", threads=1)
        searches = compare_searches(grown, fresh, queries)
    method = (
        f"{options.adds:,} single-row adds to {options.rows:,} random 64-bit codes, on one thread. "
        "The last-but-one column is a synced write and rename of one small file, the least that "
        f"a durable commit can cost. Searches are the best of 7 runs of {N_QUERIES:,} queries, "
        f"each one bit from a stored code, with equal answers. {hardware()}"
    )
    write_section("performance.md", "adds", f"{adds}\n\n{searches}\n\n{method}")
