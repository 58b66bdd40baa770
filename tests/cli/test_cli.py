"""The command line, run against the real library."""

import io
import json
import logging
import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import zarr
from commands import COMMAND, printed_column, printed_rows, refusal, run
from hashindex.cli import status

import hashindex as hi

DATA = Path(__file__).parents[3] / "shared" / "data"
PHOTOS = """\
file,hash,year,kind,size
a.jpg,0000,2020,cat,0.5
"b,c.jpg",0100,2021,dog,1.5
007,0101,2022,"cat, big",2.5
d.jpg,ff00,2023,12,3.5
"""
VECTORS = np.random.default_rng(0).normal(size=(300, 10)).astype(np.float32)

needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the real data sets are absent")


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def photos():
    Path("photos.csv").write_text(PHOTOS)
    run("build photos.csv p.hx --attribute year --attribute kind --attribute size")


@pytest.fixture
def learned():
    zarr.create_array("v.zarr", data=VECTORS, chunks=(64, 10))
    np.save("q.npy", VECTORS[:3])
    run("build v.zarr v.hx --method LSH --bits 36 --seed 1")


def test_search_prints_each_format(photos):
    assert run("search p.hx 0000 ff01 -k 2").stdout == (
        "query\trank\tid\tdistance\n0\t1\ta.jpg\t0\n0\t2\tb,c.jpg\t1\n1\t1\td.jpg\t1\n1\t2\t007\t7\n"
    )
    assert run("search p.hx 0100 -k 1 --format CSV").stdout == (
        'query,rank,id,distance\n0,1,"b,c.jpg",0\n'
    )
    hit = json.loads(run("search p.hx 0x101 -k 1 --format jsonl").stdout)
    assert hit == {"query": 0, "rank": 1, "id": "007", "distance": 0}
    assert run("search p.hx 0 -r 1 --format table").stdout.splitlines() == [
        "query  rank  id       distance",
        "    0     1  a.jpg           0",
        "    0     2  b,c.jpg         1",
    ]


def test_padding_and_empty_results_print_no_rows(photos):
    assert len(printed_rows("search p.hx 0000 -k 6")) == 4
    assert run("search p.hx ffff -r 0").stdout == "query\trank\tid\tdistance\n"
    assert run("search p.hx -", stdin="").stdout == "query\trank\tid\tdistance\n"


def test_queries_are_numbered_across_arguments_or_named(photos):
    assert printed_column(0, "search p.hx photos.csv - 0000 -k 1", "ff00\n0100\n") == list(
        "0123456"
    )
    assert printed_column(0, "search p.hx photos.csv -k 1 --query-ids") == [
        "a.jpg",
        "b,c.jpg",
        "007",
        "d.jpg",
    ]
    assert "no ids" in refusal("search p.hx 0000 --query-ids")


@pytest.mark.parametrize(
    "options",
    [
        "",
        "--strategy scan",
        "--strategy probe",
        "--threads 1",
        "--where year=2020..",
        "--allow photos.csv",
    ],
)
def test_no_option_drops_the_radius(photos, options):
    assert printed_column(2, f"search p.hx 0000 --radius 1 {options}") == ["a.jpg", "b,c.jpg"]


@pytest.mark.parametrize(
    "options, distances",
    [
        ("--where year=2021", [1]),
        ("--where year=2020,2023", [0, 8]),
        ("--where year=2021..2022", [1, 2]),
        ("--where year=..2020", [0]),
        ("--where 'year > 2020' --where 'year<2023'", [1, 2]),
        ("--where 'year>=2021.5'", [2, 8]),
        ("--where 'size>1.5' --where 'size<=3.5' --where year=2020,2022", [2]),
        ("--where year=2020,2022 --where 'year>2020'", [2]),
        ("--where kind=12,dog", [1, 8]),
        ("""--where 'kind="cat, big"'""", [2]),
        ("""--where 'kind>="dog"'""", [1]),
        ("--where \"kind<='cat'\"", [0, 8]),
        ("--where kind=bird", []),
        ("--where 'year>2020' --where 'year<2021'", []),
        ("--allow -", [2]),
    ],
)
def test_filters(photos, options, distances):
    assert printed_column(3, f"search p.hx 0000 {options}", "007\n") == list(map(str, distances))


