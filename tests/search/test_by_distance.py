"""Searches, pairs, groups and rows to drop within a true distance, against brute force."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest
from commands import printed_rows, refusal, run
from oracle import listed_matches, true_distances
from scipy.sparse.csgraph import connected_components

import hashindex as hi
from hashindex.search import groups
from hashindex.search.vectors.engine import VectorEngine
from hashindex.store import manifest

pytestmark = pytest.mark.usefixtures("skip_syncing")
METRICS = ["l2", "cosine", "ip"]


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def clumps(rng, sizes, width=16, spread=0.15):
    centres = rng.normal(size=(len(sizes), width))
    centres /= np.linalg.norm(centres, axis=1, keepdims=True)
    rows = centres.repeat(sizes, axis=0)
    rows += spread * rng.normal(size=rows.shape) / np.sqrt(width)
    return rng.permutation(rows).astype(np.float32)


def limit_in_a_gap(distances, share):
    """A limit with about this share of the distances below it, and none within rounding of it."""
    values = np.sort(distances, axis=None)[int(share * distances.size) :][:200]
    widest = np.diff(values).argmax()
    return float(values[widest : widest + 2].mean())


def build(rows, path="i", **options):
    return hi.build(rows, path, store_vectors=True, **{"hasher": hi.LSH(64)} | options)


def pair_set(pairs):
    return set(zip(pairs.left.tolist(), pairs.right.tolist(), strict=True))


@pytest.mark.parametrize("is_shared", [False, True])
@pytest.mark.parametrize("metric", METRICS)
def test_a_recall_of_one_is_exact(monkeypatch, metric, is_shared):
    monkeypatch.setattr(manifest, "MAX_SEGMENT_ROWS", 400)
    monkeypatch.setattr(groups, "_LEAST_HUB_DEGREE", 12)
    rng = np.random.default_rng(1)
    rows = clumps(rng, [250, 60, 30, 30, *[3] * 50, *[1] * 200], spread=0.3)
    stars = rng.integers(100, size=len(rows))
    budget = "1M" if is_shared else "1G"
    index = build(rows, metric=metric, attributes={"stars": stars}, max_memory=budget)
    index.delete(np.arange(0, len(rows), 9))
    live = np.flatnonzero((np.arange(len(rows)) % 9 > 0) & (stars > 4))
    true = true_distances(rows[live], rows[live], metric)
    limit = limit_in_a_gap(true, 0.04)
    is_near = true <= limit
    with ThreadPoolExecutor(2) if is_shared else nullcontext() as executor:
        options = {"distance": limit, "recall": 1, "where": "stars > 4", "executor": executor}
        matches = index.radius_search(rows[live], **options)
        pairs, found = index.duplicates(**options), index.duplicate_groups(**options)
        redundant = index.redundant(keep="max:stars", **options)
    assert np.diff(matches.lims).max() > 128 and matches.distances.dtype == np.float32
    for own, hits in zip(true, listed_matches(matches), strict=True):
        assert hits == sorted(hits) and {id for _, id in hits} == set(live[own <= limit])
    lefts, rights = live.searchsorted(pairs.left), live.searchsorted(pairs.right)
    assert np.array_equal(sorted(zip(lefts, rights, strict=True)), np.argwhere(np.triu(is_near, 1)))
    assert np.allclose(pairs.distances, true[lefts, rights], atol=1e-6)
    assert (np.diff(lefts) >= 0).all()
    _, numbers = connected_components(is_near)
    expected = [live[numbers == n].tolist() for n in np.flatnonzero(np.bincount(numbers) > 1)]
    assert [ids.tolist() for ids in np.split(found.ids, found.lims[1:-1])] == sorted(expected)
    kept, dropped = [], {}
    for row in np.argsort(-stars[live], kind="stable"):
        if is_near[row, kept].any():
            dropped[live[row]] = live[kept[is_near[row, kept].argmax()]]
        else:
            kept.append(row)
    assert dict(zip(redundant.ids, redundant.kept, strict=True)) == dropped
    measured = true[live.searchsorted(redundant.ids), live.searchsorted(redundant.kept)]
    assert np.allclose(redundant.distances, measured, atol=1e-6)


def test_workers_search_rows_that_lie_in_only_some_segments(monkeypatch):
    class Pickling(ThreadPoolExecutor):
        """A subclass gets its tasks as bytes, as another process would."""

    monkeypatch.setattr(manifest, "MAX_SEGMENT_ROWS", 100)
    rows = 100 * np.random.default_rng(0).normal(size=(200, 8)).astype(np.float32)
    rows[1], rows[2] = rows[0] + 1, rows[0] + 2  # a chain, whose last row is searched again
    with Pickling(1) as executor:
        ids, kept, _ = build(rows).redundant(distance=4, executor=executor)
    assert (ids.tolist(), kept.tolist()) == ([1], [0])


@pytest.mark.parametrize("metric", METRICS)
def test_the_default_recall_finds_pairs_that_straddle_lists(metric):
    """The rows fill their space evenly, so many pairs lie across a border."""
    rng = np.random.default_rng(0)
    rows = (rng.normal(size=(30_000, 8)) @ rng.normal(size=(8, 32))).astype(np.float32)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    index = hi.build(rows, "i", metric=metric, store_vectors=True)
    true = true_distances(rows[:600], rows, metric)
    limit = limit_in_a_gap(true, 4 / len(rows))
    expected = {(a, b) for a, b in np.argwhere(true <= limit).tolist() if a < b}
    found = {pair for pair in pair_set(index.duplicates(distance=limit)) if pair[0] < 600}
    assert found <= expected and len(found) >= 0.99 * len(expected) > 1_000


def test_indexes_with_other_hashers_and_centres_are_compared():
    rng = np.random.default_rng(0)
    rows = 100 * clumps(rng, [4] * 100).astype(np.float64) + 5e6
    train = build(rows[:300], "train", hasher=hi.LSH(32))
    test = build(rows[300:], "test", hasher=hi.ITQ(8), ids=[f"t{n}" for n in range(100)])
    true = np.linalg.norm(rows[:300, None] - rows[300:], axis=2)
    expected = {(a, f"t{b}") for a, b in np.argwhere(true <= 40).tolist()}
    assert pair_set(train.duplicates(distance=40, other=test)) == expected and len(expected) > 100
    printed = printed_rows("duplicates train --distance 40 --against test")
    assert {(int(a), b) for a, b, _ in printed} == expected
    build(rows - 5e6, "angles", metric="cosine")
    assert "under cosine" in refusal("duplicates train --distance 1 --against angles")
    hi.build(rows, "bare", hasher=hi.LSH(32))
    assert "--store-vectors" in refusal("duplicates train --distance 1 --against bare")


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("spread", [0, 0.05, 0.3])
def test_a_cluster_costs_its_rows_and_not_its_pairs(monkeypatch, metric, spread):
    n_rows, counts, pages = 8_000, [], VectorEngine.pages
    rows = clumps(np.random.default_rng(0), [n_rows, *[1] * 200], 32, spread)
    index = build(rows, metric=metric)

    def counted(*arguments):
        for page in pages(*arguments):
            counts.append(len(page.positions))
            yield page

    monkeypatch.setattr(VectorEngine, "pages", counted)
    limit = {"l2": 0.45, "cosine": 0.1, "ip": -0.9}[metric]
    ids, kept, distances = index.redundant(distance=limit)
    assert len(ids) > 0.95 * n_rows and distances.max() <= limit and not np.isin(kept, ids).any()
    assert sum(counts) < 300 * n_rows  # each row has thousands of neighbours


def test_a_mass_of_copies_among_many_other_rows():
    """Their ties fill a search's room a few at a time."""
    rows = clumps(np.random.default_rng(0), [10_000, *[1] * 20_000], 128, spread=0)
    ids, kept, distances = build(rows, metric="cosine", hasher=hi.LSH(128)).redundant(distance=0.1)
    assert len(ids) == 9_999 and len(set(kept)) == 1 and not distances.any()


