"""Lookups through the tables, building them, and the choice between probe and scan."""

import tempfile
from pathlib import Path

import faiss
import numpy as np

import hashindex as hi
from benchmarks.report import table
from benchmarks.speed import peers
from benchmarks.speed.corpora import Corpus, HashLists, learned, short
from benchmarks.speed.scans import M, time_batch, uniform
from benchmarks.timing import digits, duration, fastest, gain, overhead, timed, typical

SKEWED = Corpus("skewed", M, 64)


def corpora():
    return [SKEWED, learned("glove", 64), learned("fashion-mnist", 64), learned("sentences", 256)]


def time_lookup(index, queries, radius):
    """Seconds a query, on as many queries as take about 0.2 s, and the hits."""
    probe_seconds = fastest(index.radius_search, queries[:256], radius, seconds=0)[0] / 256
    queries = queries[: max(256, int(0.2 / probe_seconds))]
    seconds, found = fastest(index.radius_search, queries, radius)
    return seconds / len(queries), queries, found


def against_faiss(corpus, radii, table_counts, queries_for):
    """For each radius our time, the hits a query, and Faiss's best time and index.

    Also, for each multi-hash index, its building time and its saved bytes a code.
    """
    index, codes = corpus.open(), corpus.codes()
    ours = {radius: time_lookup(index, queries_for(radius), radius) for radius in radii}
    best, builds = dict.fromkeys(radii, (np.inf, "")), {}
    for n_tables in (0, *table_counts):
        if n_tables:
            peer, seconds = peers.multi_hash(codes, n_tables)
            name = f"multi-hash {n_tables}×{peer.b}"
            builds[name] = seconds, faiss.serialize_index_binary(peer).nbytes / len(codes)
        else:
            peer, name = peers.flat_index(corpus), "flat"
        for radius, (_, queries, found) in ours.items():
            if not n_tables or peers.is_worth_trying(peer, radius):
                seconds = peers.range_search(peer, queries, radius, found)
                best[radius] = min(best[radius], (seconds, name))
        del peer
    return {
        radius: (seconds, len(found.ids) / len(queries), *best[radius])
        for radius, (seconds, queries, found) in ours.items()
    }, builds


def _build_and_remove(codes):
    """The seconds that a build takes, until it is durable, and its bytes."""
    with tempfile.TemporaryDirectory() as folder:
        seconds, index = timed(hi.build_from_codes, codes, Path(folder, "index"), threads=1)
        return seconds, index.info()["bytes"]


def _lookup_and_build(n_bits, radii, table_counts):
    corpus = uniform(10 * M, n_bits)
    lookups, builds = against_faiss(
        corpus, radii, table_counts, lambda radius: corpus.queries(100_000, near=radius)
    )
    rows = [
        [radius, duration(ours), duration(theirs), name, gain(theirs / ours)]
        for radius, (ours, _, theirs, name) in lookups.items()
    ]
    codes = corpus.codes()
    _build_and_remove(codes[:10_000])  # loads the kernels
    ours, size = min(_build_and_remove(codes) for _ in range(3))
    build_rows = [["hashindex", duration(ours), "", f"{size / len(codes):.0f}"]] + [
        [f"Faiss {name}", duration(seconds), gain(seconds / ours), f"{n_bytes:.0f}"]
        for name, (seconds, n_bytes) in builds.items()
    ]
    return "\n\n".join(
        [
            table(["Radius", "hashindex", "Faiss", "Its fastest index", "Ratio"], rows),
            table(["Index", "Build", "Against ours", "Saved bytes a code"], build_rows),
        ]
    )


def short_codes():
    return _lookup_and_build(64, (2, 4, 6, 8, 10), (2, 3, 4))


def long_codes():
    return _lookup_and_build(256, (31,), (11, 16))


