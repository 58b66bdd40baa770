"""Attributes on the command line: get, --fields, --filter, --by-id and Parquet."""

import csv
import datetime as dt
import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from commands import printed_column, printed_rows, refusal, run

import hashindex as hi
from hashindex.search import records

NOON = dt.datetime(2024, 3, 31, 12)
TEXTS = ['=cmd("x"),\n\x1b[2J é', None, "", "plain"]
ATTRIBUTES = {
    "text": pa.array(TEXTS),
    "rank": pa.array([-1, None, 2**60 + 1, 0]),
    "score": pa.array([0.1, None, -np.inf, 2], pa.float32()),
    "seen": pa.array([NOON, None, dt.datetime(2024, 4, 1), dt.datetime(2023, 1, 1, 0, 0, 0, 5)]),
    "tags": pa.array([["news", "é"], None, [], ["news"]]),
    "ok": pa.array([True, None, False, True]),
    '=a "b", c': pa.array([{"x": 1}, None, {"x": None}, {"x": 2}]),
}


@pytest.fixture(autouse=True)
def index(quick_path, monkeypatch, skip_syncing):
    monkeypatch.chdir(quick_path)
    monkeypatch.setattr(records, "_BATCH_BYTES", 150)
    codes = ["00", "01", "03", "00"]
    return hi.build_from_codes(codes, "i.hx", ids=list("abcd"), attributes=ATTRIBUTES)


def objects(line, stdin=None):
    return list(map(json.loads, run(line, stdin).stdout.splitlines()))


def test_json_lines_hold_each_value_exactly():
    first, second, third = objects("get i.hx a b c --format jsonl")
    assert first == {
        "id": "a",
        "text": TEXTS[0],
        "rank": -1,
        "score": 0.1,
        "seen": "2024-03-31T12:00:00",
        "tags": ["news", "é"],
        "ok": True,
        '=a "b", c': {"x": 1},
    }
    assert second == {"id": "b", **dict.fromkeys(ATTRIBUTES)}
    assert list(third.values())[:6] == ["c", "", 2**60 + 1, -np.inf, "2024-04-01T00:00:00", []]


@pytest.mark.parametrize(("form", "delimiter"), [("csv", ","), ("tsv", "\t")])
def test_text_stays_text_in_a_spreadsheet(form, delimiter):
    printed = run(f"get i.hx --ids - --format {form}", "a\nb\nc\n").stdout
    header, first, second, _ = csv.reader(io.StringIO(printed), delimiter=delimiter)
    assert header == ["id", *list(ATTRIBUTES)[:-1], '\'=a "b", c']
    assert first[1:] == [
        f"'{TEXTS[0]}",
        "-1",
        "0.1",
        "2024-03-31T12:00:00",
        '["news","é"]',
        "true",
        '{"x":1}',
    ]
    assert second == ["b", *[""] * 7]
    assert f'\nc{delimiter}""{delimiter}' in printed  # an empty string is not a null


def test_a_terminal_gets_no_control_characters():
    lines = run("get i.hx b a --fields text,ok --format table").stdout.splitlines()
    assert [line.split()[0] for line in lines] == ["id", "b", "a"]
    assert lines[1] == "b" and lines[2].endswith(f"{TEXTS[0]!r}  true")


def test_parquet_keeps_the_types(index):
    def table(line):
        return pq.read_table(pa.BufferReader(run(f"{line} --format parquet").stdout_bytes))

    assert table("get i.hx d a b").to_pylist() == index.get(list("dab")).to_pylist()
    hits = table("search i.hx 01 -k 2 --fields tags,seen")
    assert hits.to_pylist()[1] == {
        **{"query": 0, "rank": 2, "id": "a", "distance": 1},
        **{"tags": ["news", "é"], "seen": NOON},
    }
    assert table("duplicates i.hx -r 0").to_pylist() == [{"left": "a", "right": "d", "distance": 0}]
    assert table("search i.hx ff -r 0 --fields ok").shape == (0, 5)
    some, none = (table(f"search i.hx {id_} --by-id -r 0") for id_ in "ac")
    assert (len(some), len(none)) == (1, 0) and some["query"].type == none["query"].type
    index.add(["ff"], ids=["\udcff.jpg"], attributes=dict.fromkeys(ATTRIBUTES))
    assert "not UTF-8" in refusal("search i.hx ff --format parquet")


def test_hits_come_with_their_fields():
    assert objects("search i.hx 03 -k 1 --fields 'rank, ok' --format jsonl") == [
        {"query": 0, "rank": 1, "id": "c", "distance": 0, "rank_": 2**60 + 1, "ok": False}
    ]
    found, nothing = objects("search i.hx - -r 1 --fields * --format json", "00\nff\n")
    assert [(hit["id"], hit["text"]) for hit in found["hits"]] == [
        ("a", TEXTS[0]),
        ("d", "plain"),
        ("b", None),
    ]
    assert nothing == {"query": 1, "hits": []}


def test_a_search_by_id():
    assert printed_rows("search i.hx d b --by-id -k 2") == [
        ["d", "1", "a", "0"],
        ["d", "2", "b", "1"],
        ["b", "1", "a", "1"],
        ["b", "2", "c", "1"],
    ]
    assert printed_rows("search i.hx - --by-id -r 0 --fields ok", "a\nc\n") == [
        ["a", "1", "d", "0", "true"]
    ]
    assert printed_column(2, "search i.hx c --by-id -k 1 --filter ok") == ["a"]


@pytest.mark.parametrize(
    ("options", "ids"),
    [
        ('--filter "rank < 0 or text is null"', "ab"),
        ("--filter \"'news' in tags\" --filter 'score > 1' --where ok=true", "d"),
        ("--where seen=2024-03-01..2024-03-31", "a"),
        ("--where seen=2024-03-31,2023", "ad"),
        ("--where 'seen>2024-03'", "c"),
        ("--where 'seen<=2024-03-31 12:00' --where seen=2024..", "a"),
        ("--where tags=news --where tags=é,other", "a"),
        ("--where 'ok<1'", "c"),
    ],
)
def test_filters_choose_the_rows_to_search_and_to_delete(options, ids):
    assert sorted(printed_column(2, f"search i.hx 00 {options}")) == list(ids)
    run(f"delete i.hx {options}")
    assert set(printed_column(2, "search i.hx 00")) == set("abcd") - set(ids)


def test_mistakes_are_named_before_any_row_is_printed():
    assert "'z' is not in the index" in refusal("get i.hx a z")
    assert "'z' is not in the index" in refusal("search i.hx a z --by-id")
    assert "no attribute 'txet'" in refusal("search i.hx 00 --fields txet")
    assert "'rank' holds numbers" in refusal("duplicates i.hx -r 0 --filter \"rank = 'a'\"")
    assert "--filter" in refusal("search i.hx 00 --where 'rank=1 or score>5'", 2)
    assert "not an ISO date" in refusal("search i.hx 00 --where seen=yesterday", 2)
    assert "backwards" in refusal("search i.hx 00 --where seen=2024..2023", 2)
    assert "or else a filter" in refusal("delete i.hx a --filter ok", 2)