def test_the_commands_take_a_distance():
    rows = np.array([[1, 0], [1, 0.1], [0, 1], [2, 0], [-1, 0]], np.float32)
    build(rows, metric="cosine", ids=[*"abcde"])
    np.save("q.npy", rows[[2, 0]])
    assert [row[:3] for row in printed_rows("search i q.npy --distance 0.001")] == [
        [*"01c"],
        [*"11a"],
        [*"12d"],
    ]
    assert [row[2] for row in printed_rows("search i d --by-id --distance 0.1")] == ["a", "b"]
    answer = json.loads(run("search i - --distance 0 --format json", "[0, 3]\n").stdout)
    assert answer["hits"] == [{"id": "c", "distance": 0}]
    assert printed_rows("duplicates i --distance 0") == [["a", "d", "0.0"]]
    assert printed_rows("duplicates i --distance 0.1 --drop") == [["b"], ["d"]]
    assert "none of" in refusal("search i q.npy --distance 0.1 -k 3", 2)


def test_no_rows_and_no_queries():
    index = build(np.eye(3))
    assert index.radius_search(np.empty((0, 3)), distance=1).lims.tolist() == [0]
    assert index.radius_search(np.eye(3), distance=1, allow=[]).lims.tolist() == [0] * 4
    assert len(index.duplicates(distance=1, allow=[]).left) == 0
    assert (
        len(index.redundant(distance=1).ids) == len(index.redundant(distance=9, allow=[]).ids) == 0
    )


@pytest.mark.parametrize(
    "options, words",
    [
        ({}, "either radius"),
        ({"radius": 1, "distance": 1}, "either radius"),
        ({"radius": 1, "recall": 0.9}, "always exact"),
        ({"distance": float("nan")}, "finite"),
        ({"distance": "0.1"}, "finite"),
        ({"distance": -0.1}, "below 0"),
        ({"distance": 0.1, "recall": 2}, "recall is a share"),
    ],
)
def test_bad_limits_are_refused(options, words):
    with pytest.raises(hi.InputError, match=words):
        build(np.eye(3)).duplicates(**options)


def test_a_distance_needs_vectors():
    hi.build_from_codes(["00"], "codes")
    assert "--radius" in refusal("duplicates codes --distance 1")
    hi.build(np.eye(3), "bare", hasher=hi.LSH(8))
    assert "--store-vectors" in refusal("duplicates bare --distance 1")
