import json

import numpy as np
import pytest
from click.testing import CliRunner
from hashindex.cli.evaluate import evaluate
from oracle import recall_of, true_distances

import hashindex as hi

ROWS, QUERIES = np.split(np.random.default_rng(0).normal(size=(8_100, 48)).astype("f4"), [8_000])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("measured")
    np.save(folder / "rows.npy", ROWS)
    np.save(folder / "queries.npy", QUERIES)
    options = {"hasher": hi.LSH(64), "attributes": {"side": np.arange(len(ROWS)) % 4}}
    hi.build(ROWS, folder / "stored.hx", store_vectors=True, **options).close()
    hi.build(folder / "rows.npy", folder / "bare.hx", **options).close()
    return folder


def small_index(rows, tmp_path, **options):
    return hi.build(rows, tmp_path / "i.hx", hasher=hi.LSH(64), **{"store_vectors": True} | options)


@pytest.mark.parametrize("name", ["stored.hx", "bare.hx"])
@pytest.mark.parametrize("sides", [[0, 1, 2, 3], [0, 1, 2]])
def test_recalls_are_those_that_brute_force_finds(folder, name, sides):
    index, where = hi.open(folder / name), {"side": sides}
    result = hi.evaluate_index(index, QUERIES, 5, recall=[0.5, 1], where=where)
    distances = true_distances(QUERIES, ROWS, "l2")
    distances[:, ~np.isin(np.arange(len(ROWS)) % 4, sides)] = np.inf
    assert [score.target for score in result.scores] == [None] * (name == "bare.hx") + [0.5, 1]
    for score in result.scores:
        found = index.search(QUERIES, 5, recall=score.target, where=where)
        assert score.recall == pytest.approx(recall_of(found.ids, distances))
        assert (score.error > 0) == (score.recall < 1)
    assert result.scores[0].recall < result.scores[-1].recall == 1
    assert (result.k, result.n_rows, result.n_queries) == (5, 2_000 * len(sides), 100)


@pytest.mark.parametrize(
    ("rows", "options", "k"),
    [
        (ROWS[:4], {"ids": list("abcd")}, 4),
        (ROWS[:300], {"store_vectors": "float16"}, 10),
        (ROWS[:3].repeat(200, axis=0), {}, 10),
        (ROWS[:300].astype("f8") + 5e8, {}, 10),
    ],
)
def test_a_small_index_finds_everything(tmp_path, rows, options, k):
    result = hi.evaluate_index(small_index(rows, tmp_path, **options), rows[:50] + 0.5, n_queries=3)
    assert [score.recall for score in result.scores] == [1, 1, 1]
    assert (result.k, result.n_queries) == (k, 3)


def test_refusals_name_their_cause(tmp_path):
    index, with_zero = small_index(ROWS[:50], tmp_path, metric="cosine"), QUERIES.copy()
    with_zero[90:] = 0
    for arguments, options, cause in [
        ((index, QUERIES), {"recall": [95]}, "a share"),
        ((index, QUERIES), {"recall": []}, "one or more targets"),
        ((index, QUERIES[:, :5]), {}, "5 dimensions"),
        ((index, QUERIES), {"allow": []}, "one row"),
        ((index, with_zero), {"n_queries": 50}, r"row 9\d is all zeros"),
        (("i.hx", QUERIES), {}, "hashindex.open"),
        ((hi.build_from_codes(["00ff"], tmp_path / "c.hx"), ["00ff"]), {}, "exactly"),
    ]:
        with pytest.raises(hi.InputError, match=cause):
            hi.evaluate_index(*arguments, **options)


def test_the_command_prints_what_the_library_finds(folder, monkeypatch):
    monkeypatch.chdir(folder)
    command = "--index bare.hx queries.npy -k 3 --recall 0.8 --where side=1"
    expected = hi.evaluate_index(hi.open("bare.hx"), QUERIES, 3, recall=0.8, where={"side": 1})
    lines = CliRunner().invoke(evaluate, command, catch_exceptions=False).stdout.splitlines()
    assert [line.split()[:3] for line in lines] == [
        line.split()[:3] for line in str(expected).splitlines()
    ]
    assert [line.split()[0] for line in lines] == ["target", "none", "0.8"]
    printed = json.loads(CliRunner().invoke(evaluate, f"{command} --json").stdout)
    assert (printed["n_rows"], printed["scores"][0]["recall"]) == (2_000, expected.scores[0].recall)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("--index bare.hx queries.npy --bits 32", "--bits does not go with --index"),
        ("--index bare.hx rows.npy queries.npy", "a second file"),
        ("--index bare.hx queries.npy -k 1,10", "one number"),
        ("--index bare.hx -", "as a file"),
        ("rows.npy --recall 0.9", "--recall needs --index"),
    ],
)
def test_options_of_the_other_form_are_refused(folder, monkeypatch, command, cause):
    monkeypatch.chdir(folder)
    result = CliRunner().invoke(evaluate, command)
    assert result.exit_code == 2
    assert cause in result.stderr
