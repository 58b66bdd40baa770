"""Builds an index of random 64-bit codes, and checks its searches against a streamed count."""

import shutil
from functools import partial
from pathlib import Path

import numpy as np

import hashindex as hi
from benchmarks.disk.eviction import cold, evict, reading
from benchmarks.disk.generated import RandomCodes
from benchmarks.disk.vectors import FOLDER, N_COLD, K
from benchmarks.memory import watched_call
from benchmarks.timing import fastest, timed
from hashindex.runtime.threads import spans
from hashindex.sources.codes import Codes

PATH = FOLDER / "codes.hx"
RADIUS, CHECKED_RADIUS, N_CHECKED = 4, 10, 8


def _queries(n_rows):
    """Stored codes with up to `RADIUS` bits changed."""
    rng = np.random.default_rng(0)
    codes = RandomCodes(n_rows).take(rng.integers(n_rows, size=1_000), 0)
    flips = np.uint64(1) << rng.integers(64, size=(len(codes), RADIUS), dtype=np.uint64)
    return codes ^ np.bitwise_xor.reduce(flips, axis=1)[:, None].view(np.uint8)


def _build(n_rows):
    for count in (10_000, n_rows):  # the first compiles the kernels
        source = Codes(RandomCodes(count), 64, "packed", "big")
        seconds, index = timed(hi.build_from_codes, source, PATH, max_memory="4G", overwrite=True)
    return {"build_seconds": seconds, "bytes": index.info()["bytes"]}


def _read_planes():
    buffer = bytearray(2**22)
    for path in PATH.glob("segment-*/planes/0*"):
        with Path.open(path, "rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


def _search(n_rows):
    def open_search():
        return partial(hi.open(PATH, threads=1).radius_search, radius=RADIUS)

    queries, index, search = _queries(n_rows), hi.open(PATH, threads=1), open_search()
    results = cold(PATH, open_search, queries[: N_COLD + 1])
    list(map(search, queries))  # a run of over 2 s would be the only one
    results["warm_seconds"] = fastest(lambda: list(map(search, queries)), least=3)[0] / len(queries)
    scan, times = partial(index.search, k=K, strategy="scan"), []
    scan(queries[0])
    results["scan_seconds"] = fastest(scan, queries[:32], least=3)[0] / 32
    for _ in range(2):
        for work in (partial(scan, queries[0]), _read_planes):
            evict(PATH)
            times.append(reading(work)[0])
    results["cold_scan_seconds"], results["read_seconds"] = min(times[::2]), min(times[1::2])
    checked = queries[:N_CHECKED]
    lookups = [
        index.radius_search(checked, each, strategy="probe") for each in (RADIUS, CHECKED_RADIUS)
    ]
    return results, lookups, [index.search(checked, K, strategy=each) for each in ("scan", "auto")]


def _streamed_hits(n_rows, queries, radius):
    """For each query, its (distance, row) pairs within the radius, in order."""
    source, hits = RandomCodes(n_rows), [[] for _ in queries]
    for start, stop in spans(n_rows, 2**16):
        words = source.read(start, stop).view(np.uint64).ravel()
        for own, query in zip(hits, queries.view(np.uint64).ravel(), strict=True):
            distances = np.bitwise_count(words ^ query)
            rows = np.flatnonzero(distances <= radius)
            own += zip(distances[rows].tolist(), (start + rows).tolist(), strict=True)
    return list(map(sorted, hits))


def _check(n_rows, lookups, rankings):
    farthest = max(CHECKED_RADIUS, int(rankings[0].distances.max()))
    for query, hits in enumerate(_streamed_hits(n_rows, _queries(n_rows)[:N_CHECKED], farthest)):
        for radius, (lims, *found) in zip((RADIUS, CHECKED_RADIUS), lookups, strict=True):
            pairs = zip(
                *(each[lims[query] : lims[query + 1]].tolist() for each in found), strict=True
            )
            assert list(pairs) == [hit for hit in hits if hit[0] <= radius]
        for ranking in rankings:
            assert list(zip(*(each[query].tolist() for each in ranking), strict=True)) == hits[:K]


def measure(n_rows):
    shutil.rmtree(PATH, ignore_errors=True)
    built, build_peak = watched_call(_build, n_rows)
    (searched, *found), peak = watched_call(_search, n_rows)
    shutil.rmtree(PATH)
    _check(n_rows, *found)
    return built | searched | {"build_peak": build_peak, "peak": peak}
