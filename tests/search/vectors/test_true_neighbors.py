"""Asymmetric scoring, re-ranking and recall targets, against brute force in float64."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import zarr
from commands import run
from oracle import recall_of, true_distances

import hashindex as hi
from hashindex.errors import DamagedIndexError, InputError, SourceChangedError

METRICS = ("l2", "cosine", "ip")
SIFT = Path(__file__).parents[4] / "shared" / "data" / "siftsmall"


def embeddings(seed, n_rows, width=24):
    """Clusters of unequal spread and length, away from the origin; and each row's cluster."""
    centres = np.random.default_rng(0).normal(size=(12, width))
    rng = np.random.default_rng(seed)
    kinds = rng.integers(12, size=n_rows)
    noise = rng.normal(size=(n_rows, width)) * (0.3 + kinds[:, None] / 12)
    rows = (centres[kinds] + noise + 0.5) * rng.lognormal(0, 0.2, (n_rows, 1))
    return rows.astype(np.float32), kinds


def assert_true(found, distances):
    """The reported distances are the rows' own, in order, and no row comes twice."""
    expected = np.take_along_axis(distances, found.ids, 1)
    np.testing.assert_allclose(found.distances, expected, rtol=1e-5, atol=1e-5)
    assert (np.diff(found.distances) >= 0).all()
    assert (np.diff(np.sort(found.ids)) > 0).all()


ROWS, KINDS = embeddings(1, 20_000)
QUERIES, QUERY_KINDS = embeddings(2, 1_000)
FEW = QUERIES[:20]


@pytest.fixture(scope="module", params=METRICS)
def stored(request, tmp_path_factory):
    """An index large enough for an inverted file, and the true distances of the queries."""
    path, metric = tmp_path_factory.mktemp("stored") / "index", request.param
    index = hi.build(ROWS, path, metric=metric, store_vectors=True, attributes={"kind": KINDS})
    return index, true_distances(QUERIES, ROWS, metric)


@pytest.mark.parametrize("n_bits", [1, 7, 64, 203, 1100])
@pytest.mark.parametrize("spread", [0, 0.4, 3, 90, 1e7])
def test_the_scan_keeps_the_least_weighted_sums(n_bits, spread):
    from hashindex.kernels.hamming.planes import slice_into_planes
    from hashindex.kernels.jit import read_only
    from hashindex.kernels.vectors.digits import list_digits
    from hashindex.kernels.vectors.weighted import least_totals, scaled_sums, slice_norms
    from hashindex.store import masks

    rng = np.random.default_rng(n_bits)
    bits = rng.integers(0, 2, (1300, n_bits))
    norms = rng.integers(0, 2**15 if spread else 3, 1300).astype(np.uint16)
    weights = (rng.normal(size=(5, n_bits)) * spread).astype(np.float32)
    weights[0], weights[1] = abs(weights[0]), -abs(weights[1])
    rows = np.flatnonzero(rng.random(1300) < 0.8)
    planes = slice_into_planes(np.packbits(bits, axis=1), n_bits)
    digits = list_digits(weights, 0, planes.shape[1] - 1)
    sums = np.rint(weights / 2.0 ** digits.shifts[:, None]).astype(np.int64) @ bits.T
    totals = sums + (norms >> digits.shifts[:, None]) + digits.offsets[:, None]
    expected = np.sort((totals << 32 | np.arange(1300))[:, rows])
    scales = read_only(np.float32(rng.lognormal(0, n_bits % 3 + 0.05, 1300) * (norms % 50 > 0)))
    zeros = np.float32(digits.offsets + 0.3)
    scanned = masks.mask_of(rows, 1300), 0, 3, digits, zeros
    for count in (1, 40, len(rows)):
        keys = least_totals(planes, slice_norms(norms), scales[:0], *scanned, count)
        assert np.array_equal(np.sort(keys), expected[:, :count])
    products = scales * (np.float32(sums + digits.offsets[:, None]) - zeros[:, None])
    every = np.sort(least_totals(planes, slice_norms(0 * norms), scales, *scanned, len(rows)))
    assert (np.sort(every & 0xFFFFFFFF) == rows).all()
    expected = np.take_along_axis(products, every & 0xFFFFFFFF, 1)
    assert np.allclose(scaled_sums(every >> 32), expected, rtol=1e-4)
    assert np.allclose(expected, np.sort(products[:, rows]), rtol=1e-4)
    for count in (1, 40, 700):
        keys = least_totals(planes, slice_norms(0 * norms), scales, *scanned, count)
        assert np.array_equal(np.sort(keys), every[:, :count])


