"""All pairs within a radius, and filtered searches."""

import tempfile
from pathlib import Path

import numpy as np

import hashindex as hi
from benchmarks.report import table
from benchmarks.speed import peers
from benchmarks.speed.corpora import Corpus, random_bytes
from benchmarks.speed.scans import BATCH, M
from benchmarks.timing import duration, fastest, gain, overhead, timed
from hashindex.results import Matches

CORPORA = [Corpus("copies", M, 64), Corpus("copies", 10 * M, 64), Corpus("copies", M, 256)]
IMAGEDEDUP_ROWS = 3_000


def all_pairs():
    rows = []
    for corpus, radii, table_counts in zip(
        CORPORA, ((4, 10), (4,), (31,)), ((2, 3, 4), (2, 3), (11, 16)), strict=True
    ):
        index, codes = corpus.open(), corpus.codes()
        index.radius_search(codes[:10], 1, strategy="probe")
        ours = {radius: fastest(index.duplicates, radius, seconds=0) for radius in radii}
        best = dict.fromkeys(radii, (np.inf, ""))
        for n_tables in (0, *table_counts):
            peer = peers.multi_hash(codes, n_tables)[0] if n_tables else peers.flat_index(corpus)
            for radius, (_, pairs) in ours.items():
                if n_tables and not peers.is_worth_trying(peer, radius):
                    continue
                matches = _as_matches(pairs, 20_000)
                each = peers.range_search(peer, codes[:20_000], radius, matches)
                # A flat join need compare each pair only once.
                name = f"multi-hash {n_tables}×{peer.b}" if n_tables else "flat"
                best[radius] = min(best[radius], (each * len(codes) / (1 if n_tables else 2), name))
            del peer
        for radius, (seconds, pairs) in ours.items():
            theirs, name = best[radius]
            rows.append(
                [
                    corpus,
                    radius,
                    f"{len(pairs.left):,}",
                    duration(seconds),
                    f"{duration(theirs)}, {name}",
                    gain(theirs / seconds),
                ]
            )
    rows.append(_against_imagededup())
    return table(["Codes", "Radius", "Pairs", "hashindex", "Peer", "Ratio"], rows)


def _as_matches(pairs, count):
    """What searching for the first rows must find: themselves, and each pair from both ends."""
    rows = np.arange(count)
    queries = np.concatenate([rows, pairs.left, pairs.right])
    order = np.argsort(queries, kind="stable")
    ids = np.concatenate([rows, pairs.right, pairs.left])[order]
    return Matches(queries[order].searchsorted(np.arange(count + 1)), None, ids)


def _against_imagededup():
    from imagededup.handlers.search.brute_force_cython import BruteForceCython

    corpus = Corpus("copies", IMAGEDEDUP_ROWS, 64)
    hashes = {str(row): code.tobytes().hex() for row, code in enumerate(corpus.codes())}
    ours, pairs = fastest(corpus.open().duplicates, 10)
    search = BruteForceCython(hashes, None).search
    theirs, found = fastest(lambda: [search(value, 10) for value in hashes.values()], least=1)
    listed = {
        (row, int(name)) for row, hits in enumerate(found) for name, _ in hits if row < int(name)
    }
    assert listed == set(zip(pairs.left.tolist(), pairs.right.tolist(), strict=True))
    peer = f"{duration(theirs)}, imagededup"
    return [corpus, 10, len(listed), duration(ours), peer, gain(theirs / ours)]


def filters():
    rng, rows = np.random.default_rng(0), []
    values = rng.integers(1_000, size=M)
    cases = {
        "`where`, half": ({"where": {"value": (0, 499)}}, values < 500),
        "`where`, 0.1%": ({"where": {"value": 7}}, values == 7),
        "`allow`, half": ({"allow": np.flatnonzero(values < 500)}, values < 500),
        "`allow`, 0.1%": ({"allow": np.flatnonzero(values == 7)}, values == 7),
    }
    for n_bits in (64, 256):
        codes, queries = random_bytes(rng, M, n_bits), random_bytes(rng, BATCH, n_bits)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "index")
            index = hi.build_from_codes(codes, path, attributes={"value": values}, threads=1)
            plain = [fastest(index.search, batch)[0] for batch in (queries, queries[0])]
            for name, (options, kept) in cases.items():
                first = min(_first_use(path, queries, options) for _ in range(5))
                again, found = fastest(index.search, queries, **options)
                single = fastest(index.search, queries[0], **options)[0]
                nearest = np.sort(np.bitwise_count(codes[kept] ^ queries[0]).sum(axis=1))[:10]
                assert kept[found.ids].all() and np.array_equal(found.distances[0], nearest)
                ratios = first / plain[0], again / plain[0], single / plain[1]
                rows.append([n_bits, name, *map(overhead, ratios)])
    return table(
        ["Bits", "Filter", "Batch, new filter", "Batch, repeated", "One query, repeated"], rows
    )


def _first_use(path, queries, options):
    index = hi.open(path, threads=1)
    index.search(queries)
    return timed(index.search, queries, **options)[0]
