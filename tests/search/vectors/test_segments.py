"""Whole searches of indexes with several partitioned segments, against brute force."""

import multiprocessing
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import oracle
import pytest
from stored import assert_same

import hashindex as hi
from hashindex.errors import InputError
from hashindex.search.vectors import lists, plan
from hashindex.store import manifest

pytestmark = pytest.mark.usefixtures("skip_syncing")


def clustered(seed, n_rows, width=16):
    rng = np.random.default_rng(seed)
    centres = np.random.default_rng(0).normal(size=(30, width))
    rows = centres[rng.integers(30, size=n_rows)] + rng.normal(0.3, 0.7, (n_rows, width))
    return rows.astype(np.float32)


def build(rows, path, segment_rows, **options):
    options = {"hasher": hi.BAE(32, train_size=1000), "store_vectors": True} | options
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(manifest.Manifest, "segment_rows", segment_rows)
        return hi.build(rows, path, **options)


def check(found, distances, recall):
    """`distances` are infinite for the rows that may not be found."""
    n_hits = min(found.ids.shape[1], np.isfinite(distances[0]).sum())
    ids, near = found.ids[:, :n_hits], found.distances[:, :n_hits]
    assert (found.ids[:, n_hits:] == -1).all() and (ids >= 0).all()
    own = np.take_along_axis(distances, ids, 1)
    np.testing.assert_allclose(near, own, rtol=1e-5, atol=1e-7 * abs(own).max(initial=0) + 1e-12)
    assert (np.diff(near) >= 0).all() and (np.diff(np.sort(ids)) > 0).all()
    assert (np.diff(ids)[np.diff(near) == 0] > 0).all()
    if n_hits:  # rows that float32 cannot tell apart count alike
        limits = np.partition(distances, n_hits - 1)[:, n_hits - 1, None]
        reached = np.mean(own <= limits + 3e-7 * abs(limits) + 1e-14 * (abs(limits) < 1e-14))
        assert reached >= (1 if recall == 1 else recall - 0.03)


ROWS, QUERIES = clustered(1, 27_000), clustered(2, 100)
NUMBERS = np.arange(len(ROWS))
LOTS = np.random.default_rng(3).integers(1000, size=len(ROWS))
IS_LIVE = np.random.default_rng(4).random(len(ROWS)) > 0.1
FILTERS = {
    None: True,
    **{f"lot < {count}": count > LOTS for count in (0, 1, 60, 420, 700, 999)},
    "number >= 13000": NUMBERS >= 13_000,  # empties the first segment
    "number < 9 or number >= 26000": (NUMBERS < 9) | (NUMBERS >= 26_000),
    "first > 0.4": ROWS[:, 0] > 0.4,  # follows the data
}


@pytest.fixture(
    scope="module", params=[("l2", "float32"), ("cosine", "float16"), ("ip", "float32")], ids=str
)
def parted(request, tmp_path_factory):
    """Two segments with lists and one without, after deletes; and the true distances."""
    (metric, kind), path = request.param, tmp_path_factory.mktemp("parted") / "index"
    attributes = {"number": NUMBERS, "lot": LOTS, "first": ROWS[:, 0]}
    index = build(ROWS, path, 13_000, metric=metric, store_vectors=kind, attributes=attributes)
    index.delete(NUMBERS[~IS_LIVE])
    assert [bool(each.inverted_file) for each in index._snapshot.segments] == [True, True, False]
    distances = oracle.measured_distances(QUERIES, ROWS.astype(kind), metric)
    return index, np.where(IS_LIVE, distances, np.inf)


def targets_of(index):
    return 0.9, (0.99 if index.info()["vectors"] == "float16" else 1)


@pytest.mark.parametrize("where", FILTERS)
def test_a_filter_of_any_share_gives_its_neighbours_in_every_way_of_asking(parted, where):
    index, distances = parted
    for recall in targets_of(index):
        options = {"recall": recall, "where": where}
        found = hi.open(index.path, threads=1).search(QUERIES, **options)
        check(found, np.where(FILTERS[where], distances, np.inf), recall)
        assert_same(hi.open(index.path, threads=3).search(QUERIES, **options), found)
        with ThreadPoolExecutor(2) as executor:
            assert_same(index.search(QUERIES, executor=executor, **options), found)
        fresh = hi.open(index.path)
        lone = [fresh.search(query, **options) for query in QUERIES[:20]]
        assert_same(map(np.vstack, zip(*lone, strict=True)), (each[:20] for each in found))