@pytest.mark.parametrize(
    "line, status, message",
    [
        ("search p.hx 0000 -k 1 -r 1", 2, "not both"),
        ("search p.hx - --allow -:file", 2, "not both"),
        ("search p.hx 0000 --where year", 2, "NAME=VALUE"),
        ("search p.hx 0000 --where year!=2020", 2, "NAME=VALUE"),
        ("search p.hx 0000 --where year=soon", 2, "not a number"),
        ("search p.hx 0000 --where month=1", 1, "year, kind, size"),
        ("search p.hx 000000", 1, "24 bits, and 16"),
        ("search p.hx absent.txt", 1, "does not exist"),
        ("search absent.hx 0000", 1, "absent.hx"),
        ("build photos.csv p.hx", 1, "overwrite"),
        ("build photos.csv new.hx --method lsh", 2, "read as codes"),
        ("build absent.zarr new.hx", 1, "does not exist"),
        ("build photos.csv new.hx --ids photos.csv:month", 1, "no column 'month'"),
        ("build photos.csv new.hx --max-memory lots", 1, "512M"),
        ("duplicates p.hx -r 1 --groups --drop", 2, "only one"),
        ("delete p.hx", 2, "--ids"),
        ("delete p.hx a.jpg z.jpg", 1, "z.jpg"),
        ("encode p.hx photos.csv", 1, "built from codes"),
        ("encode p.hx -o photos.csv", 1, "exists"),
        ("encode p.hx -o codes.xls", 1, ".npy"),
        ("encode p.hx -o absent/codes.npy", 1, "cannot write"),
    ],
)
def test_a_refusal_is_one_line_and_changes_nothing(photos, line, status, message):
    before = {path: path.stat().st_size for path in Path().rglob("*") if path.is_file()}
    assert message in refusal(line, status)
    assert {path: path.stat().st_size for path in Path().rglob("*") if path.is_file()} == before
    assert sorted(os.listdir()) == ["p.hx", "photos.csv"]  # noqa: PTH208


def test_bad_vectors_leave_nothing_behind():
    for value, options in ((np.nan, ""), (0, "--metric cosine")):
        vectors = VECTORS.copy()
        vectors[123] = value
        np.save("v.npy", vectors)
        assert "row 123 " in refusal(f"build v.npy v.hx --method lsh {options}")
        assert list(Path().iterdir()) == [Path("v.npy")]


def test_bytes_need_a_word_on_what_they_are():
    np.save("b.npy", np.arange(64, dtype=np.uint8).reshape(16, 4))
    assert "--codes" in refusal("build b.npy b.hx", 2)
    run("build b.npy codes.hx --codes")
    run("build b.npy vectors.hx --method lsh --bits 8")
    assert json.loads(run("info codes.hx --json").stdout) == hi.open("codes.hx").info()
    assert (hi.open("codes.hx").n_bits, hi.open("vectors.hx").n_bits) == (32, 8)
    assert printed_column(3, "search vectors.hx b.npy -k 1") == ["0"] * 16


def test_simhashes_from_sql():
    run("build - s.hx", "id,simhash\n7,-1\n9,0\n")
    assert printed_rows("search s.hx 0") == [["0", "1", "9", "0"], ["0", "2", "7", "64"]]


def test_duplicates_as_pairs_groups_and_a_join(photos):
    assert printed_rows("duplicates p.hx -r 1") == [
        ["a.jpg", "b,c.jpg", "1"],
        ["b,c.jpg", "007", "1"],
    ]
    assert printed_rows("duplicates p.hx -r 1 --where year=..2021") == [["a.jpg", "b,c.jpg", "1"]]
    assert printed_rows("duplicates p.hx -r 1 --groups") == [
        ["0", "a.jpg"],
        ["0", "b,c.jpg"],
        ["0", "007"],
    ]
    assert printed_rows("duplicates p.hx -r 0 --groups") == []
    run("build - other.hx", "1234\nff01\n")
    assert printed_rows("duplicates p.hx -r 1 --against other.hx") == [["d.jpg", "1", "1"]]


@pytest.mark.parametrize("radius, left", [(0, 4), (1, 3), (2, 2)])
def test_the_list_to_drop_feeds_delete(photos, radius, left):
    run("delete p.hx --ids -", run(f"duplicates p.hx -r {radius} --drop").stdout)
    assert len(printed_rows("search p.hx 0000")) == left


