"""Evaluation, against rankings that are written out in full."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest
import zarr
from commands import run

import hashindex as hi
from hashindex.errors import InputError, LimitError
from hashindex.evaluation import metrics
from hashindex.evaluation.holdout import Remainder
from hashindex.evaluation.truth import exact_neighbors
from hashindex.learning.job import Job

SIFT = Path(__file__).parents[3] / "shared" / "data" / "siftsmall"

_rng = np.random.default_rng(0)
LABELS = _rng.integers(5, size=1540)
VECTORS = (_rng.normal(size=(5, 12))[LABELS] + _rng.normal(size=(1540, 12))).astype(np.float32)
BASE, QUERIES = VECTORS[:1500], VECTORS[1500:]
CLASSES = {"labels": LABELS[:1500], "query_labels": LABELS[1500:]}
NEIGHBORS = np.linalg.norm(QUERIES[:, None] - BASE, axis=2).argsort()[:, :20]


def average_precision(hits):
    return np.mean((np.cumsum(hits) / np.arange(1, len(hits) + 1))[hits])


def true_distances(queries, rows, metric):
    queries, rows = queries.astype(np.float64), rows.astype(np.float64)
    if metric == "cosine":
        queries, rows = (each / np.linalg.norm(each, axis=1)[:, None] for each in (queries, rows))
    if metric == "ip":
        return -(queries[:, None] * rows).sum(axis=2)
    return ((queries[:, None] - rows) ** 2).sum(axis=2)


def figures(evaluation):
    return [record | {"fit_s": 0} for record in evaluation.table()]


@pytest.mark.parametrize("seed", range(8))
def test_metrics_are_means_over_every_order_of_ties(seed):
    rng = np.random.default_rng(seed)
    distances, relevant = rng.integers(4, size=6), np.append(rng.random(5) < 0.5, True)
    orders = [list(order) for order in itertools.permutations(range(6))]
    rankings = [relevant[order] for order in orders if (np.diff(distances[order]) >= 0).all()]
    counts = [np.bincount(found, minlength=5)[None] for found in (distances, distances[relevant])]
    expected = np.mean([average_precision(hits) for hits in rankings])
    assert metrics.average_precision(*counts) == pytest.approx(expected)
    for depth in (1, 3, 6, 99):
        expected = np.mean([hits[:depth].sum() for hits in rankings])
        assert metrics.hits_within(*counts, depth) == pytest.approx(expected)


@pytest.mark.parametrize("n_bits", [9, 70])
@pytest.mark.parametrize("by_labels", [True, False])
def test_scores_equal_those_of_shuffled_full_rankings(n_bits, by_labels):
    hasher, radius = hi.ITQ(n_bits).fit(BASE), n_bits // 5
    options = {"k": 50, "radius": radius, "max_memory": "1M", **(CLASSES if by_labels else {})}
    (score,) = hi.evaluate(BASE, QUERIES, methods=hasher, **options).scores
    codes = hasher.transform(QUERIES)[:, None] ^ hasher.transform(BASE)
    distances = np.unpackbits(codes, axis=2).sum(axis=2)
    near = np.array([np.isin(np.arange(1500), ids[:10]) for ids in NEIGHBORS])
    relevant = LABELS[1500:, None] == LABELS[:1500] if by_labels else near
    orders = (distances + np.random.default_rng(0).random((30, 40, 1500))).argsort()
    hits = np.take_along_axis(relevant[None], orders, 2).reshape(-1, 1500)
    recall = np.take_along_axis(near[None], orders[..., :50], 2).mean() * 5
    assert score.neighbor_recall[50] == pytest.approx(recall, abs=0.01)
    assert score.map == pytest.approx(np.mean([*map(average_precision, hits)]), abs=0.005)
    assert score.precision[50] == pytest.approx(hits[:, :50].mean(), abs=0.005)
    found = (distances <= radius).sum(axis=1)
    good = (relevant & (distances <= radius)).sum(axis=1)
    assert score.radius_precision == pytest.approx(np.mean(good / np.maximum(found, 1)))
    assert score.radius_recall == pytest.approx(np.mean(good / relevant.sum(axis=1)))
    depth = score.curve_depths[20]
    assert score.curve_precision[20] == pytest.approx(hits[:, :depth].mean(), abs=0.01)
    assert score.curve_recall[-1] == pytest.approx(1)


@pytest.mark.parametrize(
    ("method", "metric", "scoring"),
    [
        (hi.BAE, "l2", None),
        (hi.BAE, "cosine", None),
        (hi.ITQ, "ip", None),
        (hi.SH, "l2", "Asymmetric"),
    ],
)
def test_asymmetric_scores_are_those_of_an_indexs_full_ranking(tmp_path, method, metric, scoring):
    hasher = method(20, metric=metric).fit(BASE)
    options = {"methods": hasher, "k": 20, "radius": 4, "max_memory": "1M", **CLASSES}
    (score,) = hi.evaluate(BASE, QUERIES, scoring=scoring, **options).scores
    index = hi.build(BASE, tmp_path / "index", hasher=hasher, store_vectors=True)
    estimates, ranked = index.search(QUERIES, 1500, scoring="asymmetric")
    ties = np.random.default_rng(0).random((30, 40, 1500))
    shuffled = np.lexsort((ties, np.broadcast_to(estimates, ties.shape)))
    ranked = np.take_along_axis(ranked[None], shuffled, 2)
    true = true_distances(QUERIES, BASE, metric).argsort()[:, :10]
    recall = (true[:, :, None] == ranked[:, :, None, :20]).any(axis=3).mean()
    hits = (LABELS[ranked] == LABELS[1500:, None]).reshape(-1, 1500)
    assert score.scoring == "asymmetric"
    assert score.neighbor_recall[20] == pytest.approx(recall, abs=0.003)
    assert score.map == pytest.approx(np.mean([*map(average_precision, hits)]), abs=0.001)
    (by_bits,) = hi.evaluate(BASE, QUERIES, scoring="hamming", **options).scores
    assert by_bits.neighbor_recall[20] < recall - 0.05
    assert by_bits.radius_recall == score.radius_recall > 0


def test_the_order_of_rows_changes_nothing():
    hasher, order = hi.LSH(4).fit(BASE), LABELS[:1500].argsort()
    shuffled = hi.evaluate(BASE, QUERIES, methods=hasher, **CLASSES)
    by_class = CLASSES | {"labels": LABELS[order]}
    assert hi.evaluate(BASE[order], QUERIES, methods=hasher, **by_class) == shuffled


@pytest.mark.parametrize("metric", ["l2", "ip"])
@pytest.mark.parametrize("kind", ["ties", "far clusters", "cosine", "sorted"])
def test_exact_search_keeps_every_row_as_near_as_the_kth(kind, metric):
    vectors = {
        "ties": np.rint(VECTORS[:, :3]),
        "far clusters": VECTORS + np.float32(3e4) * (LABELS[:, None] % 2).astype(np.float32),
        "cosine": VECTORS,
        "sorted": VECTORS * np.linspace(50, 1, 1540, dtype=np.float32)[:, None],
    }[kind]
    base, queries, job = vectors[:1400], vectors[1400:], Job(np.random.default_rng(0), 2)
    metric = "cosine" if (kind, metric) == ("cosine", "l2") else metric
    pairs = exact_neighbors(hi.open_vectors(base), queries, 5, metric, 9_000, job)
    distances = true_distances(queries, base, metric)
    expected = np.argwhere(distances <= np.sort(distances)[:, 4:5]).tolist()
    assert sorted(np.transpose(pairs).tolist()) == expected


def test_any_copy_of_a_neighbour_counts():
    copies = np.repeat(BASE[:3], 300, axis=0)
    (score,) = hi.evaluate(copies, BASE[:3], methods="lsh", k=10).scores
    assert score.neighbor_recall[10] == pytest.approx(1)


def test_held_out_rows_are_neither_trained_on_nor_ranked():
    held = Job(np.random.default_rng(4)).choose(1540, 30)
    rest, options = np.delete(np.arange(1540), held), {"methods": "itq", "random_state": 4}
    classes = {"labels": LABELS[rest], "query_labels": LABELS[held]}
    expected = hi.evaluate(VECTORS[rest], VECTORS[held], **classes, **options)
    assert figures(hi.evaluate(VECTORS, labels=LABELS, n_queries=30, **options)) == figures(
        expected
    )
    remainder = Remainder(hi.open_vectors(np.arange(7)[:, None]), np.array([0, 1, 4, 6]), False)
    assert remainder.read(0, 9).ravel().tolist() == [2, 3, 5]


def test_listed_neighbours_and_text_labels_give_the_same_scores():
    def run(**options):
        return figures(hi.evaluate(BASE, QUERIES, methods="itq", **options))

    assert run(neighbors=NEIGHBORS) == run()
    assert run(**{name: [f"c{x}" for x in ids] for name, ids in CLASSES.items()}) == run(**CLASSES)


def test_methods_are_named_and_crossed_with_lengths():
    given = hi.RR(train_size=99)
    methods = ["DPH:paper", given, hi.LSH(5), hi.ITQ(3).fit(BASE)]
    scores = hi.evaluate(BASE[:200], methods=methods, bits=[8, 16]).scores
    assert [f"{score.method} {score.n_bits}" for score in scores] == [
        *("dph:paper 8", "dph:paper 16", "rr(train_size=99) 8", "rr(train_size=99) 16"),
        *("lsh 5", "itq 3"),
    ]
    assert not given.is_fitted


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": "pq"}, "method must be one of"),
        ({"methods": "itq:paper"}, "no parameter objective"),
        ({"methods": []}, "nothing to evaluate"),
        ({"methods": ["itq", "pcah"], "bits": 64}, "at most one bit"),
        ({"methods": hi.ITQ(metric="cosine"), "metric": "l2"}, "different metrics"),
        ({"queries": QUERIES[:, :5]}, "5 dimensions"),
        ({"queries": QUERIES[:0]}, "no rows"),
        ({"queries": None, "neighbors": NEIGHBORS}, "does not apply without queries"),
        ({"queries": QUERIES * 0, "metric": "cosine"}, "query 0 is all zeros"),
        ({"n_queries": 5}, "does not apply with queries"),
        ({"labels": LABELS[:1500]}, "both need classes"),
        (CLASSES | {"labels": LABELS}, "1,540 values for 1,500 rows"),
        (CLASSES | {"query_labels": LABELS[1500:] + 9}, "no row has the label"),
        ({"neighbors": NEIGHBORS[1:]}, "a row for each of the 40"),
        ({"neighbors": NEIGHBORS[:, :3]}, "lower n_neighbors"),
        ({"neighbors": NEIGHBORS + 1000}, "from 0 to 1,499"),
        ({"scoring": "true"}, "scoring must be one of"),
        ({"k": 0}, "at least 1"),
    ],
)
def test_bad_input_is_refused_before_any_training(options, message):
    stages = []
    with pytest.raises(InputError, match=message):
        hi.evaluate(BASE, **{"queries": QUERIES} | options, progress=lambda *a: stages.append(a))
    assert not stages


def test_a_zero_vector_keeps_its_number_and_too_many_queries_are_refused():
    with pytest.raises(InputError, match="row 1,400 is all zeros"):
        hi.evaluate(BASE * (np.arange(1500) != 1400)[:, None], metric="cosine")
    with pytest.raises(LimitError, match="fewer queries"):
        hi.evaluate(BASE, BASE, bits=8192)


def test_the_command_prints_a_table_or_json_and_plots(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    zarr.create_array("x.zarr", data=VECTORS, chunks=(100, 5))
    Path("y.csv").write_text("n,kind\n" + "".join(f"1,c{label}\n" for label in LABELS))
    line = "evaluate x.zarr --labels y.csv:kind --method 'itq, LSH' --bits 8 --bits 16 -k 5"
    expected = hi.evaluate(VECTORS, labels=LABELS, methods=["itq", "lsh"], bits=[8, 16], k=5)
    header, *rows = map(str.split, run(f"{line} --plot curves.svg").stdout.splitlines())
    assert header[:3] == ["method", "bits", "scoring"]
    assert header[3:] == ["R10@5", "MAP", "P@5", "P(r<=2)", "R(r<=2)", "fit_s", "objective"]
    assert [row[4] for row in rows] == [f"{score.map:.3f}" for score in expected.scores]
    assert "16 bits" in Path("curves.svg").read_text()
    printed = json.loads(run(f"{line} --json").stdout)
    assert printed["scores"][3]["curve_recall"] == expected.scores[3].curve_recall
    assert "must end in" in run(f"{line} --plot y.csv", status=1).stderr
    assert "--bits" in run("evaluate x.zarr --bits 8,many", status=2).stderr


@pytest.mark.skipif(not SIFT.is_dir(), reason="the real data sets are absent")
def test_exact_search_agrees_with_texmexs_neighbours():
    files = f"{SIFT}/siftsmall_base.fvecs {SIFT}/siftsmall_query.fvecs"
    line = f"evaluate {files} --method itq --bits 32 --json"
    listed = run(f"{line} --neighbors {SIFT}/siftsmall_groundtruth.ivecs")
    searched, listed = (json.loads(result.stdout)["scores"][0] for result in (run(line), listed))
    assert searched["neighbor_recall"] == pytest.approx(listed["neighbor_recall"], abs=0.002)