@pytest.mark.parametrize("metric", METRICS)
def test_asymmetric_distances_are_the_decoders(tmp_path, metric):
    rows = ROWS[:1500]
    index = hi.build(rows, tmp_path / "i", hasher=hi.ITQ(40), metric=metric)
    model = zarr.open_group(next(index.path.glob("model-*")), mode="r")
    bits = np.unpackbits(index.hasher.transform(rows), axis=1)
    scale = model["scale"][0]
    decoded = (
        model["mean"][:]
        + (model["decoder_origin"][:] + bits @ model["decoder_directions"][:]) / scale
    )
    excess = model["decoder_scoring"][2] / scale**2
    if metric == "ip":
        mean = model["mean"][:]
        scales = ((rows - mean) * (decoded - mean)).sum(1) / ((decoded - mean) ** 2).sum(1)
        expected = -FEW @ (mean + scales[:, None] * (decoded - mean)).T
    else:
        queries = FEW / np.linalg.norm(FEW, axis=1, keepdims=True) if metric == "cosine" else FEW
        squares = true_distances(queries, decoded, "l2") ** 2 + excess
        expected = squares / 2 if metric == "cosine" else np.sqrt(squares)
    found = index.search(FEW, 1502, scoring="asymmetric")
    assert found.distances.dtype == np.float32
    assert (found.ids[:, 1500:] == -1).all() and np.isinf(found.distances[:, 1500:]).all()
    assert (np.sort(found.ids[:, :1500]) == np.arange(1500)).all()
    errors = found.distances[:, :1500] - np.take_along_axis(expected, found.ids[:, :1500], 1)
    assert errors.std() < 0.3 * (expected - true_distances(FEW, rows, metric)).std()
    assert np.array_equal(index.search(FEW, 10, scoring="asymmetric").ids, found.ids[:, :10])


def test_the_longest_rows_are_found_without_stored_vectors(tmp_path):
    rng = np.random.default_rng(0)
    rows = np.float32(rng.normal(size=(20_000, 32)) * rng.lognormal(size=(20_000, 1)))
    queries = np.float32(rng.normal(size=(200, 32)))
    rows[-20:] *= 100  # longer than any that the codes are learned from
    np.save(tmp_path / "first.npy", rows[:-500])
    np.save(tmp_path / "added.npy", rows[-500:])
    index = hi.build(tmp_path / "first.npy", tmp_path / "i.hx", metric="ip")
    index.add(tmp_path / "added.npy")
    distances = true_distances(queries, rows, "ip")
    truth = distances.argsort()[:, :10]
    found = index.search(queries, 100)
    assert (found.ids[:, :, None] == truth[:, None]).any(axis=1).mean() > 0.95
    assert np.allclose(found.distances[:, 0].mean(), distances.min(axis=1).mean(), rtol=0.2)
    for target in (0.9, 0.99):
        assert recall_of(index.search(queries, recall=target).ids, distances) >= target
    index.compact()
    assert np.array_equal(index.search(queries, 100).ids, found.ids)


def test_decoding_beats_hamming_and_bae_beats_both(tmp_path):
    rows, queries = ROWS[:4000], QUERIES[:300]
    distances = true_distances(queries, rows, "l2")
    itq = hi.build(rows, tmp_path / "itq", hasher=hi.ITQ(48))
    bae = hi.build(rows, tmp_path / "bae", hasher=hi.BAE(48))
    hamming = recall_of(itq.search(queries).ids, distances)
    decoded = recall_of(itq.search(queries, scoring="asymmetric").ids, distances)
    assert hamming + 0.03 < decoded < recall_of(bae.search(queries).ids, distances) - 0.1
    assert (bae.info()["scoring"], bae.info()["tables"]) == ("asymmetric", 0)
    assert (bae.search(rows[:9], 1, scoring="hamming").distances == 0).all()