@pytest.mark.parametrize("k", [1, 2, 9, 11, 100, 350, 400, 5_000, 30_000])
def test_any_k(parted, k):
    index, distances = parted
    count = min(len(QUERIES), 1 + 5_000 // k)
    for recall in targets_of(index):
        found = index.search(QUERIES[:count], k, recall=recall)
        check(found, distances[:count], recall)
        assert_same(index.search(QUERIES[0], k, recall=recall), (each[:1] for each in found))


@pytest.mark.parametrize("where", ["lot < 420", "first > 0.4"])
def test_repacked_lists_give_the_hits_of_masked_ones(parted, where, monkeypatch):
    repack, repacked = lists.ListSearch.repack, []
    monkeypatch.setattr(lists.ListSearch, "repack", lambda self: repacked.append(repack(self)))
    for k in (1, 10, 60):
        found = []
        for rows_a_query, n_repacked in (1e-9, 0), (1e9, 2):
            monkeypatch.setattr(plan, "_ROWS_A_QUERY", rows_a_query)
            repacked.clear()
            found.append(hi.open(parted[0].path).search(QUERIES, k, where=where))
            assert len(repacked) == n_repacked
        assert_same(*found)


def test_threads_may_share_a_handle_while_its_lists_are_repacked(parted):
    index = hi.open(parted[0].path)
    with ThreadPoolExecutor(4) as pool:
        lone = list(pool.map(lambda query: index.search(query, where="lot < 420"), QUERIES))
    assert_same(map(np.vstack, zip(*lone, strict=True)), index.search(QUERIES, where="lot < 420"))


def test_a_lone_query_of_any_type_is_searched_or_refused_as_in_a_batch(parted):
    index, query = parted[0], np.rint(3 * QUERIES[0])
    expected = index.search(query)
    unaligned = np.frombuffer(b"\0" + query.tobytes(), np.float32, offset=1)
    kinds = (query.astype(kind) for kind in ("f8", "f2", ">f4", "i4"))
    for same in (*kinds, query.tolist(), query[None], query.repeat(2)[::2], unaligned):
        assert_same(index.search(same), expected)
    for value in (np.nan, np.inf, -np.inf):
        with pytest.raises(InputError, match=r"NaN|finite"):
            index.search(np.append(query[1:], np.float32(value)))
    for wrong in (query[1:], np.append(query, query[0]), query.astype(np.complex64)):
        with pytest.raises(InputError):
            index.search(wrong)
    assert_same(index.search(query), expected)


@pytest.mark.parametrize("factor", [0, 1e-30, 30, 1e4, 1e9, 1e30])
def test_a_query_of_any_length(parted, factor):
    index, queries = parted[0], QUERIES[:30] * np.float32(factor)
    metric, rows = index.info()["metric"], ROWS.astype(index.info()["vectors"])
    if metric == "cosine" and not factor:
        for asked in (queries, queries[0]):
            with pytest.raises(InputError, match="all zeros"):
                index.search(asked)
        return
    distances = np.where(IS_LIVE, oracle.measured_distances(queries, rows, metric), np.inf)
    for recall in targets_of(index):
        check(index.search(queries, recall=recall), distances, recall)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc and forks")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_searches_and_closing_releases_the_maps(parted):
    def n_maps():
        return Path("/proc/self/maps").read_text().count(str(parted[0].path))

    def search():
        asked = (QUERIES, None), (QUERIES[0], None), (QUERIES, "lot < 420"), (QUERIES, "lot < 9")
        return [each for queries, where in asked for each in index.search(queries, where=where)]

    before = n_maps()
    with hi.open(parted[0].path, threads=2) as index:
        expected = search()
        assert n_maps() > before
        context = multiprocessing.get_context("fork")
        child = context.Process(target=lambda: assert_same(search(), expected))
        child.start()
        child.join()
        assert child.exitcode == 0
    assert n_maps() <= before


def check_index(rows, queries, path, metric, **options):
    index = build(rows, path, len(rows), metric=metric, **options)
    assert all(segment.inverted_file for segment in index._snapshot.segments)
    distances = oracle.measured_distances(queries, rows, metric)
    for recall in (0.95, 1):
        check(index.search(queries, recall=recall), distances, recall)


@pytest.mark.parametrize(
    ("width", "metric", "hasher"),
    [
        (1, "l2", hi.BAE(8)),
        (3, "ip", hi.LSH(1)),
        (64, "cosine", hi.SH(33)),
        (65, "ip", hi.BAE(100)),
        (8, "l2", hi.LSH(2100)),
    ],
    ids=lambda value: type(value).__name__ if hasattr(value, "fit") else None,
)
def test_any_width_and_any_codes(tmp_path, width, metric, hasher):
    rows, queries = clustered(1, 4_200, width), clustered(2, 60, width)
    check_index(rows, queries, tmp_path / "i", metric, hasher=hasher.set_params(train_size=1000))


def test_thousands_of_dimensions(tmp_path):
    mixing = np.random.default_rng(0).normal(size=(16, 2051)).astype(np.float32)
    rows, queries = ROWS[:4_100] @ mixing, QUERIES[:30] @ mixing
    check_index(rows, queries, tmp_path / "i", "l2", hasher=hi.LSH(96, train_size=300))


def awkward(kind, rng):
    """Rows, of which the last 60 are the queries."""
    rows = clustered(1, 4_260, 8).astype(np.float64)
    chosen = rng.random(len(rows))
    if kind == "identical":
        rows[chosen < 0.7] = rows[0]
    elif kind == "all identical":
        rows[:-30] = rows[0]
    elif kind == "zeros":
        rows[chosen < 0.4] = 0
    elif kind == "tight and far":
        rows = rng.normal(size=(5, 8))[(chosen * 5).astype(int)] * 1e3 + rows * 1e-2
    elif kind == "of every length":
        rows *= 10 ** (8 * chosen[:, None] - 4)
    elif kind == "outliers":
        rows[chosen < 0.01] *= 1e9
        rows[-20:] *= 1e9
    else:
        rows *= {"tiny": 1e-15, "huge": 1e15}[kind]
    return rows.astype(np.float32)


@pytest.mark.parametrize(
    ("kind", "metric"),
    [
        *((kind, "l2") for kind in ("all identical", "tight and far", "huge", "outliers")),
        *((kind, "ip") for kind in ("zeros", "tiny", "of every length")),
        ("identical", "cosine"),
    ],
)
def test_awkward_rows(tmp_path, kind, metric):
    rows = awkward(kind, np.random.default_rng(0))
    check_index(rows[:-60], rows[-60:], tmp_path / "i", metric)