def test_add_delete_compact_and_verify(photos):
    Path("more.csv").write_text("file,hash,year,kind,size\n12,ffff,2024,7,1\n")
    add = "add p.hx more.csv --attribute year --attribute kind --attribute size"
    assert "Added 1 row; p.hx has 5" in run(add).stderr
    assert "12" in refusal(add)
    run(f"{add} --replace")
    assert printed_column(2, "search p.hx 0000 --where kind=7") == ["12"]
    assert "Deleted 2 rows" in run("delete p.hx 12 a.jpg z.jpg --missing-ok").stderr
    run("compact p.hx")
    assert printed_column(2, "search p.hx 0000") == ["b,c.jpg", "007", "d.jpg"]
    assert "intact" in run("verify p.hx").stderr
    codes = next(
        path
        for path in Path("p.hx").rglob("*")
        if path.is_file() and "codes" in path.parts and path.name != "zarr.json"
    )
    codes.write_bytes(bytes(byte ^ 1 for byte in codes.read_bytes()))
    assert "codes" in refusal("verify p.hx")


def test_an_index_starts_empty_and_numbers_its_rows():
    run("build - e.hx --bits 16", "")
    assert "as ids 0 to 1" in run("add e.hx -", "00ff\n0f0f\n").stderr
    run("delete e.hx 0")
    assert "integer" in refusal("delete e.hx a.jpg", 2)
    assert printed_column(2, "search e.hx 0000") == ["1"]


def test_vectors_are_searched_as_the_library_does(learned):
    distances, ids = hi.open("v.hx").search(VECTORS[:3], k=4)
    printed = np.array(printed_rows("search v.hx q.npy -k 4"), int)
    assert np.array_equal(printed[:, 2:], np.column_stack([ids.ravel(), distances.ravel()]))
    hexes = run("encode v.hx q.npy --queries").stdout
    assert printed_rows("search v.hx - -k 4", hexes) == printed_rows("search v.hx q.npy -k 4")
    np.save("wide.npy", np.ones((1, 11)))
    assert "11 dimensions" in refusal("search v.hx wide.npy")
    assert "36" in run("info v.hx").stdout


@pytest.mark.parametrize("source", ["v.zarr", ""])
@pytest.mark.parametrize("output", ["c.npy", "c.zarr", "c.txt", "c.csv", "c.TSV"])
def test_encode_writes_codes_that_read_back(learned, source, output):
    expected = hi.open("v.hx").hasher.transform(VECTORS)
    for _ in range(2):
        run(f"encode v.hx {source} -o {output} --ids-output ids.txt --overwrite")
    assert np.array_equal(hi.open_codes(output, n_bits=36).read(0, 300), expected)
    assert Path("ids.txt").read_text().split() == ["id", *map(str, range(300))]
    if output in ("c.npy", "c.zarr"):
        stored = np.load(output) if output == "c.npy" else zarr.open_array(output)[:]
        assert stored.dtype == np.uint8 and np.array_equal(stored, expected)


def test_encode_replaces_nothing_that_it_should_not(learned):
    assert "did not write" in refusal("encode v.hx q.npy -o v.zarr --overwrite")
    np.save("bad.npy", np.full((1, 10), np.nan))
    refusal("encode v.hx bad.npy -o q.npy --overwrite")
    assert np.array_equal(np.load("q.npy"), VECTORS[:3])
    assert not list(Path().glob(".*"))


def test_the_ids_do_not_replace_the_codes(photos):
    assert "a file each" in refusal("encode p.hx -o c.txt --ids-output p.hx/../c.txt")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_an_output_does_not_replace_a_pipe(photos):
    os.mkfifo("ids")
    assert "a pipe" in refusal("encode p.hx -o c.txt --ids-output ids --overwrite")
    assert Path("ids").is_fifo()


def test_the_demo_finds_what_it_promises():
    output = run("demo").stdout
    assert "$ hashindex build vectors.zarr" in output
    hits = [line.split() for line in output.splitlines()[-12:]]
    assert [(query, id_) for query, rank, id_, _ in hits if rank == "1"] == [(i, i) for i in "012"]
    assert not list(Path().iterdir())


def loaded_by(line):
    script = (
        "import sys; from hashindex.cli.main import main; "
        "main(standalone_mode=False); print(*sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script, *line.split()], text=True)
    return set(output.splitlines()[-1].split())


def test_only_what_is_used_is_imported(photos):
    assert not {"numpy", "numba"} & loaded_by("build --help")
    assert not {"zarr", "tqdm", "pyarrow", "h5py", "fsspec"} & loaded_by("search p.hx 0000")


def test_compiling_is_announced_once(capsys):
    with status.compile_notice():
        for name in ("one", "two"):
            logging.getLogger("hashindex.compile").info("compiling %s", name)
    assert capsys.readouterr().err.count("Compiling") == 1


def test_progress_shows_only_on_a_terminal(capsys, monkeypatch):
    monkeypatch.setattr(status, "_QUIET_SECONDS", 0)
    for terminal in (False, True):
        monkeypatch.setattr(sys.stderr, "isatty", lambda answer=terminal: answer)
        with status.progress_bars() as progress:
            progress("encoding", 1, 2)
        assert ("encoding" in capsys.readouterr().err) == terminal


def test_standard_input_is_answered_at_once_and_a_closed_pipe_ends_quietly(photos):
    run("search p.hx -", "0000\n")  # compiles
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        [*COMMAND, "search", "p.hx", "-", "-k", "1"], bufsize=0, **pipes
    ) as child:
        child.stdin.write(b"ff00\n")
        assert child.stdout.readline().startswith(b"query")
        assert child.stdout.readline() == b"0\t1\td.jpg\t0\n"
        child.stdout.close()
        child.stdin.write(b"0000\n")
        assert (child.wait(30), child.stderr.read()) == (0, b"")


