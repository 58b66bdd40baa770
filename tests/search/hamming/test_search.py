"""Scan, probe and auto against the naive oracle."""

import signal

import numpy as np
import pytest
from oracle import (
    assert_exact,
    clustered_codes,
    listed_matches,
    listed_neighbors,
    random_codes,
    ranking,
)
from stored import stored_bytes

import hashindex as hi
from hashindex.errors import InputError, LimitError
from hashindex.search.hamming import searcher, segment_search
from hashindex.store import manifest
from hashindex.store.arrays import hash_tables
from hashindex.writing import indexing, resources

D4 = np.array([[0, 0], [1, 0], [1, 1], [255, 0]], np.uint8)
STRATEGIES = ("auto", "scan", "probe")
# Each width of the scan's counter, and the lengths that other tools have got wrong.
LENGTHS = [1, 2, 7, 12, 24, 32, 41, 42, 63, 64, 65, 84, 85, 170, 257, 341, 682, 1365, 2730, 8192]


@pytest.fixture
def eager_threads(monkeypatch):
    """Share even the smallest work between threads."""
    monkeypatch.setattr(searcher, "THREAD_WORK_NS", 1)
    monkeypatch.setattr(segment_search, "THREAD_WORK_NS", 1)


@pytest.mark.parametrize("n_bits", LENGTHS)
def test_every_code_length(tmp_path, n_bits):
    rng = np.random.default_rng(n_bits)
    extremes = np.packbits(np.array([[0] * n_bits, [1] * n_bits], np.uint8), axis=1)
    codes = np.vstack([random_codes(rng, 300, n_bits), clustered_codes(rng, 400, n_bits), extremes])
    half = np.packbits(np.arange(n_bits) < n_bits // 2)
    queries = np.vstack([random_codes(rng, 2, n_bits), codes[[0, 400, -1, -2]], half])
    codes = np.vstack([codes, half])
    index = hi.build_from_codes(codes, tmp_path / "i", n_bits=n_bits, tables=3)
    radii = (0, 1, 5, n_bits // 2, n_bits, n_bits + 1)
    assert_exact(index, queries, codes, ks=(1, 7, 703, 800), radii=radii)


@pytest.mark.parametrize("seed", range(24))
def test_random_shapes(tmp_path, monkeypatch, eager_threads, seed):
    rng = np.random.default_rng(seed)
    n_bits, n_rows = int(rng.integers(1, 200)), int(rng.integers(1, 5_000))
    monkeypatch.setattr(manifest, "MAX_SEGMENT_ROWS", -(-n_rows // int(rng.integers(1, 5))))
    codes = clustered_codes(rng, n_rows, n_bits, int(rng.integers(1, 300)), int(rng.integers(20)))
    if seed % 3 == 0:
        codes &= random_codes(rng, 1, n_bits)  # constant bits
    tables = ["auto", 1, 2, 5, 32, 0, "auto"][seed % 7]
    index = hi.build_from_codes(
        codes, tmp_path / "i", n_bits=n_bits, tables=tables, threads=1 + seed % 4
    )
    queries = np.vstack([codes[rng.integers(n_rows, size=8)], random_codes(rng, 1, n_bits)])
    ks, radii = rng.integers(1, 300, 2).tolist(), rng.integers(0, 25, 3).tolist()
    assert_exact(index, queries, codes, ks=ks, radii=radii)
    assert_exact(index, queries[:1], codes, ks=ks[:1], radii=radii[:1])


@pytest.mark.parametrize("n_tables", [1, 2, 3, 4, 5, 8])
def test_every_pattern_of_flips_is_found_once(tmp_path, n_tables):
    codes = np.arange(2**16, dtype=">u2").view(np.uint8).reshape(-1, 2)
    index = hi.build_from_codes(codes, tmp_path / "i", tables=n_tables)
    assert_exact(index, codes[[4660]], codes, ks=(137,), radii=range(8))


@pytest.mark.parametrize(("n_bits", "n_tables"), [(64, 4), (128, 7), (256, 13), (300, 4)])
@pytest.mark.parametrize("is_short", [False, True])
def test_sketches_lose_no_code_at_the_edge_of_the_radius(
    tmp_path, monkeypatch, n_bits, n_tables, is_short
):
    monkeypatch.setattr(hash_tables, "_SHORT_SKETCH_ROWS", 0 if is_short else 2**30)
    rng = np.random.default_rng(n_bits)
    # Flips in a window of any width: bunched in one table's bits, or spread over all of them.
    near = np.zeros((4_000, n_bits), np.uint8)
    for row in near:
        window = rng.integers(n_bits) + np.arange(rng.integers(32, n_bits + 1))
        row[rng.choice(window % n_bits, rng.integers(32), replace=False)] = 1
    codes = np.vstack([np.packbits(near, axis=1), random_codes(rng, 4_000, n_bits)])
    index = hi.build_from_codes(codes, tmp_path / "i", n_bits=n_bits, tables=n_tables)
    assert_exact(index, np.zeros_like(codes[:1]), codes, ks=(500,), radii=range(0, 32, 3))


@pytest.mark.parametrize("n_bits", [5, 64, 700])
def test_long_rankings(tmp_path, monkeypatch, n_bits):
    monkeypatch.setattr(manifest, "MAX_SEGMENT_ROWS", 4_100)
    codes = random_codes(np.random.default_rng(n_bits), 6_000, n_bits)
    index = hi.build_from_codes(codes, tmp_path / "i", n_bits=n_bits)
    assert_exact(index, codes[:4], codes, ks=(600, 6_000), radii=())
    index.delete(range(3, 4_000, 7))
    kept = [row for row in range(6_000) if row >= 4_000 or row % 7 != 3]
    assert_exact(index, codes[:4], codes[kept], kept, ks=(600, 6_000), radii=())


def test_auto_mixes_probes_and_scans_in_one_batch(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    codes = np.vstack([random_codes(rng, 200_000, 64), np.zeros((20_000, 8), np.uint8)])
    queries = np.vstack([codes[:60], random_codes(rng, 5, 64), codes[-2:], codes[60:90]])
    index = hi.build_from_codes(codes, tmp_path / "i", threads=1)
    expected = index.search(queries, 1, strategy="scan")
    scanned, scan = [], segment_search.scan

    def counting_scan(*args):
        scanned.append(np.count_nonzero(args[7] >= 0))
        return scan(*args)

    monkeypatch.setattr(segment_search, "scan", counting_scan)
    assert listed_neighbors(index.search(queries, 1)) == listed_neighbors(expected)
    assert 0 < sum(scanned) <= 7


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_small_known_answers(tmp_path, strategy):
    index = hi.build_from_codes(D4, tmp_path / "i", tables=2)
    found = index.radius_search(D4[0], 2, strategy=strategy)
    assert (found.ids.tolist(), found.distances.tolist()) == ([0, 1, 2], [0, 1, 2])
    distances, ids = index.search(D4[0], 6, strategy=strategy)
    assert ids.tolist() == [[0, 1, 2, 3, -1, -1]]
    assert distances.tolist() == [[0, 1, 2, 8, 2**31 - 1, 2**31 - 1]]
    assert (distances.dtype, ids.dtype) == (np.int32, np.int64)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_ties_go_to_the_oldest_rows(tmp_path, eager_threads, strategy, threads):
    codes = np.full((5_000, 8), 7, np.uint8)
    index = hi.build_from_codes(codes, tmp_path / "i", threads=threads)
    assert index.search(codes[0], 5, strategy=strategy).ids.tolist() == [[0, 1, 2, 3, 4]]


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_every_code_finds_itself_among_many_copies(tmp_path, strategy):
    codes = random_codes(np.random.default_rng(0), 15_000, 64)
    codes[10_000:] = codes[0]
    index = hi.build_from_codes(codes, tmp_path / "i")
    distances, ids = index.search(codes[::3], 1, strategy=strategy)
    assert not distances.any()
    assert ids[:, 0].tolist() == [row if row < 10_000 else 0 for row in range(0, 15_000, 3)]


def test_one_thread_can_take_a_batch_that_was_sized_for_many(tmp_path, monkeypatch):
    monkeypatch.setattr(searcher, "THREAD_WORK_NS", 10**15)
    index = hi.build_from_codes(D4, tmp_path / "i", threads=32)
    found = index.radius_search(np.tile(D4, (100_000, 1)), 0)
    assert np.array_equal(found.ids, np.tile(np.arange(4), 100_000))


def test_empty_index_and_no_queries(tmp_path):
    empty = hi.build_from_codes(D4[:0], tmp_path / "empty")
    assert len(empty) == 0
    assert empty.search(D4, 2).ids.tolist() == [[-1, -1]] * 4
    assert empty.radius_search(D4, 16).lims.tolist() == [0] * 5
    index = hi.build_from_codes(D4, tmp_path / "i")
    assert index.search(D4[:0], 3).ids.shape == (0, 3)
    assert index.radius_search(D4[:0], 3).lims.tolist() == [0]


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_results_beyond_the_budget_stream_in_order(tmp_path, monkeypatch, strategy):
    monkeypatch.setattr(manifest, "MAX_SEGMENT_ROWS", 25_000)
    codes = clustered_codes(np.random.default_rng(1), 40_000, 32, 3)
    index = hi.build_from_codes(codes, tmp_path / "i", max_memory="1M", threads=2)
    queries = np.vstack([codes[:2], ~codes[:1], codes[2:3]])
    rankings = [ranking(query, codes, range(len(codes))) for query in queries]
    within = [[hit for hit in hits if hit[0] <= 3] for hits in rankings]
    for batches, expected in (
        (index.iter_search(queries, 30_000, strategy=strategy), [r[:30_000] for r in rankings]),
        (index.iter_radius_search(queries, 3, strategy=strategy), within),
    ):
        batches = list(batches)
        assert max(len(batch.ids) for batch in batches) * 28 <= 2**20 // 4
        rows = np.hstack([np.array(batch) for batch in batches]).T.tolist()
        assert rows == [
            [query, rank, *hit]
            for query, hits in enumerate(expected)
            for rank, hit in enumerate(hits)
        ]
    assert listed_matches(index.radius_search(queries, 3, strategy=strategy)) == within
    assert listed_neighbors(index.search(queries, 50_000, strategy=strategy)) == rankings


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer signal")
def test_an_interrupt_during_a_kernel_stays_an_interrupt(tmp_path):
    codes = random_codes(np.random.default_rng(0), 200_000, 64)
    index = hi.build_from_codes(codes, tmp_path / "i", tables=0, threads=1)
    index.search(codes[:2])
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        for _ in range(3):
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
                while True:
                    index.search(codes[:4_000])
    finally:
        signal.signal(signal.SIGVTALRM, previous)


def test_a_result_larger_than_memory_points_to_streaming(tmp_path):
    index = hi.build_from_codes(D4, tmp_path / "i")
    with pytest.raises(LimitError, match="iter_search"):
        index.search(np.zeros((100_000, 2), np.uint8), 10**9)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda index: index.search(D4, 0), "k must be at least 1"),
        (lambda index: index.search(D4, 2.5), "whole number"),
        (lambda index: index.search(D4, 2**31), "limit"),
        (lambda index: index.radius_search(D4, -1), "radius must be at least 0"),
        (lambda index: index.iter_search(D4, strategy="fast"), "auto, scan, probe"),
        (lambda index: index.search(np.zeros((1, 3), np.uint8)), "16"),
        (lambda index: (index.close(), index.search(D4)), "closed"),
    ],
)
def test_bad_arguments(tmp_path, call, message):
    with pytest.raises(InputError, match=message):
        call(hi.build_from_codes(D4, tmp_path / "i"))


@pytest.mark.parametrize("n_rows", [1, 2, 9, 4_096, 4_097])
def test_a_table_that_several_tasks_fill_is_the_same(tmp_path, monkeypatch, n_rows):
    monkeypatch.setattr(indexing, "_LEAST_ENTRIES", 1)
    monkeypatch.setattr(resources, "_PARALLEL_ROWS", 0)
    codes = random_codes(np.random.default_rng(n_rows), n_rows, 40)
    alone, shared = (
        hi.build_from_codes(codes, tmp_path / f"{n}", tables=2, threads=n) for n in (1, 7)
    )
    assert stored_bytes(shared.path) == stored_bytes(alone.path)
    assert_exact(shared, codes[-2:], codes, ks=(3,), radii=(0, 9))