def kinds_of_code(pdq_folder):
    skewed, glove, fashion, sentences = corpora()
    cases = [
        (skewed, 4, (2, 3)),
        (glove, 6, (3, 4)),
        (fashion, 2, (2, 3)),
        (sentences, 31, (11, 16)),
    ]
    if pdq_folder:
        cases.append((HashLists.read(pdq_folder), 31, (16, 32)))
    rows = []
    for corpus, radius, table_counts in cases:
        ours, theirs, _, _ = time_batch(corpus)
        lookups, _ = against_faiss(
            corpus, [radius], table_counts, lambda _, corpus=corpus: corpus.queries(1_000)
        )
        lookup, n_hits, peer, name = lookups[radius]
        scan_cells = [duration(ours), gain(theirs / ours)]
        lookup_cells = [radius, digits(n_hits), duration(lookup), f"{gain(peer / lookup)} {name}"]
        rows.append([corpus, *scan_cells, *lookup_cells])
    return table(
        ["Codes", "Top 10", "Against flat", "Radius", "Hits", "Lookup", "Against Faiss"], rows
    )


def auto_strategy():
    rows = []
    for corpus in (
        uniform(10_000, 64),
        uniform(M, 64),
        uniform(10 * M, 64),
        uniform(M, 256),
        *corpora(),
    ):
        radii = [corpus.n_bits * share // 64 for share in (0, 2, 6, 10, 14)]
        cases = [("radius_search", "radius", radius, 4) for radius in radii]
        cases += [("search", "k", 1, 4), ("search", "k", 1, None), ("search", "k", 10, None)]
        ratios = {}
        for verb, word, value, near in [*cases, ("search", "k", 100, None)]:
            queries = corpus.queries(256, near)
            for form, batches in (("in a batch", [queries]), ("singly", queries[:48])):
                ratio = _auto_ratio(getattr(corpus.open(), verb), batches, value)
                ratios[f"{word} = {value}, {'near copies' if near else 'unseen'}, {form}"] = ratio
        worst = max(ratios, key=ratios.get)
        n_met = sum(ratio <= 1.2 for ratio in ratios.values())
        median = f"{np.median(list(ratios.values())):.2f}×"
        rows.append([corpus, median, f"{n_met} of {len(ratios)}", overhead(ratios[worst]), worst])
    return table(["Codes", "Median", "Within 1.2×", "Worst", "Worst case"], rows)


def _auto_ratio(search, batches, value):
    def run(strategy, batches=batches):
        return [search(batch, value, strategy=strategy) for batch in batches]

    # A probe can take a thousand scans; two queries show when it has no chance.
    sample = [np.atleast_2d(batches[0])[:2]]
    probe, scan = (fastest(run, each, sample, seconds=0)[0] for each in ("probe", "scan"))
    times, results = {}, {}
    for strategy in ("scan", "auto", *["probe"] * (probe < 4 * scan)):
        # The mean, because the fastest run of `auto` is one that happens to try nothing.
        times[strategy], results[strategy] = typical(run, strategy)
    for found in results.values():
        for one, other in zip(found, results["scan"], strict=True):
            np.testing.assert_array_equal(one.ids, other.ids)
    return times.pop("auto") / min(times.values())


def two_threads():
    rows = []
    for corpus, verb, value, count in (
        (uniform(M, 64), "search", 10, 4_096),
        (uniform(10 * M, 256), "search", 10, 256),
        (uniform(M, 1024), "search", 100, 512),
        (uniform(10 * M, 64), "radius_search", 2, 500_000),
        (uniform(10 * M, 64), "radius_search", 8, 20_000),
    ):
        queries = corpus.queries(count, None if verb == "search" else value)
        (one, first), (two, second) = (
            fastest(getattr(corpus.open(threads), verb), queries, value, seconds=0.8)
            for threads in (1, 2)
        )
        np.testing.assert_array_equal(first.ids, second.ids)
        work = f"{short(count)} queries, {'k' if verb == 'search' else 'radius'} = {value}"
        rows.append([corpus, work, duration(one), duration(two), gain(one / two)])
    return table(["Codes", "Work", "One thread", "Two", "Ratio"], rows)
