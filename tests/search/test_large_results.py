"""Chains, dense clusters and long ids: right answers, in proportionate work and memory."""

import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, redirect_stdout

import numpy as np
import pytest
from commands import printed_column, run
from hashindex.cli.main import main
from oracle import distances_to, groups_within, random_codes, redundant_within

import hashindex as hi
from hashindex.runtime import memory
from hashindex.search import groups, redundancy, results
from hashindex.search.hamming.searcher import Searcher
from hashindex.store import manifest

pytestmark = pytest.mark.usefixtures("skip_syncing")
MIB = 2**20


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def around(centre, rng, n_rows, flips):
    bits = np.tile(np.unpackbits(centre), (n_rows, 1))
    for _ in range(flips):
        bits[np.arange(n_rows), rng.integers(bits.shape[1], size=n_rows)] ^= 1
    return np.packbits(bits, axis=1)


def chain(rng, n_rows, n_bits, step):
    """Each code is `step` bits from the one before."""
    flips = np.array([rng.permutation(n_bits) < step for _ in range(n_rows)])
    return np.packbits(np.bitwise_xor.accumulate(flips), axis=1)


def listed(found):
    return [ids.tolist() for ids in np.split(found.ids, found.lims[1:])[:-1]]


@contextmanager
def peak_memory():
    peak = []
    tracemalloc.start()
    try:
        yield peak
        peak.append(tracemalloc.get_traced_memory()[1])
    finally:
        tracemalloc.stop()


@pytest.fixture
def hit_counts(monkeypatch):
    """The hits of each page that the Hamming engine gives."""
    counts, pages = [], Searcher.pages

    def counted(*arguments):
        for page in pages(*arguments):
            counts.append(len(page.positions))
            yield page

    monkeypatch.setattr(Searcher, "pages", counted)
    return counts


def test_each_dropped_row_of_a_chain_has_a_kept_row_near_it():
    codes = chain(np.random.default_rng(0), 40, 64, 3)
    found = hi.build_from_codes(codes, "i").duplicate_groups(4)
    assert listed(found) == [list(range(40))]
    dropped = found.redundant.tolist()
    assert dropped == redundant_within(codes, 4) and len(dropped) < 25
    kept = np.delete(codes, dropped, axis=0)
    assert all(distances_to(codes[row], kept).min() <= 4 for row in dropped)
    assert pickle.loads(pickle.dumps(found)).redundant.tolist() == dropped
    assert printed_column(0, "duplicates i -r 4 --drop") == list(map(str, dropped))
    run("delete i --ids -", run("duplicates i -r 4 --drop").stdout)
    assert printed_column(0, "duplicates i -r 4") == []


