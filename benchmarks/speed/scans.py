"""The exhaustive scan."""

import os
import subprocess
import sys
from functools import partial

import numba
import numpy as np

from benchmarks.report import DOCS, table
from benchmarks.speed import peers
from benchmarks.speed.corpora import Corpus, short
from benchmarks.timing import digits, duration, fastest, gain
from hashindex.kernels.instructions import popcount
from hashindex.runtime.threads import run_split, thread_count

M = 10**6
BATCH = 256
WIDTHS = (32, 64, 128, 200, 256, 384, 520, 1024, 2048, 4096)
LARGE_WIDTHS = (32, 64, 128, 256, 384, 1024, 4096)
ONE_QUERY_SIZES = (10_000, 100_000, M, 10 * M)
AVX2_ONLY = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+popcnt,+bmi,+bmi2,+fma",
    "FAISS_SIMD_LEVEL": "AVX2",
}


def uniform(n_rows, n_bits):
    """Only the lengths that are also looked up get tables."""
    return Corpus("uniform", n_rows, n_bits, "auto" if n_bits in (64, 256) else 0)


CORPORA = [uniform(M, bits) for bits in WIDTHS] + [uniform(10 * M, bits) for bits in LARGE_WIDTHS]


def warm_up():
    """Compile or load the kernels, so that no timing includes that."""
    corpus = uniform(10_000, 64)
    index, queries = corpus.open(), corpus.queries(300)
    for strategy in ("scan", "probe"):
        index.search(queries, strategy=strategy)
    index.search(queries, len(index))
    uniform(M, 1024).open(2).search(corpus.queries(16).reshape(1, -1))


def time_batch(corpus, k=10, count=BATCH, flat=None):
    """Seconds a query for our scan and Faiss's, the queries, and their distances."""
    index, queries = corpus.open(), corpus.queries(count)
    index.search(queries[:4], strategy="scan")  # brings the planes into the page cache
    seconds, found = fastest(index.search, queries, k, strategy="scan")
    sample = queries[: peers.FLAT_QUERIES]
    theirs = peers.flat_search(flat or peers.flat_index(corpus), sample, k, found.distances)
    return seconds / count, theirs, queries, found.distances


def _rate_table(n_rows, widths, with_usearch=False):
    rows, rates = [], {}
    for n_bits in widths:
        corpus = uniform(n_rows, n_bits)
        ours, faiss, queries, distances = time_batch(corpus)
        times = [ours, faiss]
        if with_usearch:
            times.append(peers.usearch_scan(corpus.codes(), queries[:8], 10, distances))
        rates[n_bits] = [n_rows / seconds / 1e9 for seconds in times]
        rows.append([f"{n_bits:,}", *map(digits, rates[n_bits]), gain(faiss / ours)])
    names = ["hashindex", "Faiss flat", *["USearch"] * with_usearch]
    return table(["Bits", *names, "Against Faiss"], rows), names, rates


def top_ten():
    import matplotlib.pyplot as plt

    text, names, rates = _rate_table(M, WIDTHS, with_usearch=True)
    figure, axes = plt.subplots(figsize=(7, 3.8), layout="constrained")
    for name, line in zip(names, np.transpose(list(rates.values())), strict=True):
        axes.loglog(list(rates), line, marker="o", label=name)
    ticks = [bits for bits in rates if bits.bit_count() == 1]
    axes.set_xticks(ticks, map(str, ticks))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.minorticks_off()
    axes.set(xlabel="bits in a code", ylabel="billions of comparisons a second")
    axes.set_title("Exact top 10 among 1M codes, one thread")
    axes.grid(alpha=0.3)
    axes.legend()
    (DOCS / "images").mkdir(exist_ok=True)
    figure.savefig(DOCS / "images" / "scan.png", dpi=100)
    return f"![Scan rates by code length](images/scan.png)\n\n{text}"


def top_ten_large():
    return _rate_table(10 * M, LARGE_WIDTHS)[0]