@needs_data
def test_known_answers_for_pdq():
    run(f"build {DATA}/pdq/haystack.txt pdq.hx")
    counts = [
        len(printed_rows(f"search pdq.hx {DATA}/pdq/needles.txt -r {r}")) for r in (0, 31, 64)
    ]
    assert counts == [50, 250, 352]


@needs_data
def test_known_answers_for_video_frames():
    first, *others = sorted((DATA / "vpdq").glob("*.txt"))
    run(f"build {first} frames.hx")
    for path in others:
        run(f"add frames.hx {path}")
    assert len(hi.open("frames.hx")) == 7_069
    assert len(printed_rows("duplicates frames.hx -r 31")) == 109_169
    assert len(set(printed_column(0, "duplicates frames.hx -r 31 --groups"))) == 638


@needs_data
@pytest.mark.parametrize(
    "source, shape",
    [
        ("siftsmall/siftsmall_base.fvecs", (10_000, 128)),
        ("formats/siftsmall_learn_256pts.fbin", (256, 128)),
        ("formats/10x-10k-subset.zarr", (10_000, 1_000)),
        ("formats/opensearch_knn_data.hdf5 --array test", None),
    ],
)
def test_real_files_build_and_find_themselves(source, shape):
    run(f"build {DATA}/{source} real.hx --method lsh --bits 64")
    index = hi.open("real.hx")
    assert shape in (None, (len(index), index.hasher.n_features_in_))
    assert printed_column(3, f"search real.hx {DATA}/{source} -k 1") == ["0"] * len(index)


def test_add_finds_the_attributes_in_its_table(photos):
    Path("new.csv").write_text("size,hash,file,kind,year\n4,0001,e.jpg,12,2030\n")
    run("add p.hx new.csv")
    assert printed_column(2, "search p.hx 0000 --where year=2030 --where kind=12") == ["e.jpg"]
    assert "'year' cannot be read from -" in refusal("add p.hx -", 2, "0002,f.jpg\n")


def test_swapped_arguments_are_told_as_such(photos):
    assert "SOURCE, then INDEX" in refusal("build new.hx photos.csv --overwrite")
    assert "INDEX first" in refusal("search photos.csv p.hx")
    assert "is an index" in refusal("build p.hx new.hx")
    assert Path("photos.csv").read_text() == PHOTOS


def test_a_short_argument_is_a_code_only_with_0x(photos):
    for line in ("search p.hx 010", "search p.hx 0100 5", "search p.hx photos.csv 5"):
        assert "codes of 16 bits have 4" in refusal(line)
    assert printed_column(2, "search p.hx 0x100 -r 0") == ["b,c.jpg"]


def test_conditions_written_as_in_sql(photos):
    assert printed_column(2, "search p.hx 0000 --where \"kind='dog','cat, big'\"") == [
        "b,c.jpg",
        "007",
    ]
    assert "of its own" in refusal("search p.hx 0000 --where 'kind=cat and year>2000'", 2)


def test_vectors_given_to_an_index_of_codes(photos):
    np.save("v.npy", VECTORS)
    assert "these are vectors" in refusal("search p.hx v.npy")


def test_ctrl_c_ends_without_a_traceback(photos, monkeypatch):
    def interrupted(*args, **options):
        raise KeyboardInterrupt

    monkeypatch.setattr(hi.Index, "iter_duplicates", interrupted)
    assert run("duplicates p.hx -r 1", status=130).stderr.strip() == "Interrupted."


def test_encoding_in_the_library_refuses_the_wrong_objects(photos):
    index = hi.open("p.hx")
    with pytest.raises(hi.InputError, match=r"index\.hasher"):
        hi.encode(index, VECTORS, "out.npy")
    with pytest.raises(hi.InputError, match="an open index"):
        hi.export_codes("p.hx", "out.npy")
    with pytest.raises(hi.InputError, match="binary mode"):
        hi.export_codes(index, io.StringIO())


