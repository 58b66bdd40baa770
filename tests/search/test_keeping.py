"""Which duplicates are kept, and how the command shows that."""

import datetime
import json
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from commands import printed_column, printed_rows, refusal, run
from oracle import clustered_codes, distances_to
from photos import picture, write_album

import hashindex as hi
from hashindex.export import report
from hashindex.store import manifest

pytestmark = pytest.mark.usefixtures("skip_syncing")


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def naive_redundant(codes, radius, order):
    kept, dropped = [], []
    for row in order:
        distances = distances_to(codes[row], codes[kept])
        if len(near := np.flatnonzero(distances <= radius)):
            dropped.append((row, kept[near[0]], distances[near[0]]))
        else:
            kept.append(row)
    return sorted(dropped)


def listed(redundant):
    return sorted(zip(*(column.tolist() for column in redundant), strict=True))


@pytest.mark.parametrize(
    "keep", ["first", "max:n", "min:n", "max:score", "min:name", "max:day", ["max:flag", "min:n"]]
)
def test_redundant_rows_are_those_of_the_naive_rule(monkeypatch, keep):
    monkeypatch.setattr(manifest, "MAX_SEGMENT_ROWS", 250)
    rng = np.random.default_rng(0)
    codes, draws = clustered_codes(rng, 600, 32, 40, 4), rng.integers(9, size=(5, 600)).tolist()
    columns = {
        "n": [None if n == 0 else 2**60 + n for n in draws[0]],
        "score": [None if n == 0 else n - 4.5 for n in draws[1]],
        "name": [None if n == 0 else "bé" * n for n in draws[2]],
        "day": [datetime.date(1965 + n, 1, 1) for n in draws[3]],
        "flag": [n > 4 for n in draws[4]],
    }
    index = hi.build_from_codes(codes, "i", attributes=columns)
    index.delete(np.arange(0, 600, 7))
    order = [row for row in range(600) if row % 7]
    for rule in reversed([] if keep == "first" else np.atleast_1d(keep)):
        values = columns[rule[4:]]
        present = [row for row in order if values[row] is not None]
        present.sort(key=values.__getitem__, reverse=rule.startswith("max"))
        order = present + [row for row in order if values[row] is None]
    found = index.redundant(4, keep=keep)
    assert listed(found) == naive_redundant(codes, 4, order) and len(found.ids) > 100
    assert index.duplicate_groups(4, keep=keep).redundant.tolist() == found.ids.tolist()


def test_first_takes_its_place_among_the_rules():
    index = hi.build_from_codes(["00f0", "00f1"], "i", attributes={"stars": [2, 5]})
    assert index.redundant(1, keep=["first", "max:stars"]).kept.tolist() == [0]
    assert index.redundant(1, keep=["max:stars", "first"]).kept.tolist() == [1]


def test_the_command_shows_what_is_kept():
    columns = {"stars": [1, 5, 3, 2], "text": ["x", "=y", None, "z"], "tags": [["t"]] * 4}
    hi.build_from_codes(["00f0", "00f1", "00f3", "ffff"], "i", ids=[*"abcd"], attributes=columns)
    assert printed_rows("duplicates i -r 1 --groups") == [["0", "a"], ["0", "b"], ["0", "c"]]
    assert printed_rows("duplicates i -r 1 --groups --keep max:stars --fields stars") == [
        ["0", "a", "false", "b", "1", "1"],
        ["0", "b", "true", "b", "0", "5"],
        ["0", "c", "false", "b", "1", "3"],
    ]
    lines = run("duplicates i -r 1 --groups --details --format jsonl").stdout.splitlines()
    assert [json.loads(line)["is_kept"] for line in lines] == [True, False, True]
    assert printed_rows("duplicates i -r 1 --drop --keep max:stars") == [["a"], ["c"]]
    assert printed_rows("duplicates i -r 1 --drop --fields text") == [["b", "a", "1", "'=y"]]
    assert printed_rows("duplicates i -r 1 --fields stars") == [[*"ab115"], [*"bc153"]]
    assert printed_rows("duplicates i -r 0 --drop --fields text") == []
    assert "no attribute 'size'" in refusal("duplicates i -r 1 --drop --keep max:size")
    assert "max:bytes" in refusal("duplicates i -r 1 --drop --keep largest")
    assert "no order" in refusal("duplicates i -r 1 --drop --keep max:tags")
    assert "go with" in refusal("duplicates i -r 1 --keep first", 2)
    assert "either" in refusal("duplicates i --drop", 2)
    run("delete i --ids -", run("duplicates i -r 1 --drop --fields text").stdout)
    assert "b" not in hi.open("i") and len(hi.open("i")) == 3


