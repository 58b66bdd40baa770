"""Several labels for a row: a hit shares any of them with the query."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import zarr
from commands import run
from scipy.sparse import csr_array

import hashindex as hi

_rng = np.random.default_rng(0)
FLAGS = _rng.random((330, 6)) < 0.25  # some rows and queries have no label
VECTORS = (FLAGS @ _rng.normal(size=(6, 8)) + 0.5 * _rng.normal(size=(330, 8))).astype(np.float32)
BASE, QUERIES = VECTORS[:300], VECTORS[300:]
NUMBERS = [np.flatnonzero(row).tolist() for row in FLAGS]
NAMES = [[f"tag {number}" for number in row] for row in NUMBERS]


@pytest.fixture(scope="module")
def hasher():
    return hi.LSH(12).fit(BASE)


def score(hasher, labels, query_labels, **options):
    given = {"labels": labels, "query_labels": query_labels, "k": 20, "radius": 3}
    return hi.evaluate(BASE, QUERIES, methods=hasher, **given, **options).scores[0]


@pytest.mark.parametrize("scoring", ["hamming", "asymmetric"])
def test_scores_equal_those_of_shuffled_full_rankings(hasher, scoring, tmp_path, monkeypatch):
    # Several batches of rows, and several blocks of rows and of queries within each.
    monkeypatch.setattr("hashindex.evaluation.trial.rows_within", lambda *sizes: 130)
    monkeypatch.setattr("hashindex.evaluation.rankings.block_rows", lambda width: 50)
    monkeypatch.setattr("hashindex.evaluation.rankings._QUERY_BLOCK", 7)
    found = score(hasher, FLAGS[:300], FLAGS[300:], scoring=scoring)
    relevant = np.array([[bool({*a} & {*b}) for b in NUMBERS[:300]] for a in NUMBERS[300:]])
    asked = relevant.any(axis=1)
    assert 0 < asked.sum() < 30
    index = hi.build(BASE, tmp_path / "x.hx", hasher=hasher, store_vectors=True)
    distances, ids = index.search(QUERIES[asked], 300, scoring=scoring)
    ties = np.random.default_rng(0).random((100, *ids.shape))
    orders = np.lexsort((ties, np.broadcast_to(distances, ties.shape)))
    hits = np.take_along_axis(np.take_along_axis(relevant[asked], ids, 1)[None], orders, 2)
    precisions = hits.cumsum(axis=2) / np.arange(1, 301)
    expected = np.mean((precisions * hits).sum(axis=2) / hits.sum(axis=2))
    assert found.map == pytest.approx(expected, abs=0.002)
    assert found.precision[20] == pytest.approx(hits[..., :20].mean(), abs=0.004)
    bits = np.bitwise_count(hasher.transform(QUERIES)[:, None] ^ hasher.transform(BASE)).sum(2)
    within = (relevant & (bits <= 3)).sum(axis=1)[asked] / relevant.sum(axis=1)[asked]
    assert found.radius_recall == pytest.approx(within.mean())


@pytest.mark.parametrize(
    "labels",
    [
        NUMBERS,
        NAMES,
        [{*row} for row in NAMES],
        [row * 2 for row in NAMES],
        FLAGS.astype(int).tolist(),
        FLAGS.astype(np.float32),
        csr_array(FLAGS),
        pd.DataFrame(FLAGS),
        pd.Series(list(map(np.array, NAMES))),
        pl.Series(NAMES),
        pa.array(NUMBERS),
        [json.dumps(row) for row in NAMES],
    ],
)
def test_every_form_in_memory_gives_the_same_scores(hasher, labels):
    assert score(hasher, labels[:300], labels[300:]) == score(hasher, FLAGS[:300], FLAGS[300:])


def test_one_label_is_a_set_of_one(hasher):
    classes = FLAGS.argmax(axis=1)
    expected = score(hasher, classes[:300], classes[300:])
    assert score(hasher, np.eye(6)[classes[:300]], classes[300:]) == expected
    assert score(hasher, classes[:300], classes[300:, None].tolist()) == expected


def test_every_form_of_file_follows_the_rows_that_are_held_out(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", VECTORS), np.save("y.npy", FLAGS)
    zarr.create_array("y.zarr", data=FLAGS.astype(np.uint8))
    np.savetxt("y.txt", FLAGS, "%d")
    Path("y.json").write_text(json.dumps(NAMES))
    table = pd.DataFrame({"row": range(330), "labels": NAMES})
    table.to_parquet("y.parquet"), table.to_json("y.jsonl", orient="records", lines=True)
    table["labels"] = list(map(json.dumps, NAMES))
    table["names"] = [" | ".join(row) for row in NAMES]
    table["numbers"] = [",".join(map(str, row)) for row in NUMBERS]
    table.to_csv("y.csv", index=False)
    held = np.sort(np.random.default_rng(0).choice(330, 33, replace=False))
    given = {"labels": np.delete(FLAGS, held, 0), "query_labels": FLAGS[held], "methods": "lsh"}
    (expected,) = hi.evaluate(np.delete(VECTORS, held, 0), VECTORS[held], **given).scores
    files = [f"y.{ending}" for ending in ("npy", "zarr", "txt", "json", "parquet", "jsonl", "csv")]
    for labels in (*files, "y.csv:names --label-separator |", "y.csv:numbers --label-separator ,"):
        printed = run(f"evaluate x.npy --method lsh --json --labels {labels}").stdout
        assert json.loads(printed)["scores"][0]["map"] == expected.map, labels


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (2 * FLAGS[:300] - 1, {}, "only 0 and 1"),
        (FLAGS[:300, :5], {}, "5 columns and query_labels 6"),
        (FLAGS, {}, "330 values for 300 rows"),
        (FLAGS[:300] & False, {}, "no row has the label"),
        ([None, *NUMBERS[1:300]], {}, "row 0 of labels is None among lists"),
        ([["a"], *NUMBERS[1:300]], {}, "only numbers or only strings"),
        (["['a']"] * 300, {}, "not a JSON list"),
        (["a"] * 300, {"label_separator": ""}, "label_separator must be"),
    ],
)
def test_bad_labels_are_refused(hasher, labels, options, message):
    with pytest.raises(hi.InputError, match=message):
        score(hasher, labels, FLAGS[300:], **options)