def top_ten_avx2():
    """Both libraries choose their instructions on import, so this takes a fresh process."""
    command = [sys.executable, "-m", __name__]
    return subprocess.check_output(command, env=os.environ | AVX2_ONLY, text=True)


def larger_results():
    rows = []
    for n_bits, radius in ((64, 18), (256, 100), (1024, 456)):
        corpus = uniform(M, n_bits)
        flat, index = peers.flat_index(corpus), corpus.open()
        cases = {
            name: time_batch(corpus, k, count, flat)[:2]
            for name, k, count in (
                ("k = 100", 100, BATCH),
                ("k = 1,000", 1_000, BATCH),
                ("every row", M, 4),
            )
        }
        queries = corpus.queries(BATCH)
        seconds, found = fastest(index.radius_search, queries, radius, strategy="scan")
        name = f"radius {radius} ({len(found.ids) / BATCH:.0f} hits)"
        cases[name] = seconds / BATCH, peers.range_search(flat, queries, radius, found)
        for name, (ours, theirs) in cases.items():
            rows.append(
                [f"{n_bits:,}", name, duration(ours), duration(theirs), gain(theirs / ours)]
            )
    return table(["Bits", "Result", "hashindex", "Faiss flat", "Ratio"], rows)


def _one_at_a_time(search, queries):
    seconds, found = fastest(lambda: [search(query[None], 10)[0] for query in queries], least=5)
    return seconds / len(queries), np.vstack(found)


def one_query():
    rows, threads = [], thread_count(None)
    for n_bits in (64, 256, 1024):
        for n_rows in ONE_QUERY_SIZES:
            corpus = uniform(n_rows, n_bits)
            queries = corpus.queries(max(8, min(200, 20 * M // n_rows)))
            ours, distances = _one_at_a_time(corpus.open(threads).search, queries)
            flat, times = peers.flat_index(corpus, threads), []
            for flat.use_heap in (True, False):
                seconds, theirs = _one_at_a_time(flat.search, queries)
                np.testing.assert_array_equal(distances, theirs)
                times.append(seconds)
            ratio = gain(min(times) / ours)
            rows.append([f"{n_bits:,}", short(n_rows), duration(ours), duration(min(times)), ratio])
    return table(["Bits", "Codes", "hashindex", "Faiss flat", "Ratio"], rows)


@numba.njit(nogil=True)
def _count_bits(words, rounds):
    total = 0
    for _ in range(rounds):
        for at in range(len(words)):
            total += popcount(words[at])
        words[0] += np.uint64(1)  # so that each round is really run
    return total


def hardware_shares():
    cached = np.ones(4096 + 8, np.uint64)
    cached = cached[-cached.ctypes.data % 64 // 8 :][:4096]
    large, threads = np.ones(2**27, np.uint64), thread_count(None)
    _count_bits(cached, 1)
    peak = 64 * len(cached) * 10_000 / fastest(_count_bits, cached, 10_000)[0]

    def read_share(start, stop):
        return _count_bits(large[start:stop], 1)

    bandwidth = large.nbytes / fastest(run_split, read_share, len(large), threads)[0]
    rows = []
    for n_bits in (64, 256, 1024):
        corpus = uniform(10 * M, n_bits)
        queries, n_bytes = corpus.queries(BATCH), corpus.n_rows * n_bits / 8
        # Different queries, or the planes that one of them reads could stay in the cache.
        search = partial(corpus.open(threads).search, strategy="scan")
        single = _one_at_a_time(search, queries[:8])[0]
        batch = fastest(corpus.open().search, queries, 10, strategy="scan")[0] / BATCH
        shares = 8 * n_bytes / batch / peak, n_bytes / single / bandwidth
        rows.append([f"{n_bits:,}", *(f"{share:.0%}" for share in shares)])
    header = [
        "Bits",
        f"A batch, of one core's popcount rate ({peak / 1e9:,.0f} Gbit/s)",
        f"One query, of all cores' bandwidth ({bandwidth / 1e9:.0f} GB/s)",
    ]
    return table(header, rows)


if __name__ == "__main__":
    warm_up()
    print(_rate_table(M, WIDTHS)[0])
