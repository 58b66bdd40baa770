"""Runs the commands and the code of the guides, as they are printed, on generated data."""

import csv
import json
import re
import shlex
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from commands import run
from hashindex.cli.main import main
from photos import picture, write_album

import hashindex as hi

DOCS = Path(__file__).parents[1] / "docs"


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def follow(page):
    """Run each block in turn, and return the variables that the Python ones leave."""
    variables = {}
    for language, block in re.findall(r"```(\w+)\n(.*?)```", (DOCS / page).read_text(), re.DOTALL):
        if language == "python":
            exec(block, variables)
            continue
        for line in block.replace("\\\n", "").splitlines():
            command, _, output = line.partition(" > ")
            program, *arguments = shlex.split(command)
            assert program == "hashindex"
            result = run(arguments)
            if output:
                Path(output).write_text(result.stdout)
    return variables


def write_table(file, header, rows):
    Path(file).write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))


def read_table(file):
    return list(csv.reader(Path(file).read_text().splitlines(), delimiter="\t"))[1:]


def clustered(n_rows, n_classes):
    rng = np.random.default_rng(0)
    classes = rng.integers(n_classes, size=n_rows)
    rows = 3 * rng.normal(size=(n_classes, 16))[classes] + rng.normal(size=(n_rows, 16))
    return rows.astype(np.float32), classes


def test_hashes():
    album = write_album(Path("photos").resolve())
    for file, seed in {"uploads/up": 1, "inbox/a": 50, "inbox/b": 50, "inbox/c": 3}.items():
        Path(file).parent.mkdir(exist_ok=True)
        picture(seed, (300, 225)).save(f"{file}.jpg")
    words = np.random.default_rng(0).integers(2**64, size=50, dtype=np.uint64).tolist()
    words[20], words[30] = words[10] ^ 0b111, words[10] ^ 0b1111_111
    hashes = [(f"p{row}.jpg", f"{word:016x}", 2000 + row) for row, word in enumerate(words)]
    write_table("hashes.csv", "file,phash,year", hashes)
    follow("guide-hashes.md")
    assert Path("groups.html").read_text(encoding="utf-8").count("<img") == 9
    assert [row[2] for row in read_table("matches.tsv")] == [str(album / "p1.jpg")]
    left = {Path(name).name for ids, _ in hi.open("photos.hx").iter_codes() for name in ids}
    assert left == {*(f"p{number}.jpg" for number in range(6)), "up.jpg", "a.jpg"}
    assert len(list(album.rglob("*.*"))) == 12
    assert read_table("pairs.tsv") == [["p10.jpg", "p20.jpg", "3"], ["p20.jpg", "p30.jpg", "4"]]
    assert [row[1:4] for row in read_table("groups.tsv")] == [
        ["p10.jpg", "true", "p10.jpg"],
        ["p20.jpg", "false", "p30.jpg"],
        ["p30.jpg", "true", "p30.jpg"],
    ]


def test_cleaning():
    rng = np.random.default_rng(0)
    topics = np.r_[np.arange(400), np.arange(100), np.arange(20), 10, 10, 300, 400:420]
    vectors = rng.normal(size=(420, 48))[topics] + 0.1 * rng.normal(size=(len(topics), 48))
    rows = pd.DataFrame({"id": [f"row-{n}" for n in range(len(topics))]})
    rows = rows.assign(text=[f"topic {topic}" for topic in topics], quality=rng.random(len(rows)))
    rows = rows.assign(embedding=list(vectors.astype(np.float32)))
    train, test = rows[:520], rows[520:]
    train.to_parquet("train.parquet"), test.to_parquet("test.parquet")
    follow("guide-cleaning.md")
    unseen = train[~train["text"].isin(test["text"])]
    best = unseen.loc[unseen.groupby("text")["quality"].idxmax(), "id"]
    assert sorted(pd.read_parquet("clean.parquet")["id"]) == sorted(best) and len(best) == 398
    assert {tuple(row[3:]) for row in read_table("leaks.tsv")} == {
        ("topic 10",) * 2,
        ("topic 300",) * 2,
    }
    assert "topic 99" in Path("groups.html").read_text(encoding="utf-8")