@pytest.mark.parametrize("options", [{"store_vectors": True}, {"metric": "ip"}])
def test_bits_choose_nothing_to_drop_from_codes_that_are_made_for_decoding(options):
    rows = np.random.default_rng(0).normal(size=(100, 8))
    index = hi.build(np.vstack([rows, rows[:3]]), "i", **options)
    for flags in ("--drop", "--groups --details", "--report r.html"):
        assert "--distance" in refusal(f"duplicates i -r 0 {flags}")
    assert "100" in printed_column(1, "duplicates i -r 0 --groups")
    for choose in (index.redundant, lambda radius: index.duplicate_groups(radius).redundant):
        with pytest.raises(hi.InputError, match="not made for Hamming"):
            choose(0)


def test_the_largest_image_is_kept(tmp_path):
    album = write_album(tmp_path / "photos")
    before = {file: file.read_bytes() for file in album.rglob("*.*")}
    run("build photos i")
    ids, kept, _ = hi.open("i").redundant(6)
    assert sorted((Path(a).name, Path(b).name) for a, b in zip(ids, kept, strict=True)) == sorted(
        (name, f"p{n}.jpg") for n in (0, 2, 4) for name in (f"p{n}.PNG", f"coarse{n}.jpeg")
    )
    assert printed_column(0, "duplicates i -r 6 --drop --report r.html") == ids.tolist()
    assert "a small" not in run("duplicates i -r 6 --drop --keep first").stdout
    assert "not a report" in refusal("duplicates i -r 6 --report photos/p0.jpg")
    assert before == {file: file.read_bytes() for file in album.rglob("*.*")}


class Page(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(Path(file).read_text(encoding="utf-8"))
        self.text = " ".join(self.texts)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text)

    def all(self, name):
        return [attributes for tag, attributes in self.tags if tag == name]


def test_a_report_of_images(tmp_path):
    album = write_album(tmp_path / "photos")
    picture(4).resize((80, 60)).save(album / '"><script>.png')
    run("build photos i")
    (album / "coarse0.jpeg").unlink()
    for _ in range(2):  # a report replaces an earlier one
        assert run("duplicates i -r 6 --report r.html").stdout == ""
    page = Page("r.html")
    assert [text[:8] for text in page.texts if " images, " in text] == [
        f"{n} images" for n in "433"
    ]
    assert [item.get("class") for item in page.all("li")][:5] == ["kept", None, None, None, "kept"]
    assert [image["src"][:15] for image in page.all("img")] == ["data:image/jpeg"] * 9
    assert "cannot be read" in page.text and "320 × 240" in page.text
    assert '"><script>.png' in page.texts and not page.all("script")


@pytest.mark.parametrize("max_memory", ["1M", "1G"])
def test_a_huge_report_is_cut_with_counts(monkeypatch, max_memory):
    monkeypatch.setattr(report, "_MOST_GROUPS", 20)
    codes = np.arange(300, dtype=np.uint64).repeat([2] * 298 + [5_000, 3])
    columns = {"<b>": ["<i>&amp;" + "x" * 1_000] * len(codes)}
    hi.build_from_codes(codes, "i", ids=[f"<{n}>" for n in range(len(codes))], attributes=columns)
    run(f"duplicates i -r 0 --report r.html --fields '*' --max-memory {max_memory}")
    page = Page("r.html")
    assert len(page.all("li")) == 48 + 3 + 18 * 2 and not page.all("i")
    for words in ("280 more are not", "5,299 to drop", "And 4,952 more", "<i>&amp;x", "<596>"):
        assert words in page.text
    assert page.text.index("5,000 rows") < page.text.index("3 rows") < page.text.index("2 rows")


def test_a_report_of_no_groups():
    hi.build_from_codes(["00", "ff"], "i", attributes={"n": [1, 2]})
    run("duplicates i -r 0 --report r.html --fields n")
    assert "within a radius of 0: 0." in Page("r.html").text
