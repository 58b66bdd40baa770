"""A hasher in a file of its own: `save`, `load_hasher`, and the commands that take one."""

import io
import json
import os
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import printed_rows, refusal, run

import hashindex as hi

pytestmark = pytest.mark.usefixtures("skip_syncing")

VECTORS = np.random.default_rng(0).normal(size=(100, 6)).astype(np.float32)
HEADER = "hashindex-hasher.json"


@pytest.fixture(autouse=True)
def in_a_new_folder(quick_path, monkeypatch):
    monkeypatch.chdir(quick_path)
    np.save("x.npy", VECTORS)


@pytest.fixture
def saved():
    hasher = hi.LSH(16).fit(VECTORS)
    hasher.save("a.hasher")
    return hasher


def members():
    with zipfile.ZipFile("a.hasher") as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def rewrite(contents):
    with zipfile.ZipFile("a.hasher", "w") as archive:
        for name, content in contents.items():
            archive.writestr(name, content)


def test_the_file_is_plain_arrays_and_json_and_the_same_each_time(saved):
    hi.load_hasher("a.hasher").save(Path("b.hasher"))
    assert Path("a.hasher").read_bytes() == Path("b.hasher").read_bytes()
    with np.load("a.hasher", allow_pickle=False) as archive:
        assert json.loads(archive[HEADER])["settings"]["method"] == "lsh"
        values = (VECTORS - archive["mean"]) * archive["scale"] @ archive["weights"]
        bits = values + archive["offsets"] > 0
    assert np.array_equal(np.packbits(bits, axis=1), saved.transform(VECTORS))


def test_the_centre_the_columns_and_the_parameters_of_the_fit_are_kept():
    table = pd.DataFrame(VECTORS.astype(float) + 1e9, columns=list("abcdef"))
    hasher = hi.ITQ(16).fit(table).set_params(n_bits=8)
    hasher.save("a.hasher")
    loaded = hi.load_hasher("a.hasher")
    assert loaded.n_bits == 16 and len(np.unique(loaded.transform(table), axis=0)) > 50
    assert np.array_equal(loaded.transform(table), hasher.transform(table))
    with pytest.raises(hi.InputError, match="same columns in the same order"):
        loaded.transform(table[list("bacdef")])


def test_no_changed_or_lost_byte_gives_another_model():
    hi.LSH(2).fit(VECTORS[:, :2]).save("a.hasher")
    whole, n_refused = Path("a.hasher").read_bytes(), 0
    for place in range(0, len(whole), 3):
        flipped = whole[:place] + bytes([whole[place] ^ 1 << place % 8]) + whole[place + 1 :]
        for content in (flipped, whole[:place]):
            Path("a.hasher").write_bytes(content)
            try:
                loaded = hi.load_hasher("a.hasher")
            except (hi.DamagedIndexError, hi.InputError) as error:
                assert "a.hasher" in str(error)
                n_refused += 1
            else:  # ZIP has fields that mean nothing here, such as times
                loaded.save("b.hasher", overwrite=True)
                assert Path("b.hasher").read_bytes() == whole
    assert n_refused > len(whole) // 2


def test_a_newer_version_a_pickle_and_arrays_that_disagree_are_refused(saved):
    whole = members()
    rewrite(whole | {HEADER: json.dumps({"format_version": 2})})
    with pytest.raises(hi.FormatVersionError, match="upgrade hashindex"):
        hi.load_hasher("a.hasher")
    for array, message in [(np.array([{}]), "allow_pickle"), (np.ones(3, "f4"), "wrong shape")]:
        np.save(stream := io.BytesIO(), array)
        rewrite(whole | {"offsets.npy": stream.getvalue()})
        with pytest.raises(hi.DamagedIndexError, match=rf"a\.hasher is damaged.*{message}"):
            hi.load_hasher("a.hasher")


def test_only_a_saved_hasher_is_replaced_and_only_when_asked(saved):
    other = hi.LSH(8).fit(VECTORS)
    np.savez("arrays.npz", VECTORS)
    Path("empty").touch(), Path("folder").mkdir()
    before = {path: path.is_file() and path.read_bytes() for path in Path().iterdir()}
    for name in ("x.npy", "arrays.npz", "empty", "folder"):
        with pytest.raises(hi.InputError, match="is not a saved hasher"):
            other.save(name, overwrite=True)
    with pytest.raises(hi.InputError, match="pass overwrite"):
        other.save("a.hasher")
    assert before == {path: path.is_file() and path.read_bytes() for path in Path().iterdir()}
    os.truncate("a.hasher", 100)
    other.save("a.hasher", overwrite=True)
    assert hi.load_hasher("a.hasher").n_bits_ == 8