def test_zarr_output_joins_batches_into_chunks(monkeypatch):
    monkeypatch.setattr("hashindex.export.codes._CHUNK_BYTES", 14)
    codes = np.arange(50, dtype=np.uint8).reshape(25, 2)
    index = hi.build_from_codes(codes, "c.hx")
    monkeypatch.setattr("hashindex.store.columns.BATCH_ROWS", 64)
    index.add(np.tile(codes, (7, 1)))
    hi.export_codes(index, "c.zarr")
    assert np.array_equal(zarr.open_array("c.zarr")[:], np.tile(codes, (8, 1)))


@pytest.fixture
def days():
    """A row for each day from February to April, with and without a time."""
    dates = np.arange("2024-02-01", "2024-05-01", dtype="datetime64[D]").astype(str).tolist()
    attributes = {"taken": dates, "at": [f"{date}T10:30:00" for date in dates]}
    attributes["path"] = ["../a.jpg", "a..b", "wait...", "black or white"] + [""] * 86
    hi.build_from_codes(["0000"] * len(dates), "d.hx", ids=dates, attributes=attributes)
    return dates


@pytest.mark.parametrize("name", ["taken", "at"])
@pytest.mark.parametrize(
    "ends, first, stop",
    [
        ("2024-03-01..2024-03-31", 29, 60),
        ("'2024-03-01 .. 2024-03-01'", 29, 30),
        ("2024-03..2024-03", 29, 60),
        ("2024-04-29..", 88, 90),
        ("..2024-02-02", 0, 2),
    ],
)
def test_a_range_of_iso_dates_holds_both_ends(days, name, ends, first, stop):
    assert printed_column(2, f"search d.hx 0000 -r 0 --where {name}={ends}") == days[first:stop]


def test_other_text_with_two_dots_is_a_value_or_is_refused(days):
    for row, value in enumerate(["../a.jpg", '"a..b"', "wait...", "black or white"]):
        assert printed_column(2, f"search d.hx 0000 --where 'path={value}'") == [days[row]]
    for value in ("a..b", "01.03.2024..31.03.2024", "2024-03-01..soon", "2024/03/01..2024/03/31"):
        assert "ISO dates" in refusal(f"search d.hx 0000 --where taken={value}", 2)
    assert "swap" in refusal("search d.hx 0000 --where taken=2024-03-31..2024-03-01", 2)


@pytest.mark.parametrize(
    "condition",
    [
        "year=2020 or size>5",
        "year=2020 OR year=2021",
        "(year=2020) or (size>5)",
        "year=2020||size>5",
        'kind="cat" or year!=2020',
        "kind=cat or colour=red",
        "year=2020 and kind=cat or size>5",
    ],
)
def test_an_or_is_not_advised_to_become_an_and(photos, condition):
    message = refusal(f"search p.hx 0000 --where '{condition}'", 2)
    assert "joined with 'or'" in message and "of its own" not in message


@pytest.mark.parametrize(
    "line, status, message",
    [
        ("search p.hx 0000 >&-", 1, "standard output is closed"),
        ("info p.hx >&-", 1, "standard output is closed"),
        ("search p.hx - <&-", 1, "standard input is closed"),
        ("search p.hx 0000 >/dev/full", 1, "No space left"),
        ("delete p.hx a.jpg >&- <&-", 0, "Deleted 1 row"),
        ("search p.hx 0000 >/dev/null 2>&-", 0, ""),
    ],
)
@pytest.mark.skipif(sys.platform != "linux", reason="needs sh and /dev/full")
def test_a_closed_or_full_stream_is_told_in_one_line(photos, line, status, message):
    child = subprocess.run(f"{shlex.join(COMMAND)} {line}", shell=True, stderr=subprocess.PIPE)
    lines = [line for line in child.stderr.decode().splitlines() if "Compiling" not in line]
    assert child.returncode == status and len(lines) == bool(message)
    assert message in "".join(lines)


def test_the_id_column_of_queries_is_no_dimension():
    rows = (f"{i},{x:.3f},{y:.3f}\n" for i, (x, y) in enumerate(VECTORS[:, :2]))
    Path("v.csv").write_text("sku,x,y\n" + "".join(rows))
    run("build v.csv v.hx --id-column sku --method lsh --bits 8")
    assert len(printed_rows("search v.hx v.csv --id-column sku -k 1")) == len(VECTORS)