@pytest.mark.parametrize("seed", range(16))
def test_dense_clusters_that_touch_give_the_naive_groups(monkeypatch, seed):
    rng = np.random.default_rng(seed)
    n_bits, radius = 8 * int(rng.integers(3, 10)), int(rng.integers(1, 7))
    monkeypatch.setattr(groups, "_LEAST_HUB_DEGREE", 8)
    monkeypatch.setattr(groups, "_MOST_NEIGHBORS", [20, 10_000][seed % 2])
    monkeypatch.setattr(redundancy, "_SPARE_HITS", seed % 3)
    monkeypatch.setattr(manifest, "MAX_SEGMENT_ROWS", [500, 5_000][seed // 2 % 2])
    centres = chain(rng, 8, n_bits, 2 * radius + 1)
    parts = [around(centre, rng, 100, int(rng.integers(1, radius + 2))) for centre in centres]
    codes = np.vstack([*parts, chain(rng, 200, n_bits, radius), random_codes(rng, 100, n_bits)])
    codes = codes[rng.permutation(len(codes))] if seed % 3 else codes
    index = hi.build_from_codes(codes, "i", max_memory=["1M", "1G"][seed // 4 % 2])
    index.delete(np.arange(0, len(codes), 9))
    rows = np.flatnonzero(np.arange(len(codes)) % 9)
    with ThreadPoolExecutor(2) if seed >= 8 else nullcontext() as executor:
        found = index.duplicate_groups(radius, executor=executor)
    assert listed(found) == [rows[group].tolist() for group in groups_within(codes[rows], radius)]
    assert sorted(found.redundant) == rows[redundant_within(codes[rows], radius)].tolist()
    members = zip(*index.iter_duplicate_groups(radius), strict=True)
    numbers, ids, is_kept, *_ = map(np.hstack, members)
    assert np.array_equal(np.bincount(numbers), np.diff(found.lims))
    assert np.array_equal(ids, found.ids) and np.array_equal(ids[~is_kept], found.redundant)


def test_a_kept_row_drops_hits_that_take_several_pages():
    rng = np.random.default_rng(0)
    first, bridge, centre = np.packbits(np.arange(64) < [[0], [8], [16]], axis=1)
    codes = np.vstack([first, bridge, centre, around(centre, rng, 12_000, 4)])
    found = hi.build_from_codes(codes, "i", max_memory="1M").duplicate_groups(8)
    assert found.redundant.tolist() == redundant_within(codes, 8)


@pytest.mark.parametrize("radius, shared", [(8, False), (8, True), (6, False)])
@pytest.mark.parametrize("n_rows", [10_000, 40_000])
def test_a_cluster_costs_its_rows_and_not_its_pairs(hit_counts, n_rows, radius, shared):
    rng = np.random.default_rng(0)
    others = random_codes(rng, 5_000, 64)
    codes = np.vstack([others[1:], others[0], around(others[0], rng, n_rows, 4)])
    codes[4_999:] = codes[:4_998:-1]  # the centre comes last, so it does not drop them all
    index = hi.build_from_codes(codes, "i")
    with ThreadPoolExecutor(2) if shared else nullcontext() as executor:
        found = index.duplicate_groups(radius, executor=executor)
    assert listed(found) == [list(range(4_999, len(codes)))]
    assert (found.redundant - 4_999).tolist() == redundant_within(codes[4_999:], radius)
    assert sum(hit_counts) < 150 * n_rows  # each row has thousands of neighbours


def test_pairs_of_equal_codes_are_refused_at_once(hit_counts, monkeypatch):
    monkeypatch.setattr(memory, "free_memory", lambda: 64 * 2**30)
    index = hi.build_from_codes(np.zeros((100_000, 8), np.uint8), "i", threads=2)
    with peak_memory() as peak, pytest.raises(hi.LimitError, match="iter_duplicates"):
        index.duplicates(4)
    assert len(hit_counts) == 1 and peak[0] < 300 * MIB


def test_pairs_past_the_budget_are_counted_before_they_are_held(monkeypatch):
    codes = random_codes(np.random.default_rng(0), 3_000, 64)
    index = hi.build_from_codes(codes, "i", max_memory="16M")
    expected = hi.open("i").duplicates(30)
    assert len(expected.left) > 1_000_000
    np.testing.assert_equal(tuple(index.duplicates(30)), tuple(expected))
    monkeypatch.setattr(memory, "free_memory", lambda: 70 * MIB)
    with peak_memory() as peak, pytest.raises(hi.LimitError, match="iter_duplicates"):
        index.duplicates(38)
    assert peak[0] < 16 * MIB


def with_long_ids(n_rows, length):
    ids = [f"{row:0{length}}" for row in range(n_rows)]
    return hi.build_from_codes(np.zeros((n_rows, 8), np.uint8), "i", ids=ids), ids


@pytest.mark.parametrize(
    "line, n_rows, length, n_lines",
    [
        ("duplicates i -r 0", 700, 196, 700 * 699 // 2 + 1),
        ("duplicates i -r 0 --groups", 20_000, 2_000, 20_001),
        ("duplicates i -r 0 --drop", 20_000, 2_000, 20_000),
        ("search i 0x0 -k 20000", 20_000, 2_000, 20_001),
        ("search i 0x0 -k 20000 --format table", 20_000, 2_000, 20_001),
        ("search i 0x0 -r 0 --format json", 20_000, 2_000, 1),
    ],
)
def test_long_ids_are_printed_within_the_budget(line, n_rows, length, n_lines):
    """The ids alone are 40 MB or more, and a budget of 80M leaves 20 for arrays."""
    with_long_ids(n_rows, length)
    arguments = [*line.split(), "--max-memory", "80M"]
    for traced in (nullcontext(), peak_memory()):  # the first run loads the kernels
        with open("out", "w") as out, redirect_stdout(out), traced as peak:  # noqa: PTH123
            main(arguments, standalone_mode=False)
    assert peak[0] < 20 * MIB
    with open("out", "rb") as out:  # noqa: PTH123
        assert sum(1 for _ in out) == n_lines and out.tell() > 40_000_000


def test_pairs_share_the_ids_of_their_rows():
    index, ids = with_long_ids(1_000, 196)
    with peak_memory() as peak:
        pairs = index.duplicates(0)
    lefts, rights = np.triu_indices(1_000, 1)
    assert pairs.left.tolist() == [ids[row] for row in lefts]
    assert pairs.right.tolist() == [ids[row] for row in rights]
    assert peak[0] < 196 * len(lefts)  # less than one id for each pair


def test_a_result_is_refused_by_the_length_of_its_ids(monkeypatch):
    index, _ = with_long_ids(1_000, 4_000)
    monkeypatch.setattr(memory, "free_memory", lambda: 100 * MIB)
    with pytest.raises(hi.LimitError, match="iter_search"):
        index.search(np.zeros((50, 8), np.uint8), 1_000)


def test_an_allocation_that_fails_is_a_limit_error(monkeypatch):
    index = hi.build_from_codes(["00"], "i")
    monkeypatch.setattr(results, "require_memory", lambda *_: None)
    with pytest.raises(hi.LimitError, match="iter_search"):
        index.search(np.zeros((2**17, 1), np.uint8), 2**31 - 1)


@pytest.mark.skipif(sys.platform != "linux", reason="limits the address space")
def test_a_result_past_the_address_space_is_refused():
    hi.build_from_codes(np.zeros((6_000, 8), np.uint8), "i")
    script = """
import resource, numpy as np, psutil, pytest, hashindex as hi
index, codes = hi.open("i", threads=1), np.zeros((6_000, 8), np.uint8)
index.search(codes[:2]), index.radius_search(codes[:2], 0), index.duplicates(0, allow=[0, 1])
limit = psutil.Process().memory_info().vms + 300 * 2**20
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
pytest.raises(hi.LimitError, index.search, codes, 6_000)
pytest.raises(hi.LimitError, index.radius_search, codes, 0)
pytest.raises(hi.LimitError, index.duplicates, 0)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_iter_codes_decodes_long_ids_a_few_at_a_time():
    _, ids = with_long_ids(3_000, 2_000)
    batches = [names.tolist() for names, _ in hi.open("i", max_memory="80M").iter_codes()]
    assert [name for names in batches for name in names] == ids
    assert max(map(len, batches)) * 2_000 < 2 * MIB
