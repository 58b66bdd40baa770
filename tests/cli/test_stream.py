"""`search INDEX -`, and one JSON object for each query."""

import gc
import io
import json
import subprocess
import time
import tracemalloc
from functools import partial

import numpy as np
import pytest
from commands import COMMAND, printed_rows, refusal, run
from hashindex.cli import stream
from hashindex.cli.inputs import Reading
from oracle import clustered_codes, ranking, true_distances

import hashindex as hi

A, B, FAR = "c3d4e1f0a5968778", "c3d4e1f0a5968779", "0123456789abcdef"
HITS = {A: [{"id": "a", "distance": 0}], B: [{"id": "b", "distance": 0}], FAR: []}
BAD_LINES = [
    b"oops",
    b"not-a-hash",
    b"not a hash",
    b"oops,again",
    b"c3d4",
    A.encode() * 2,
    b'"' + A.encode()[:-1] + b"z",
    b"\xff\xfe\0\1",
    b"[0.5, 0.25, 1.5, 2.5]",
    b'{"broken": ',
    b"f" * 3_000_000,
]
VECTORS = np.random.default_rng(0).normal(size=(200, 6)).astype(np.float32)


@pytest.fixture(autouse=True)
def index(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return hi.build_from_codes([A, B], "i", ids=["a", "b"])


class Trickle(io.BytesIO):
    """Delivers a few bytes at a time, as a pipe may."""

    def __init__(self, content, step):
        super().__init__(content)
        self.step = step

    def read1(self, size=-1):
        return super().read1(min(size, self.step))


def objects(line, stdin=None, status=0):
    output = run(f"{line} --format json", stdin, status).stdout
    return [json.loads(line) for line in output.splitlines()]


@pytest.mark.parametrize("place", range(3))
@pytest.mark.parametrize("bad", BAD_LINES, ids=lambda line: repr(line[:12]))
def test_a_bad_line_gets_an_error_and_the_others_their_hits(bad, place):
    lines = [A.encode(), FAR.encode()]
    lines.insert(place, bad)
    answers = objects("search i - -r 0", b"\n".join(lines), status=1)
    assert [answer["query"] for answer in answers] == [0, 1, 2]
    error = answers.pop(place)
    assert error["line"] == place + 1 and f"line {place + 1} of standard input" in error["error"]
    assert [answer["hits"] for answer in answers] == [HITS[A], []]


def test_rows_go_on_past_bad_lines_which_are_counted_at_the_end():
    result = run("search i - -r 0", f"{A}\n\n# a note\noops\n{B}\nc3\n", status=1)
    assert result.stdout.splitlines()[1:] == ["0\t1\ta\t0", "2\t1\tb\t0"]
    first, second, last = result.stderr.splitlines()[-3:]
    assert "line 4 of" in first and "line 6 of" in second and "2 lines" in last


@pytest.mark.parametrize("step", [1, 7, 10_000])
@pytest.mark.parametrize(
    "text",
    [
        f"\ufeffphash,file\r\n{A},x\r\n\r\noops,y\r\n{FAR},z",
        f"# made today\rx;{A}\r\ry;oops\rz;{FAR}\r",
        f'file\thash\n"x"\t{A}\n\n"y\t{A}z\n"z"\t{FAR}\n',
        f'\n{{"id": "x", "hash": "{A}"}}\n\n{{"id": "y"}}\n{{"id": "z", "hash": "{FAR}"}}\n',
    ],
)
def test_a_table_reads_the_same_however_it_arrives(text, step):
    x, y, z = objects("search i - -r 0 --query-ids", Trickle(text.encode(), step), status=1)
    assert (x, z) == ({"query": "x", "hits": HITS[A]}, {"query": "z", "hits": []})
    assert (y["query"], y["line"]) == (None, 4)


def test_a_title_and_a_header_are_no_queries():
    for heading in ("hash\n", "Uploads of May\n\nimage_hash\n"):
        assert objects("search i - -r 0", heading + A) == [{"query": 0, "hits": HITS[A]}]
    table = Trickle(f"who,what\nx,{A}\n".encode(), 1)
    assert objects("search i - -r 0 --column what", table) == [{"query": 0, "hits": HITS[A]}]


def test_options_that_no_line_could_meet_end_the_command():
    assert "index of codes" in refusal("search i - --rerank 20 --format json", stdin=A)


@pytest.mark.parametrize("max_memory", ["1G", "1M"])
def test_json_holds_the_naive_hits_of_every_query(max_memory):
    rng = np.random.default_rng(0)
    codes = clustered_codes(rng, 20_000, 32, n_centres=2)
    ids = [f'"{row}"\n\u2028é' for row in range(len(codes))]
    hi.build_from_codes(codes, "many", ids=ids)
    queries = np.array([~codes[0], codes[0], ~codes[1], codes[1], ~codes[2]])
    hexes = " ".join(query.tobytes().hex() for query in queries)
    output = run(f"search many {hexes} -r 3 --max-memory {max_memory} --format json").stdout
    assert list(map(json.loads, output.split("\n")[:-1])) == [
        {
            "query": number,
            "hits": [{"id": i, "distance": d} for d, i in ranking(query, codes, ids) if d <= 3],
        }
        for number, query in enumerate(queries)
    ]


def test_an_index_of_vectors_takes_json_arrays():
    hi.build(VECTORS, "v", hasher=hi.LSH(32), metric="cosine", store_vectors=True)
    good = [json.dumps(row.tolist()) for row in VECTORS[:2]]
    bad = {
        "[1, 2]": "2 numbers",
        "[1, 2, 3, 4, 5": "no JSON array",
        '[1, 2, 3, 4, 5, "6"]': "no JSON array",
        "[1, 2, 3, 4, 5, true]": "no JSON array",
        "[1, 2, 3, 4, 5, NaN]": "NaN",
        f"[1, 2, 3, 4, 5, {10**400}]": "too large",
        "[0, 0, 0, 0, 0, 0]": "zero",
        "[" * 100_000: "no JSON array",
    }
    text = "\n".join([good[0], "# a note", *bad, good[1]])
    first, *errors, last = objects("search v - -k 3 --recall 1", text, status=1)
    for line, (error, cause) in enumerate(zip(errors, bad.values(), strict=True), 3):
        assert error["line"] == line and cause in error["error"]
    distances = true_distances(VECTORS[:2], VECTORS, "cosine")
    for answer, row in zip((first, last), distances, strict=True):
        assert [hit["id"] for hit in answer["hits"]] == row.argsort()[:3].tolist()
        assert [hit["distance"] for hit in answer["hits"]] == pytest.approx(
            np.sort(row)[:3], abs=1e-5
        )
    np.save("q.npy", VECTORS[:2])
    assert printed_rows("search v -", "\n".join(good)) == printed_rows("search v q.npy")


def test_a_running_search_sees_the_commits_of_another_process(index):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [*COMMAND, "search", "i", "-", "-r", "0", "--format", "json"]
    with subprocess.Popen(command, bufsize=0, **pipes) as child:

        def ask(line):
            time.sleep(2 * stream._REFRESH_SECONDS)
            child.stdin.write(f"{line}\n".encode())
            return json.loads(child.stdout.readline())

        assert ask("oops")["line"] == 1
        assert ask(FAR)["hits"] == []
        index.add([FAR], ids=["new"])
        assert ask(FAR)["hits"] == [{"id": "new", "distance": 0}]
        index.delete("a")
        index.compact()
        assert ask(A)["hits"] == []
        hi.build_from_codes(["abcd"], "i", overwrite=True)
        assert ask("abcd") == {"query": 4, "hits": [{"id": 0, "distance": 0}]}
        child.stdin.close()
        assert child.wait(30) == 1


def test_a_long_stream_takes_no_more_memory_than_a_short_one(index, monkeypatch):
    monkeypatch.setattr(stream, "_REFRESH_SECONDS", 0.01)
    find = partial(index.iter_radius_search, radius=1)
    lines = Trickle(f"{A}\n{'z' * 16}\n".encode() * 600, 34)
    answers = stream.QueryStream(index, find, Reading(None, "none", False), False).answers(lines)
    held = []
    try:
        for number, _ in enumerate(answers):
            if number == 100:
                tracemalloc.start()
            if number in (200, 1_199):
                gc.collect()
                held.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert held[1] - held[0] < 20_000


def test_arrays_keep_the_precision_of_map_coordinates():
    places = np.random.default_rng(0).random((300, 2)) + np.array([500_000, 5_400_000])
    hi.build(places, "map", hasher=hi.LSH(16), store_vectors=True)
    answers = objects("search map - -k 1 --recall 1", "\n".join(map(str, places[:20].tolist())))
    assert [answer["hits"][0]["id"] for answer in answers] == list(range(20))
