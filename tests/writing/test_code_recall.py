"""What a build without stored vectors says of its recall, against a brute-force search."""

import logging
import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from commands import run

import hashindex as hi
from hashindex.store import manifest

pytestmark = pytest.mark.usefixtures("skip_syncing")


def vectors_of(n_rows, width=20):
    rng = np.random.default_rng(0)
    return (rng.normal(size=(n_rows, width)) / np.arange(1, width + 1) + 0.1).astype(np.float32)


@pytest.fixture
def build(tmp_path, caplog, monkeypatch):
    """Builds, and returns the index, the logged line and the queries that it searched for."""
    caplog.set_level(logging.INFO, "hashindex.build")
    search, asked = hi.Index.search, []

    def noting_search(self, queries, *args, **options):
        asked.append(queries)
        return search(self, queries, *args, **options)

    def build(vectors, **options):
        with monkeypatch.context() as patch:
            patch.setattr(hi.Index, "search", noting_search)
            index = hi.build(vectors, tmp_path / "index", overwrite=True, **options)
        return index, caplog.messages[-1], asked[-1]

    return build


def figure(line):
    return float(re.search(r"found ([\d.]+) ±", line)[1])


def row_numbers(vectors, queries):
    return [np.flatnonzero((vectors == query).all(axis=1))[0] for query in queries]


def found_by_brute_force(index, vectors, queries, metric="l2"):
    """The mean over queries that are rows, whose ids are their numbers."""
    rows, counts = vectors.astype(np.float64), []
    if metric == "cosine":
        rows /= np.linalg.norm(rows, axis=1)[:, None]
    for own, hits in zip(row_numbers(vectors, queries), index.search(queries, 11).ids, strict=True):
        distances = -rows @ rows[own] if metric == "ip" else ((rows - rows[own]) ** 2).sum(axis=1)
        tenth = np.sort(np.delete(distances, own))[9]
        hits = [hit for hit in map(int, hits) if hit != own][:10]
        counts.append((distances[hits] <= tenth).sum())
    return np.mean(counts)


@pytest.mark.parametrize("metric", ["l2", "cosine", "ip"])
def test_the_figure_is_that_of_the_index_as_built(build, metric, monkeypatch):
    monkeypatch.setattr(manifest, "MAX_SEGMENT_ROWS", 2_300)
    vectors, ids = vectors_of(5_000), [str(row) for row in range(5_000)]
    hasher = hi.ITQ(24, train_size=1_000)
    index, line, queries = build(vectors, hasher=hasher, metric=metric, ids=ids)
    assert "256 held-out rows" in line and "store_vectors=True" in line
    assert 0 < figure(line) < 9
    assert figure(line) == round(found_by_brute_force(index, vectors, queries, metric), 1)


def test_float64_rows_far_from_the_origin(build):
    vectors = vectors_of(2_000).astype(np.float64) + 5e6
    index, line, queries = build(vectors, hasher=hi.ITQ(24))
    assert figure(line) == round(found_by_brute_force(index, vectors, queries), 1) > 1


def test_copies_of_a_row_are_all_true_neighbours(build):
    vectors = np.tile(vectors_of(20), (300, 1))
    assert figure(build(vectors, hasher=hi.LSH(256))[1]) == 10


def test_held_out_rows_play_no_part_in_the_model(build):
    vectors, hasher = vectors_of(2_000), hi.ITQ(16, train_size=1_500)
    index, _, queries = build(vectors, hasher=hasher)
    changed = vectors.copy()
    changed[row_numbers(vectors, queries)] *= -3
    assert np.array_equal(hasher.fit(changed).transform(vectors), index.hasher.transform(vectors))


def test_rows_are_called_held_out_only_if_they_were(build, monkeypatch):
    from hashindex.learning import refinement

    def noting_nearest(queries, *args):
        validated.append(np.linalg.norm(queries, axis=1))
        return nearest(queries, *args)

    vectors, nearest, validated = vectors_of(800), refinement.nearest, []
    monkeypatch.setattr(refinement, "nearest", noting_nearest)
    index, line, queries = build(vectors)
    assert "100 held-out rows" in line
    lengths = np.linalg.norm(index.hasher.encoder_.space.standardise(queries), axis=1)
    assert np.allclose(np.sort(lengths), np.sort(validated[0]), rtol=1e-4)
    for hasher in (hi.ITQ(16), hi.ITQ(16, train_size=100).fit(vectors)):
        assert "256 of the indexed rows" in build(vectors, hasher=hasher)[1]


def test_no_row_is_read_for_it(build, tmp_path, monkeypatch):
    np.save(tmp_path / "x.npy", vectors_of(40_000))
    source, counts = hi.open_vectors(tmp_path / "x.npy"), []
    read = type(source).read

    def counting_read(self, start, stop):
        counts.append(stop - start)
        return read(self, start, stop)

    hasher = hi.LSH(16).fit(vectors_of(100))
    monkeypatch.setattr(type(source), "read", counting_read)
    build(source, hasher=hasher, threads=2)
    assert sum(counts) <= 40_000 + 2 * 256 and max(counts) > 256  # and the queries


def test_rows_that_workers_encode_count_too(build, tmp_path):
    np.save(tmp_path / "x.npy", vectors_of(40_000))
    hasher = hi.LSH(32, train_size=100)
    expected = build(tmp_path / "x.npy", hasher=hasher)[1]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert build(tmp_path / "x.npy", hasher=hasher, executor=pool)[1] == expected


def test_nothing_is_measured_unless_it_would_be_logged(tmp_path, monkeypatch):
    monkeypatch.setattr(hi.Index, "search", lambda *_: pytest.fail("the build searched"))
    assert len(hi.build(vectors_of(100), tmp_path / "index", hasher=hi.LSH(8))) == 100


def test_the_command_says_it_only_without_stored_vectors(tmp_path):
    np.save(tmp_path / "x.npy", vectors_of(300))
    command = ["build", tmp_path / "x.npy", tmp_path / "x.hx", "--method", "itq", "--overwrite"]
    line = run(command).stderr.splitlines()[-1]
    assert line.startswith("Searches rank by codes") and "--store-vectors" in line
    assert "rank by codes" not in run([*command, "--store-vectors"]).stderr
