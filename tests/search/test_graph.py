"""Neighbour graphs, against brute force."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest
import scipy.sparse
from commands import printed_column, refusal, run
from oracle import clustered_codes, listed_neighbors, ranking, recall_of, true_distances

import hashindex as hi
from hashindex.store import manifest

pytestmark = pytest.mark.usefixtures("skip_syncing")


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("k, is_shared", [(1, False), (5, True), (400, False)])
def test_a_graph_of_codes_is_exact(monkeypatch, k, is_shared):
    monkeypatch.setattr(manifest, "MAX_SEGMENT_ROWS", 120)
    codes = clustered_codes(np.random.default_rng(0), 300, 32, 20, 1)  # with many copies
    ids = [f"n{row}" for row in range(300)]
    index = hi.build_from_codes(codes, "i", ids=ids, attributes={"row": range(300)})
    index.delete(ids[::5])
    live = [row for row in range(20, 300) if row % 5]
    names = [ids[row] for row in live]
    with ThreadPoolExecutor(2) if is_shared else nullcontext() as executor:
        found = index.neighbor_graph(k, where="row >= 20", executor=executor)
    expected = [
        [hit for hit in ranking(codes[row], codes[live], names) if hit[1] != ids[row]][:k]
        for row in live
    ]
    assert found.ids.shape == (len(live), k) and listed_neighbors(found) == expected
    assert printed_column(0, f"graph i -k {k} -o g.npz --where row=20.. --print-ids") == names
    matrix = scipy.sparse.load_npz("g.npz")
    assert matrix.shape == (len(live), len(live))
    written = [list(zip(row.data, np.take(names, row.indices), strict=True)) for row in matrix]
    assert written == expected


@pytest.mark.parametrize("metric", ["l2", "cosine", "ip"])
def test_a_graph_of_vectors_has_its_recall(metric):
    rng = np.random.default_rng(0)
    rows = (rng.normal(size=(12_000, 8)) @ rng.normal(size=(8, 24))).astype(np.float32)
    distances, ids = hi.build(rows, "i", metric=metric, store_vectors=True).neighbor_graph()
    sample = np.arange(0, len(rows), 20)
    true = true_distances(rows[sample], rows, metric)
    true[np.arange(len(sample)), sample] = np.inf
    assert ids.shape == (12_000, 15) and (ids != np.arange(12_000)[:, None]).all()
    assert recall_of(ids[sample], true) >= 0.94
    assert np.allclose(distances[sample], np.take_along_axis(true, ids[sample], 1), atol=1e-4)


def test_graphs_of_one_row_and_none():
    index = hi.build(np.eye(3), "i", hasher=hi.LSH(8), store_vectors=True)
    assert index.neighbor_graph(2, allow=[1]).ids.tolist() == [[-1, -1]]
    assert index.neighbor_graph(2, allow=[]).ids.shape == (0, 2)
    for id, size in ((None, 3), ([0, 1], 1), (2, 0)):
        index.delete([] if id is None else id)
        run("graph i -o g.npz --overwrite")
        assert scipy.sparse.load_npz("g.npz").shape == (size, size)


def test_what_makes_no_graph_is_refused():
    hi.build(np.eye(3), "ip", metric="ip", hasher=hi.LSH(8))
    assert "--store-vectors" in refusal("graph ip -o g.npz")
    hi.build_from_codes(["00", "01"], "i")
    assert "only by Hamming" in refusal("graph i -o g.npz --recall 0.9")
    assert ".npz" in refusal("graph i -o g.csv", 2)
    run("graph i -o g.npz")
    assert "--overwrite" in refusal("graph i -o g.npz")