def test_estimates_do_not_depend_on_segments_threads_or_batches(tmp_path):
    rows = np.vstack([ROWS[:2600], ROWS[:300]])  # with ties
    whole = hi.build(rows, tmp_path / "whole", hasher=hi.BAE(32), threads=1)
    parts = hi.build(rows[:2500], tmp_path / "parts", hasher=whole.hasher, threads=3)
    parts.add(rows[2500:])
    expected = whole.search(QUERIES[:70], 30)
    assert parts.info()["segments"] == 2
    for index in (parts, hi.open(parts.path, max_memory="1M")):
        np.testing.assert_equal(tuple(index.search(QUERIES[:70], 30)), tuple(expected))
    assert np.array_equal(parts.search(QUERIES[5], 30).distances[0], expected.distances[5])


@pytest.mark.parametrize("scoring", ["hamming", "asymmetric"])
def test_rerank_orders_the_shortlist_by_true_distance(stored, scoring):
    index, distances = stored
    shortlist = index.search(FEW, 60, scoring=scoring).ids
    found = index.search(FEW, 7, scoring=scoring, rerank=60)
    assert_true(found, distances[:20])
    best = np.sort(np.take_along_axis(distances[:20], shortlist, 1))[:, :7]
    np.testing.assert_allclose(found.distances, best, rtol=1e-5, atol=1e-6)


def test_workers_give_the_local_answer(stored):
    index, _ = stored
    with ThreadPoolExecutor(2) as executor:
        for options in ({}, {"recall": 0.9, "where": {"kind": [1, 2]}}):
            found = index.search(QUERIES[:200], executor=executor, **options)
            np.testing.assert_equal(tuple(found), tuple(index.search(QUERIES[:200], **options)))


def test_measuring_everything_is_exact(stored):
    index, distances = stored
    for options in ({"rerank": 10**6}, {"recall": 1}):
        assert recall_of(index.search(FEW, 25, **options).ids, distances[:20]) == 1


@pytest.mark.parametrize("k", [1, 10, 100, 150])
def test_recall_targets_are_met_on_unseen_queries(stored, k):
    index, distances = stored
    for target in (0.9, 0.95, 0.99):
        found = index.search(QUERIES, k, recall=target)
        assert_true(found, distances)
        reached = recall_of(found.ids, distances)
        assert reached >= target - 0.01
        if k == 10:
            assert reached == pytest.approx(index.info()["recall"][str(target)], abs=0.02)


def test_recall_holds_under_filters(stored):
    index, distances = stored
    for keep, options in (
        (KINDS == 0, {"where": {"kind": 0}}),
        (KINDS >= 6, {"where": {"kind": (6, None)}}),
        (np.arange(len(ROWS)) % 200 == 0, {"allow": np.arange(0, len(ROWS), 200)}),
    ):
        found = index.search(QUERIES[:400], 10, recall=0.95, **options)
        assert keep[found.ids].all()
        assert recall_of(found.ids, np.where(keep, distances[:400], np.inf)) >= 0.94
    assert (index.search(FEW, 3, recall=0.9, where={"kind": 99}).ids == -1).all()


def test_recall_holds_as_the_index_grows_drifts_and_shrinks(tmp_path):
    rows = np.vstack([ROWS[:17_000], ROWS[17_000:] * 0.2 + 3])
    queries = np.vstack([QUERIES[:400], QUERIES[400:600] * 0.2 + 3])
    distances, live = true_distances(queries, rows, "l2"), np.zeros(len(rows), bool)
    index = hi.build(rows[:500], tmp_path / "i", store_vectors=True)

    def check(asked=slice(None)):
        found = index.search(queries[asked], 10, recall=0.95)
        assert live[found.ids].all()
        assert_true(found, distances[asked])
        assert recall_of(found.ids, np.where(live, distances[asked], np.inf)) >= 0.94

    for start, stop in ((500, 17_000), (17_000, 17_400), (17_400, 20_000)):
        index.add(rows[start:stop])
        live[:stop] = True
        check()
    index.delete(np.flatnonzero(KINDS < 3))
    live[KINDS < 3] = False
    check()
    index.compact()
    index.verify()
    # One calibration now stands for the rows that are left, so queries come in their proportions.
    check(np.flatnonzero(QUERY_KINDS[:470] >= 3))