def test_a_failed_write_leaves_the_old_file_and_nothing_else(saved, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(hi.StorageError, match="No space left"):
        hi.LSH(8).fit(VECTORS).save("a.hasher", overwrite=True)
    assert hi.load_hasher("a.hasher").n_bits_ == 16
    assert sorted(path.name for path in Path().iterdir()) == ["a.hasher", "x.npy"]


def test_what_holds_no_hasher_is_refused(saved):
    hi.build_from_codes(["00ff"], "codes.hx")
    hi.build(VECTORS[:0], "empty.hx", hasher=hi.LSH(8))
    for path, message in {
        "x.npy": "is not a saved hasher",
        "gone": "does not exist",
        "codes.hx": "built from codes",
        "empty.hx": "learned no codes yet",
        ".": "is not an index",
        "memory://a.hasher": "not at a URL",
        None: "needs the path",
    }.items():
        with pytest.raises(hi.HashIndexError, match=message):
            hi.load_hasher(path)
    with pytest.raises(hi.NotFittedError):
        hi.LSH().save("b.hasher")
    with pytest.raises(hi.InputError, match="cannot store a LSH"):
        type("LSH", (hi.LSH,), {})(8).fit(VECTORS).save("b.hasher")
    with pytest.raises(hi.InputError, match="no folder"):
        saved.save("gone/b.hasher")


def test_train_build_and_encode_give_the_codes_of_the_library():
    options = "--method dph --objective paper --bits 16 --metric cosine --train-size 80 --seed 3"
    hasher = hi.DPH(16, objective="paper", metric="cosine", train_size=80, random_state=3)
    expected = hasher.fit_transform(VECTORS)
    run(f"train x.npy a.hasher {options}")
    np.save("few.npy", VECTORS[:10])
    run("build x.npy a.hx --hasher a.hasher")
    run("build few.npy b.hx --hasher a.hx --store-vectors")
    for arguments in ("a.hasher x.npy", "b.hx x.npy", "a.hx"):
        run(f"encode {arguments} -o codes.npy --overwrite")
        assert np.array_equal(np.load("codes.npy"), expected)
    facts = json.loads(run("info a.hasher --json").stdout)
    assert (facts["bits"], facts["metric"], facts["dimensions"]) == (16, "cosine", 6)
    assert {key: hi.open("a.hx").info()[key] for key in facts} | {"path": facts["path"]} == facts


def test_indexes_of_different_codes_are_told_the_option_that_mends_it():
    run("build x.npy a.hx --method lsh")
    run("build x.npy b.hx --method lsh --seed 1")
    assert "--hasher" in refusal("duplicates a.hx --against b.hx -r 0")
    run("build x.npy b.hx --hasher a.hx --overwrite")
    pairs = printed_rows("duplicates a.hx --against b.hx -r 0")
    assert pairs == [[str(row), str(row), "0"] for row in range(100)]


def test_bytes_are_vectors_to_a_hasher(saved):
    np.save("bytes.npy", values := np.arange(60, dtype=np.uint8).reshape(10, 6))
    run("build bytes.npy a.hx --hasher a.hasher")
    assert np.array_equal(hi.open("a.hx").codes(range(10)), saved.transform(values))


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("train gone.npy a.hasher", 1, "pass overwrite"),  # before the source is opened
        ("train a.hasher x.npy --overwrite", 1, "x.npy exists and is not a saved hasher"),
        ("train x.npy b.hasher --method itq --objective paper", 2, "takes no --objective"),
        ("build x.npy a.hx --hasher a.hasher --bits 8", 2, "leave out --bits"),
        ("build x.npy a.hx --hasher a.hasher --seed 0", 2, "leave out --seed"),
        ("build x.npy a.hx --hasher a.hasher --metric ip", 1, "the hasher's metric is l2"),
        ("build x.npy a.hx --hasher a.hasher --codes", 2, "--hasher is for vectors"),
        ("build narrow.npy a.hx --hasher a.hasher", 1, "have 5 dimensions"),
        ("encode a.hasher", 2, "a HASHER and then a SOURCE"),
        ("encode x.npy a.hasher", 1, "x.npy is not a saved hasher"),
    ],
)
def test_bad_commands_are_refused_and_write_nothing(line, status, message, saved):
    np.save("narrow.npy", VECTORS[:, :5])
    assert message in refusal(line, status)
    assert len(list(Path().iterdir())) == 3


@pytest.mark.parametrize(
    ("method", "objective"), [("ash", "neighbors"), ("dph:paper", "paper"), ("itq", None)]
)
def test_every_command_that_names_a_method_names_its_objective(method, objective):
    options = f"--bits 8 --method {method.replace(':', ' --objective ')}"
    said = f", with the objective {objective}: " if objective else "."
    for verb, path in (("train", "a.hasher"), ("build", "a.hx")):
        assert f"The method is {method[:3]}{said}" in run(f"{verb} x.npy {path} {options}").stderr
        assert json.loads(run(f"info {path} --json").stdout)["objective"] == objective
    line = f"evaluate x.npy --bits 8 --method {method}"
    table = [row.split() for row in run(line).stdout.splitlines()]
    assert [row[-1] for row in table] == ["objective", objective or "none"]
    (score,) = json.loads(run(f"{line} --json").stdout)["scores"]
    assert (score["method"], score["objective"]) == (method, objective)