def test_embeddings():
    vectors, _ = clustered(800, 5)
    notes = {
        f"note-{row}": {
            "id": f"note-{row}",
            "embedding": vectors[row].tolist(),
            "text": f'Note {row}:\t"quoted"',
            "lang": ("en", "de", "fr", None)[row % 4],
            "day": date(2024, 1, 1) + timedelta(row % 120),
            "tags": ["news"] if row % 5 == 0 else [],
        }
        for row in range(700)
    }
    table = pa.Table.from_pylist(list(notes.values()))
    Path("notes").mkdir()
    for shard in range(12):
        pq.write_table(table.slice(50 * shard, 50), f"notes/part-{shard}.parquet")
    pq.write_table(table.slice(600), "new.parquet")
    np.save("queries.npy", vectors[700:])
    variables = follow("guide-embeddings.md")
    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    nearest = np.argsort(-units @ units[:600].T)
    hits = read_table("hits.tsv")
    found = [int(name[5:]) in nearest[700 + int(query), :10] for query, _, name, *_ in hits]
    assert len(found) == 1_000 and np.mean(found) > 0.92
    assert all(text == notes[name]["text"] for _, _, name, _, text in hits)
    recent = list(map(json.loads, Path("recent.jsonl").read_text().splitlines()))
    assert len(recent) == 1_000
    for hit, note in ((hit, notes[hit["id"]]) for hit in recent):
        assert hit["day"] == str(note["day"]) >= "2024-03-01"
        assert note["lang"] == "de" or note["tags"]
    assert read_table("similar.tsv")[0][:3] == ["note-7", "1", f"note-{nearest[7, 1]}"]
    assert len(hi.open("notes.hx")) == sum(
        note["day"] >= date(2024, 1, 10) for note in notes.values()
    )
    assert {notes[name]["lang"] for name in variables["ids"].flat} == {"de", "fr"}
    assert variables["hit"]["text"] == notes[variables["ids"][0, -1]]["text"]


def test_choosing():
    pytest.importorskip("matplotlib")
    vectors, classes = clustered(310, 4)
    np.save("images.npy", vectors[:300])
    np.save("queries.npy", vectors[300:])
    Path("classes.txt").write_text("\n".join(f"kind {number}" for number in classes[:300]))
    assert follow("guide-choosing.md")["best"].map > 0.9
    assert len(json.loads(Path("scores.json").read_text())["scores"]) == 2
    assert Path("curves.png").read_bytes().startswith(b"\x89PNG")
    hits = np.array(read_table("hits.tsv"), int)
    assert len(hits) == 50 and np.mean(classes[hits[:, 2]] == classes[300 + hits[:, 0]]) >= 0.9


def test_exporting():
    pytest.importorskip("faiss")
    vectors, _ = clustered(1_020, 4)
    np.save("embeddings.npy", vectors[20:])
    np.save("queries.npy", vectors[:20])
    ids = follow("guide-exporting.md")["ids"]
    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    nearest = np.argsort(-units[:20] @ units[20:].T)[:, :10]
    assert np.mean([np.isin(*pair) for pair in zip(nearest, ids, strict=True)]) > 0.95


def test_both_sides_of_the_faiss_table_agree():
    faiss = pytest.importorskip("faiss")
    codes = np.random.default_rng(0).integers(256, size=(300, 8), dtype=np.uint8)
    vectors, _ = clustered(320, 4)
    queries = codes[:20] ^ np.eye(1, 8, dtype=np.uint8) * np.arange(1, 241, 12, np.uint8)[:, None]
    given = {"codes": codes, "queries": queries, "x": vectors[:300], "xq": vectors[300:], "d": 16}
    given |= {
        "ids": np.arange(300) * 2,
        "some": np.arange(0, 90, 2),
        "new_ids": np.arange(900, 920),
    }
    theirs, ours = given | {"faiss": faiss}, given | {"hi": hi}
    jobs = re.findall(r"^\| .* \| `(.*)` \| `(.*)` \|$", (DOCS / "from-faiss.md").read_text(), re.M)
    assert len(jobs) == 15
    threads = faiss.omp_get_max_threads()
    for their_code, our_code in jobs:
        exec(their_code, theirs)
        exec(our_code, ours)
        for name in ("lims", "D", "n"):
            assert np.array_equal(theirs.pop(name, None), ours.pop(name, None)), our_code
        if "I" in ours:
            their_ids, our_ids = np.sort(theirs.pop("I")), np.sort(ours.pop("I"))
            pairs = zip(np.atleast_2d(their_ids), np.atleast_2d(our_ids), strict=True)
            assert np.mean([np.isin(*pair).mean() for pair in pairs]) > 0.8, our_code
    faiss.omp_set_num_threads(threads)
    assert np.array_equal(np.load("codes.npy"), theirs["codes"])


@pytest.mark.parametrize("verb", ["", *main.commands])
def test_help_ends_with_examples_that_parse(verb):
    text = run(f"{verb} --help").stdout
    examples = re.split(r"Examples?:\n", text)[1].strip().splitlines()
    assert all(f"hashindex {verb}" in example for example in examples)
    for command in re.findall(r"hashindex ([^|\n]*)", "\n".join(examples)):
        name, *arguments = shlex.split(command)
        main.commands[name].make_context(name, arguments)
