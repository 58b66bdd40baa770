"""Faiss and USearch at their fastest exact settings, and checks that all answers agree."""

import math

import faiss
import numpy as np
from usearch.index import MetricKind
from usearch.index import search as usearch_search

from benchmarks.timing import fastest, timed

# Faiss's flat index takes queries 32 at a time, so more of them cost no less each.
FLAT_QUERIES = 32


def flat_index(corpus, threads=1):
    faiss.omp_set_num_threads(threads)
    index = faiss.IndexBinaryFlat(corpus.n_bits)
    for codes in corpus.code_batches():
        index.add(codes)
    return index


def flat_search(index, queries, k, distances):
    """Seconds a query, with the better of its two selection methods."""
    times = []
    for index.use_heap in (True, False):
        # Without the heap it keeps k ids for each query and distance.
        fitting = 2**31 // (8 * k * (index.d + 1))
        if count := len(queries) if index.use_heap else min(len(queries), fitting):
            count = max(1, min(count, 2**22 // k))
            seconds, found = fastest(lambda count=count: index.search(queries[:count], k))
            np.testing.assert_array_equal(found[0], distances[:count])
            times.append(seconds / count)
    return min(times)


def usearch_scan(codes, queries, k, distances, threads=1):
    """Seconds a query."""
    seconds, found = fastest(
        lambda: usearch_search(codes, queries, k, MetricKind.Hamming, exact=True, threads=threads)
    )
    np.testing.assert_array_equal(found.distances, distances[: len(queries)])
    return seconds / len(queries)


def range_search(index, queries, radius, matches):
    """Seconds a query for a flat or multi-hash index, on as many queries as take about 0.3 s."""
    if isinstance(index, faiss.IndexBinaryMultiHash):
        index.nflip = radius // index.nhash
    trial, _ = timed(index.range_search, queries[:4], radius + 1)  # its bound is strict
    count = min(len(queries), max(FLAT_QUERIES, int(1.2 / trial)))
    seconds, (lims, _, ids) = fastest(lambda: index.range_search(queries[:count], radius + 1))
    np.testing.assert_array_equal(lims, matches.lims[: count + 1])
    owners = np.repeat(np.arange(count), np.diff(lims.astype(np.int64))) << 40
    np.testing.assert_array_equal(np.sort(owners + ids), np.sort(owners + matches.ids[: len(ids)]))
    return seconds / count


def multi_hash(codes, n_tables):
    """The index, and the seconds that building it took."""
    faiss.omp_set_num_threads(1)
    n_bits = 8 * codes.shape[1]
    index = faiss.IndexBinaryMultiHash(n_bits, n_tables, n_bits // n_tables)
    return index, timed(index.add, codes)[0]


def is_worth_trying(index, radius):
    """False where a multi-hash index would look in more buckets than it has rows to scan."""
    flips = radius // index.nhash
    return index.nhash * sum(math.comb(index.b, n) for n in range(flips + 1)) < index.ntotal / 10