@pytest.mark.parametrize(("n_copies", "k"), [(2, 1), (12, 10), (200, 10)])
def test_recall_holds_for_new_queries_among_near_duplicates(tmp_path, n_copies, k):
    rows = ROWS[: 18_000 // n_copies].repeat(n_copies, axis=0)
    rows += np.random.default_rng(0).normal(0, 0.01, rows.shape).astype(np.float32)
    found = hi.build(rows, tmp_path / "i", store_vectors=True).search(QUERIES, k, recall=0.95)
    assert recall_of(found.ids, true_distances(QUERIES, rows, "l2")) >= 0.93


@pytest.mark.parametrize("n_added", [400, 1500])
def test_rows_that_the_codes_describe_badly_are_found_and_enough_are_learned(tmp_path, n_added):
    flat = ROWS[:4000] * (np.arange(24) < 8)
    rows = np.vstack([flat, ROWS[4000 : 4000 + n_added] * (np.arange(24) >= 8)])
    queries = QUERIES[:300] * (np.arange(24) >= 8)
    index = hi.build(flat, tmp_path / "i", store_vectors=True)
    index.add(rows[4000:])
    index.compact()
    distances = true_distances(queries, rows, "l2")
    assert recall_of(index.search(queries, recall=0.9).ids, distances) >= 0.9

    def recall_by_codes():
        return recall_of(index.search(queries, scoring="asymmetric").ids, distances)

    if n_added == 400:
        assert recall_by_codes() < 0.4
        index.compact(retrain=True)
    assert recall_by_codes() > 0.6


@pytest.mark.parametrize("stored_as", [True, "float16"])
def test_an_index_that_starts_small_learns_again_as_it_grows(tmp_path, stored_as):
    rows, names = ROWS[:3000], np.array([f"row {row}" for row in range(3000)])

    def labels(part):
        return {"ids": names[part], "attributes": {"kind": KINDS[:3000][part]}}

    index = hi.build(rows[:3], tmp_path / "i", store_vectors=stored_as, **labels(slice(3)))
    reader = hi.open(index.path)
    index.add(rows[3:40], **labels(slice(3, 40)))
    index.delete(names[5])
    index.add(rows[40:], **labels(slice(40, None)))
    index.verify()
    reader.refresh()
    live = np.delete(np.arange(3000), 5)
    fresh = hi.build(rows[live], tmp_path / "fresh", store_vectors=True)
    distances = true_distances(QUERIES[:200], rows, "l2")
    found = np.vectorize(lambda name: int(name[4:]))(reader.search(QUERIES[:200]).ids)
    assert (
        recall_of(found, distances)
        > recall_of(live[fresh.search(QUERIES[:200]).ids], distances) - 0.03
    )
    assert np.concatenate([ids for ids, _ in index.iter_codes()]).tolist() == names[live].tolist()
    found = index.search(FEW, 3000, where={"kind": 3}).ids[0]
    assert set(found) - {None} == set(names[live][KINDS[live] == 3])


def test_a_model_is_kept_if_it_came_fitted_and_refused_if_it_cannot_serve(tmp_path):
    hasher = hi.ITQ(16).fit(ROWS[:10])
    index = hi.build(ROWS[:10], tmp_path / "given", hasher=hasher, store_vectors=True)
    index.add(ROWS[10:500])
    assert np.array_equal(index.hasher.transform(FEW), hasher.transform(FEW))
    index = hi.build(ROWS[:10], tmp_path / "small", hasher=hi.ITQ(16))
    with pytest.raises(InputError, match="learned from only 10"):
        index.add(ROWS[10:500])
    with pytest.raises(InputError, match="stores its vectors"):
        index.compact(retrain=True)
    assert len(index) == 10


@pytest.mark.parametrize("hasher", [hi.BAE(48), hi.ITQ(48), hi.ASH(48, train_size="all")])
def test_an_outlier_does_not_spoil_the_codes_of_other_rows(tmp_path, hasher):
    rows = ROWS[:1500].copy()
    rows[[5, 900]] = [[-9999], [300]]
    clean, spoilt = (
        recall_of(
            hi.build(each, tmp_path / name, hasher=hasher).search(QUERIES[:300]).ids,
            true_distances(QUERIES[:300], each, "l2"),
        )
        for name, each in (("clean", ROWS[:1500]), ("spoilt", rows))
    )
    assert spoilt > clean - 0.04


@pytest.mark.parametrize("is_added", [False, True])
@pytest.mark.parametrize(("n_far", "shift"), [(1, 8), (1, 1e4), (60, 8), (60, 50), (70, 1e3)])
def test_outliers_can_be_found(tmp_path, n_far, shift, is_added):
    far, queries = ROWS[-n_far:] + shift, QUERIES[:40] + shift
    rows = np.vstack([ROWS[:4000], far])
    index = hi.build(rows[: 4000 if is_added else None], tmp_path / "i", store_vectors=True)
    index.add(rows[len(index) :])
    index.compact()
    assert (index.search(far, 1).ids >= 4000).all()
    for options in ({"rerank": 100}, {"recall": 0.95}):
        assert (index.search(far, 1, **options).distances == 0).mean() >= 0.95
        found = index.search(queries, min(n_far, 10), **options)
        assert recall_of(found.ids, true_distances(queries, rows, "l2")) >= 0.93


@pytest.mark.parametrize("factor", [1e-25, 1e20])
def test_inner_products_that_float32_cannot_hold_are_refused(tmp_path, factor):
    with pytest.raises(InputError, match="scale the vectors"):
        hi.build(ROWS[:99] * np.float32(factor), tmp_path / "i", metric="ip")


@pytest.mark.parametrize("factor", [1e-25, 1e25])
def test_the_scale_of_the_data_does_not_matter(tmp_path, factor):
    rows, queries = ROWS[:2500] * np.float32(factor), QUERIES[:200] * np.float32(factor)
    found = hi.build(rows, tmp_path / "i", store_vectors=True).search(queries, recall=0.95)
    assert recall_of(found.ids, true_distances(queries, rows, "l2")) >= 0.94


def test_the_code_length_follows_the_spectrum():
    from hashindex.hashers.choice import shortlist_bits

    flat = np.random.default_rng(0).normal(size=(3000, 448))
    assert shortlist_bits(hi.open_vectors(flat), False) in (416, 448)
    assert shortlist_bits(hi.open_vectors(flat / np.arange(1, 449)), False) == 256
    narrow = (hi.open_vectors(flat[:, :width]) for width in (8, 50, 100, 200))
    assert [shortlist_bits(each, False) for each in narrow] == [64, 128, 160, 256]
    assert shortlist_bits(hi.open_vectors(np.zeros((9, 448))), True) in range(256, 1025)


def test_identical_rows_come_in_the_order_of_adding(tmp_path):
    index = hi.build(np.ones((2100, 5)), tmp_path / "i", store_vectors=True)
    for options in ({}, {"rerank": 20}, {"recall": 0.9}):
        assert index.search(np.full(5, 2.0), 4, **options).ids.tolist() == [[0, 1, 2, 3]]


def test_float16_halves_the_vectors_or_says_why_not(tmp_path):
    rows, names = ROWS[:900], [f"row {row}" for row in range(900)]
    index = hi.build(rows, tmp_path / "i", store_vectors="float16", ids=names)
    distances = true_distances(FEW, rows.astype(np.float16), "l2")
    found = index.search(FEW, 5, recall=0.99)
    assert found.ids.tolist() == np.array(names)[distances.argsort()[:, :5]].tolist()
    np.testing.assert_allclose(found.distances, np.sort(distances)[:, :5], rtol=1e-6)
    with pytest.raises(InputError, match="cannot be met"):
        index.search(FEW, recall=0.999)
    for unfit in (rows * 1e5, rows * 1e-8, rows + 3000):
        with pytest.raises(InputError, match="float16 cannot hold"):
            hi.build(unfit, tmp_path / "unfit", store_vectors=np.float16)


def test_rerank_reads_the_sources_until_they_change(tmp_path):
    rows, first, second = ROWS[:3000], tmp_path / "first.zarr", tmp_path / "second.npy"
    zarr.create_array(first, data=rows[:2500], chunks=(128, 24))
    np.save(second, rows[2500:])
    index = hi.build(first, tmp_path / "i", hasher=hi.ITQ(64))
    index.add(second)
    index.delete(np.arange(0, 3000, 3))
    index.compact()
    distances = true_distances(QUERIES[:200], rows, "l2")
    distances[:, ::3] = np.inf
    for memory in ("1G", "1M"):
        assert_true(hi.open(index.path, max_memory=memory).search(FEW, rerank=50), distances[:20])
    assert recall_of(index.search(FEW, rerank=3000).ids, distances[:20]) == 1
    assert recall_of(index.search(QUERIES[:200], recall=0.95).ids, distances) >= 0.94
    zarr.open_array(first)[7] = 0
    with pytest.raises(SourceChangedError, match="has changed"):
        index.search(FEW, rerank=50)
    shutil.rmtree(first)
    with pytest.raises(SourceChangedError, match="restore it"):
        index.search(FEW, rerank=50)
    index.add(rows[:5])
    with pytest.raises(InputError, match="store_vectors"):
        index.search(FEW, rerank=50)


def test_a_batch_reads_each_chunk_of_the_source_once(tmp_path, monkeypatch):
    from hashindex.sources.vectors import Vectors

    zarr.create_array(tmp_path / "v.zarr", data=ROWS[:3000], chunks=(100, 24))
    index = hi.build(tmp_path / "v.zarr", tmp_path / "i", hasher=hi.BAE(32), threads=2)
    chunks, take = [], Vectors.take

    def counted(self, rows, max_bytes):
        chunks.extend(np.unique(rows // 100))
        return take(self, rows, max_bytes)

    monkeypatch.setattr(Vectors, "take", counted)
    index.search(QUERIES, rerank=40)
    assert sorted(chunks) == list(range(30))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scoring": "exact"}, "scoring must be"),
        ({"rerank": 3}, "too few"),
        ({"recall": 95}, "such as 0.95"),
        ({"recall": float("nan")}, "such as 0.95"),
        ({"recall": 0.9, "rerank": 50}, "leave out"),
        ({"recall": 0.9, "scoring": "hamming"}, "leave out"),
    ],
)
def test_bad_options_are_refused(tmp_path, options, message):
    index = hi.build(ROWS[:50], tmp_path / "i", store_vectors=True)
    with pytest.raises(InputError, match=message):
        index.search(FEW, **options)


def test_codes_have_no_true_distances(tmp_path):
    codes = np.arange(80, dtype=np.uint8).reshape(10, 8)
    with pytest.raises(InputError, match="only by Hamming"):
        hi.build_from_codes(codes, tmp_path / "codes").search(codes, recall=0.9)
    index = hi.build(ROWS[:50], tmp_path / "i", hasher=hi.BAE(64), store_vectors=True)
    with pytest.raises(InputError, match="add vectors"):
        index.add(hi.open_codes(codes))


def test_damaged_lists_cannot_crash_a_search(stored, tmp_path):
    rng = np.random.default_rng(0)
    for name in (
        *(
            "entry_places",
            "list_blocks",
            "place_lists",
            "row_places",
            "links",
            "quantised",
            "planes",
            "vectors",
        ),
        *("list_sizes", "centroid_blocks", "calibration_confidences"),
    ):
        path = shutil.copytree(stored[0].path, tmp_path / name)
        chunk = next(path.glob(f"segment-*/{name}/0*"))
        chunk.write_bytes(rng.bytes(chunk.stat().st_size))
        with pytest.raises(DamagedIndexError), hi.open(path) as index:
            for options in ({}, {"recall": 1}, {"rerank": 30}, {"where": {"kind": (0, 3)}}):
                assert index.search(FEW, **options).ids.max() < len(ROWS)
            index.verify()


def hits_in(result, k):
    return np.loadtxt(result.stdout.splitlines(), skiprows=1).reshape(-1, k, 4)


def test_the_command_line_gives_the_librarys_answers(tmp_path):
    rows, queries, path = tmp_path / "rows.npy", tmp_path / "queries.npy", tmp_path / "i"
    np.save(rows, ROWS[:4500])
    np.save(queries, FEW)
    assert "Measured recall" in run(["build", rows, path, "--metric", "ip", "--float16"]).stderr
    assert "float16" in run(["info", path]).stdout
    for name, value in (("recall", 0.9), ("rerank", 40), ("scoring", "hamming")):
        hits = hits_in(run(["search", path, queries, f"--{name}", value]), 10)
        expected = hi.open(path).search(FEW, **{name: value})
        assert np.array_equal(hits[..., 2], expected.ids)
        assert np.array_equal(hits[..., 3].astype(np.float32), expected.distances)


@pytest.mark.skipif(not SIFT.exists(), reason="needs the siftsmall files")
def test_the_published_neighbours_of_siftsmall_are_found(tmp_path):
    run(["build", SIFT / "siftsmall_base.fvecs", tmp_path / "i", "--store-vectors"])
    published = np.fromfile(SIFT / "siftsmall_groundtruth.ivecs", np.int32).reshape(100, 101)
    for target in (0.99, 1):
        result = run(["search", tmp_path / "i", SIFT / "siftsmall_query.fvecs", "--recall", target])
        ids = hits_in(result, 10)[..., 2]
        assert (ids[:, :, None] == published[:, None, 1:11]).any(axis=2).mean() >= target - 0.01
