"""Rows are read as the model's training rows were, and from a source that holds still."""

import json
import os
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr

import hashindex as hi
from hashindex.errors import InputError, SourceChangedError

RNG = np.random.default_rng(0)
ROWS = RNG.standard_normal((300, 8)).astype(np.float32)
PLACES = RNG.uniform(0, 20, (900, 2)) + np.array([500_000, 5_400_000])


def true_neighbors(rows, queries):
    distances = np.linalg.norm(queries[:, None] - rows, axis=2)
    return np.sort(distances)[:, :10], distances.argsort()[:, :10]


@pytest.mark.parametrize("stored", [True, False])
def test_float64_rows_far_from_the_origin_keep_their_neighbours(tmp_path, stored):
    rows, queries = PLACES[:880], PLACES[880:]
    np.save(tmp_path / "a.npy", rows[:200])
    np.save(tmp_path / "b.npy", rows[200:])
    hi.build(tmp_path / "a.npy", tmp_path / "i", hasher=hi.LSH(64), store_vectors=stored)
    index = hi.open(tmp_path / "i")
    index.add(tmp_path / "b.npy")  # with stored vectors, the codes are learned again
    options = {"recall": 1} if stored else {"rerank": 880}
    for asked in (queries, queries.astype(np.float32), queries[:1]):
        distances, ids = true_neighbors(rows, asked)
        found = index.search(asked, **options)
        assert np.array_equal(found.ids, ids)
        np.testing.assert_allclose(found.distances, distances, atol=1e-5)
    codes = np.vstack([codes for _, codes in index.iter_codes()])
    assert np.array_equal(index.hasher.transform(rows), codes)


def test_centred_rows_from_text_keep_their_location(tmp_path):
    first, more = tmp_path / "a.csv", tmp_path / "b.csv"
    for path, rows in ((first, PLACES[:800]), (more, PLACES[800:])):
        pd.DataFrame(rows, columns=["x", "y"]).to_csv(path, index=False)
    index = hi.build(first, tmp_path / "i", hasher=hi.LSH(64))
    index.add(more)
    assert index.search(PLACES[890], 1, rerank=900).ids.item() == 890
    source = index.hasher.open_rows(more)
    for each in (source, source.section(0, 9)):
        assert np.array_equal(pickle.loads(pickle.dumps(each)).read(0, 9), source.read(0, 9))


def test_rows_near_the_origin_get_no_centre():
    assert hi.LSH(8).fit(ROWS.astype(np.float64)).intake_.centre is None


def test_an_evaluation_does_not_depend_on_the_origin():
    near, far = (
        hi.evaluate(rows, methods=["lsh"], bits=32).scores[0]
        for rows in (PLACES - PLACES[0], PLACES)
    )
    assert far.map == pytest.approx(near.map, abs=0.01)


@pytest.mark.parametrize("metric", ["l2", "cosine", "ip"])
def test_rows_that_float32_confuses_are_refused(tmp_path, metric):
    rows = np.vstack([PLACES, -PLACES]) if metric == "l2" else PLACES
    with pytest.raises(InputError, match="float32 cannot tell them apart"):
        hi.build(rows, tmp_path / "i", hasher=hi.LSH(32), metric=metric)
    index = hi.build(PLACES - PLACES.mean(0), tmp_path / "i", hasher=hi.LSH(32), metric=metric)
    with pytest.raises(InputError, match="float32 cannot tell them apart"):
        index.add(PLACES)


def test_reordered_columns_are_refused(tmp_path):
    frame = pd.DataFrame(ROWS, columns=list("abcdefgh"))
    hasher = hi.LSH(32).fit(frame)
    index = hi.build(frame, tmp_path / "i", hasher=hasher)
    for call in (hasher.transform, index.search, index.add, hi.open(tmp_path / "i").search):
        with pytest.raises(InputError, match=r"dimension 0 .* 'b', where .* 'a'"):
            call(frame[list("bacdefgh")])
    assert np.array_equal(hasher.transform(frame), hasher.transform(ROWS))


def changing(kind, folder):
    """A source, and a function that writes other rows over it."""
    if kind in ("zarr", "dask"):
        array = zarr.create_array(folder / "a.zarr", data=ROWS)
        source = folder / "a.zarr" if kind == "zarr" else da.from_zarr(array)
        return source, lambda: array.set_basic_selection(..., -ROWS)
    if kind == "memory":
        rows = ROWS.copy()
        return rows, lambda: np.negative(ROWS, out=rows)
    np.save(path := folder / "a.npy", ROWS)
    os.utime(path, (0, 0))
    source = np.load(path, "r") if kind == "memmap" else path
    return source, lambda: np.save(path, -ROWS[: 100 if kind == "shorter" else None])


@pytest.mark.parametrize("kind", ["npy", "shorter", "memmap", "zarr", "dask", "memory"])
@pytest.mark.parametrize("work", ["build", "add", "workers"])
def test_a_source_that_changes_meanwhile_is_refused(tmp_path, kind, work):
    source, rewrite = changing(kind, tmp_path)
    index = hi.build(ROWS[:50], tmp_path / "i", hasher=hi.LSH(32))

    def progress(stage, done, total):
        if stage == "encoding":
            rewrite()

    with ThreadPoolExecutor(1) as pool, pytest.raises(SourceChangedError, match="has changed"):
        if work == "build":
            hi.build(source, tmp_path / "i", hasher=index.hasher, overwrite=True, progress=progress)
        else:
            index.add(source, progress=progress, executor=pool if work == "workers" else None)
    assert len(hi.open(tmp_path / "i")) == 50


def test_a_large_imagededup_file_is_read_a_part_at_a_time(tmp_path):
    hashes = {f'a, "{i}\\.jpg': f"{i * 0x9E3779B97F4A7C15 % 2**64:016x}" for i in range(250_000)}
    (path := tmp_path / "a.json").write_text(json.dumps(hashes))
    hi.open_codes({"a": "00ff"})
    tracemalloc.start()
    source = hi.open_codes(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40 * 2**20  # loaded whole, it takes over 60 MiB
    assert source.ids.tolist() == list(hashes)
    assert source.read(0, len(hashes)).tobytes().hex() == "".join(hashes.values())


@pytest.mark.parametrize("rows", [ROWS, PLACES[:300]], ids=["float32", "far from the origin"])
def test_an_index_of_vectors_starts_empty_and_learns_as_it_grows(tmp_path, rows):
    hi.build(rows[:0], tmp_path / "i", store_vectors=True)
    index = hi.open(tmp_path / "i")
    assert len(index) == 0 and not list(next(index.iter_search(rows[0])).ids)
    with pytest.raises(InputError, match="add vectors"):
        index.add(hi.open_codes(np.zeros((1, index.n_bits // 8), np.uint8), n_bits=index.n_bits))
    for part in np.split(rows, [1, 20]):
        index.add(part)
    assert np.array_equal(index.search(rows[:9], recall=1).ids, true_neighbors(rows, rows[:9])[1])
    assert len(np.unique(index.hasher.transform(rows), axis=0)) > 250


def test_an_empty_index_learns_from_its_first_rows_what_a_build_would(tmp_path):
    np.save(tmp_path / "a.npy", PLACES)
    built = hi.build(tmp_path / "a.npy", tmp_path / "i", hasher=hi.ITQ(2))
    index = hi.build(np.empty((0, 2)), tmp_path / "j", hasher=hi.ITQ(2))
    index.add(tmp_path / "a.npy")
    assert np.array_equal(next(index.iter_codes())[1], next(built.iter_codes())[1])
    assert index.search(PLACES[5], 1, rerank=900).ids.item() == 5
