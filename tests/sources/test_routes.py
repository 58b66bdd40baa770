"""One table gives one index, whichever format, library or number of files brings it."""

import datetime as dt
import json
import logging
import os
import uuid
from pathlib import Path

import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse
from commands import refusal, run

import hashindex as hi
from hashindex.errors import InputError, SourceChangedError, StorageError
from hashindex.sources.io import spool
from hashindex.sources.tables import text

A, B, C = HASHES = ["c3d4e1f0a5968778", "00ff00ff00ff00f0", "9f172786e71f1e00"]
NAMES = ["a.jpg", "b.jpg", "c.jpg"]
VECTORS = np.arange(12, dtype=np.float32).reshape(3, 4) ** 2 / 4
MANY = np.random.default_rng(0).standard_normal((240, 4)).astype(np.float32)


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch, skip_syncing):
    monkeypatch.chdir(tmp_path)


def saved(name, *lines):
    Path(name).write_text("\n".join(lines), "utf-8")
    return name


def parquet(table, name="a.parquet"):
    Path(name).parent.mkdir(exist_ok=True)
    pq.write_table(pa.table(table), name)
    return name


def contents(source):
    return source.read(0, source.n_rows).tolist(), source.ids and source.ids.tolist()


def ids_of(source):
    return None if source.ids is None else source.ids.tolist()


def attribute(values):
    index = hi.build_from_codes(HASHES, "i", attributes={"x": values}, overwrite=True)
    return index.get([0, 1, 2])["x"].to_pylist()


def random_table(rng, kind):
    n = int(rng.integers(3, 300))

    def with_gaps(values):
        return [None if row and rng.random() < 0.2 else value for row, value in enumerate(values)]

    def words():
        return ["w" + "".join(rng.choice(list("ab ,;\"\n#é'"), 6)) + "w" for _ in range(n)]

    vectors = rng.standard_normal((n, 5)).astype(np.float32).astype(float)
    columns = {
        "hashes": {"phash": [rng.bytes(8).hex() for _ in range(n)]},
        "lists": {"embedding": vectors.tolist()},
        "dimensions": {f"d{i}": column.tolist() for i, column in enumerate(vectors.T)},
    }[kind]
    numbers = rng.permutation(n).tolist()
    ids = numbers if rng.random() < 0.5 else [f"{w}{i}" for i, w in enumerate(words())]
    attributes = {
        "count": with_gaps(rng.integers(-(2**62), 2**62, n).tolist()),
        "score": with_gaps(rng.standard_normal(n).tolist()),
        "seen": with_gaps((rng.random(n) < 0.5).tolist()),
        "day": with_gaps([dt.date(2020, 1, 1) + dt.timedelta(i) for i in numbers]),
        "at": with_gaps([dt.datetime(2020, 1, 1, 1) + dt.timedelta(0, i, 5) for i in numbers]),
        "note": words(),
        "tags": with_gaps([["news", "it's, so"][: i % 3] for i in numbers]),
    }
    others = list(({"doc_id": ids} | attributes).items())
    rng.shuffle(others)
    return pa.table(dict(others[:3]) | columns | dict(others[3:])), ids, list(attributes)


def write_text(table, path):
    rows = table.to_pylist()
    if path.endswith("jsonl"):
        saved(path, *(json.dumps(row, default=str) for row in rows))
    else:
        frame = pd.DataFrame(rows, dtype=object)
        frame.to_csv(path, sep="\t" if path.endswith("tsv") else ",", index=False)
    return path


def routes(table):
    yield from (table, pl.from_arrow(table), table.to_pandas(types_mapper=pd.ArrowDtype))
    yield table.to_pandas(integer_object_nulls=True).set_index("doc_id")
    for ending in ("parquet", "csv", "tsv", "jsonl"):
        write = parquet if ending == "parquet" else write_text
        yield write(table, f"whole.{ending}")
        Path(ending).mkdir()
        size = -(-len(table) // 11)
        for number, start in enumerate(range(0, len(table), size)):
            write(table[start : start + size], f"{ending}/part-{number}.{ending}")
        yield ending


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", ["hashes", "lists", "dimensions"])
def test_a_random_table_gives_the_same_index_by_every_route(kind, seed, monkeypatch):
    monkeypatch.setattr(text, "_BLOCK_BYTES", 2**12 if seed else 2**20)
    monkeypatch.setattr(spool, "_IN_MEMORY_BYTES", 2**10 if seed else 2**24)
    table, ids, names = random_table(np.random.default_rng([seed, len(kind)]), kind)
    if kind == "hashes":
        build, options = hi.build_from_codes, {}
        codes = np.array([list(bytes.fromhex(value)) for value in table["phash"].to_pylist()])
    else:
        dimensions = [table[f"d{i}"] for i in range(5)] if kind == "dimensions" else None
        rows = np.array(dimensions).T if dimensions else np.array(table["embedding"].to_pylist())
        build, options = hi.build, {"hasher": hi.LSH(64).fit(rows)}
        codes = options["hasher"].transform(rows)
    for route in routes(table):
        index = build(route, "i", attributes=names, overwrite=True, **options)
        ((found_ids, found_codes),) = index.iter_codes()
        assert found_ids.tolist() == ids and np.array_equal(found_codes, codes), route
        assert index.get(ids, names).select(names).to_pylist() == table.select(names).to_pylist()


@pytest.mark.parametrize("ending", ["npy", "parquet"])
def test_shards_are_one_source_in_natural_order(ending):
    Path("s").mkdir()
    paths = [f"s/part-{number}.{ending}" for number in range(13)]
    for path, rows in zip(paths, np.split(MANY, [20, *range(20, 240, 20)]), strict=True):
        column = pa.FixedSizeListArray.from_arrays(rows.ravel(), 4)
        np.save(path, rows) if ending == "npy" else parquet({"v": column}, path)
    saved("s/_SUCCESS"), saved("s/README.txt", "notes"), saved(f"s/.part-0.{ending}")
    for given in ("s", f"s/*.{ending}", paths, list(map(Path, paths))):
        source = hi.open_vectors(given)
        assert np.array_equal(source.read(0, 240), MANY)
        assert np.array_equal(source.read(20, 45), MANY[20:45])
        assert np.array_equal(source.take(np.arange(3, 240, 7), 2**25), MANY[3::7])
    index = hi.build("s", "i", hasher=hi.LSH(32))
    Path(f"s/later.{ending}").write_bytes(Path(paths[0]).read_bytes())
    assert index.search(MANY[100], 1, rerank=240).ids.tolist() == [[100]]
    Path(paths[3]).write_bytes(Path(paths[0]).read_bytes())
    with pytest.raises(SourceChangedError):
        index.search(MANY[100], 1, rerank=240)


def test_shards_that_disagree_are_refused_by_name():
    np.save("0.npy", MANY), np.save("1.npy", MANY[:, :3])
    saved("0.csv", "id,hash", f"a,{A}"), saved("1.csv", "hash,id", f"{B},b")
    parquet({"v": MANY.tolist()}, "0.parquet"), parquet({"v": MANY[:, :3].tolist()}, "1.parquet")
    parquet({"w": MANY.tolist()}, "2.parquet"), parquet({"v": NAMES}, "3.parquet")
    others = ["1.npy", "1.parquet", "2.parquet", "3.parquet"]
    for pair in (*([f"0{Path(each).suffix}", each] for each in others), ["0.npy", "1.parquet"]):
        with pytest.raises(InputError, match=pair[1]):
            contents(hi.open_vectors(pair))
    with pytest.raises(InputError, match=r"1\.csv has 'hash', 'id'"):
        hi.open_codes("*.csv")
    with pytest.raises(InputError, match="does not exist"):
        hi.open_vectors("*.fvecs")


@pytest.mark.parametrize("first", [[], [""], ["id,a,b"]])
def test_a_first_shard_may_have_no_rows(first):
    saved("0.csv", *first), saved("1.csv", "id,a,b", "x,0.5,1.5", "y,2.5,3.5")
    assert contents(hi.open_vectors("*.csv")) == ([[0.5, 1.5], [2.5, 3.5]], ["x", "y"])


def test_csv_and_json_lines_are_not_mixed():
    shards = saved("a.csv", "id,hash", f"a,{A}"), saved("b.jsonl", f'{{"id": "b", "hash": "{B}"}}')
    for given in (shards, shards[::-1]):
        with pytest.raises(InputError, match=r"b\.jsonl and a\.csv differ in format"):
            hi.open_codes(given)


def test_the_command_line_builds_from_shards_and_adds_one():
    for number, rows in enumerate(np.split(MANY, 3)):
        ids = [f"{number}-{i}" for i in range(80)]
        table = {"docid": ids, "vector": rows.tolist(), "part": [number] * 80}
        parquet(table, f"{'s' if number < 2 else 't'}/{number}.parquet")
    assert "'vector'" in run("build s i --method lsh --attribute part").stderr
    run("add i t")
    assert hi.open("i").get(["0-1", "2-5"])["part"].to_pylist() == [0, 2]


@pytest.mark.parametrize(
    ("index", "expected"),
    [
        (pd.Index([7, 3, 5], name="id"), [7, 3, 5]),
        (pd.RangeIndex(10, 13, name="sku"), [10, 11, 12]),
        (pd.Index(NAMES), NAMES),
        (pd.MultiIndex.from_arrays([[1, 1, 2], [1, 2, 1]]), None),
        (pd.Index([7, 3, 5]), None),  # what is left after a filter
    ],
)
def test_a_pandas_index_names_the_rows(index, expected):
    for frame in (pd.DataFrame({"v": list(VECTORS)}), pd.DataFrame(VECTORS, columns=list("wxyz"))):
        frame.set_axis(index).to_parquet("a.parquet")
        for given in (frame.set_axis(index), "a.parquet", pq.read_table("a.parquet")):
            source = hi.open_vectors(given)
            assert np.array_equal(source.read(0, 3), VECTORS) and ids_of(source) == expected


def test_hex_ids_beside_embeddings_are_no_hashes(caplog):
    records = ({"id": h, "embedding": v} for h, v in zip(HASHES, VECTORS.tolist(), strict=True))
    saved("a.jsonl", *map(json.dumps, records))
    run("build a.jsonl i --method lsh")
    assert hi.open("i").search(VECTORS, 1, rerank=3).ids.ravel().tolist() == HASHES
    with caplog.at_level(logging.INFO, "hashindex"):
        hi.open_vectors("a.jsonl")
    assert "rows: column 'embedding'; ids: column 'id'" in caplog.text
    with pytest.raises(InputError, match="vectors"):
        hi.open_codes("a.jsonl")


@pytest.mark.parametrize(
    "columns",
    [
        {"docid": NAMES, "contents": list("xyz")},
        {"url": list("xyz"), "doc_id": NAMES},
        {"image": [{"path": "x"}] * 3, "image_id": NAMES},
        {"user_id": [1, 1, 2], "image_id": NAMES},
    ],
)
def test_the_id_column_is_found_by_type_and_then_by_title(columns):
    assert ids_of(hi.open_vectors(parquet(columns | {"vector": VECTORS.tolist()}))) == NAMES


def test_text_beside_vectors_is_no_id_and_two_ids_are_refused():
    assert hi.open_vectors(parquet({"text": NAMES, "vector": VECTORS.tolist()})).ids is None
    parquet({"user_id": [1, 2, 3], "image_id": NAMES, "phash": HASHES})
    assert "--id-column" in refusal("build a.parquet i")


def test_uuids_are_ids_as_text():
    ids = [uuid.UUID(int=number) for number in range(3)]
    column = pa.array([each.bytes for each in ids], pa.uuid())
    for given in (parquet({"id": column, "phash": HASHES}), pd.DataFrame({"id": ids, "h": HASHES})):
        assert ids_of(hi.open_codes(given)) == list(map(str, ids))
    assert hi.build_from_codes(HASHES, "i", ids=ids).search(B, 1).ids.item() == str(ids[1])


LARGE = 1_700_000_000_000_000_001


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (pl.Series([LARGE, None, LARGE + 1]), [LARGE, None, LARGE + 1]),
        (pd.Series([LARGE, None, 1], dtype="Int64"), [LARGE, None, 1]),
        (pa.array([LARGE, None, 1]), [LARGE, None, 1]),
        (pd.Series(["a", None, "c"], dtype="category"), ["a", None, "c"]),
        (np.ma.masked_equal([1, 0, 3], 0), [1, None, 3]),
        (["a", None, "caf\xe9" * 2_000], None),
        ([1.5, None, 2.5], None),
        ([["x", "y"], [], None], None),
        ([dt.datetime(2024, 3, 1, 12), None, dt.datetime(1999, 1, 1)], None),
    ],
)
def test_an_attribute_keeps_its_values_and_its_gaps(values, expected):
    assert attribute(values) == (expected or values)


def test_values_of_no_one_type_are_json():
    for values in ([{"a": 1}, {"b": [2]}, "c"], [0.5, LARGE, 2]):
        assert list(map(json.loads, attribute(values))) == values


def test_a_nan_that_parquet_stored_as_null_is_missing():
    pd.DataFrame({"x": [1.5, np.nan, 3.0]}).to_parquet("a.parquet")
    assert attribute("a.parquet") == [1.5, None, 3.0]


def test_a_json_key_may_first_appear_late():
    saved("a.jsonl", *[json.dumps({"hash": A})] * 150, json.dumps({"hash": B, "tags": ["new"]}))
    index = hi.build_from_codes("a.jsonl", "i", attributes=["tags"])
    assert index.get([0, 150])["tags"].to_pylist() == [None, ["new"]]


@pytest.mark.parametrize(
    ("early", "late"),
    [
        (["2024-03-01"], ["2024-03-02 10:00:00"]),
        ({"on": "2024-03-01"}, {"on": "2024-03-02"}),
        ({"a": 1}, {"a": 2}),
        (0.5, LARGE),
        ([0.5], [LARGE]),
    ],
)
def test_json_lines_keep_what_pyarrow_would_change(early, late):
    saved("a.jsonl", *(json.dumps({"hash": A, "x": value}) for value in [early] * 150 + [late]))
    index = hi.build_from_codes("a.jsonl", "i", attributes=["x"])
    found = index.get([0, 150])["x"].to_pylist()
    assert [json.loads(v) if isinstance(v, str) else v for v in found] == [early, late]


def test_text_spells_tags_nanoseconds_and_infinity():
    def spelled(*values):
        return attribute(saved("a.csv", "n;x", *(f"{n};{v}" for n, v in enumerate(values))))

    assert spelled("['a' 'b']", '["c", "d\\n"]', "") == [["a", "b"], ["c", "d\n"], None]
    assert spelled("['a']", "[]", "[b]") == ["['a']", "[]", "[b]"]
    assert spelled("1.5", "inf", "-inf") == [1.5, np.inf, -np.inf]
    times = ["2024-03-01", "2024-03-01 10:00:00", "2024-03-01T10:00:00.000000001"]
    assert spelled(*times) == list(map(pd.Timestamp, times))


@pytest.mark.parametrize("title", ["index", "Unnamed: 0", "label", "id"])
def test_a_column_that_is_no_dimension_is_not_read_as_one(title):
    frame = pd.DataFrame(VECTORS, columns=list("wxyz")).assign(**{title: [0.0, 1.0, 2.0]})
    with pytest.raises(InputError, match=f"{title!r} .* no dimension"):
        hi.open_vectors(frame)
    assert hi.open_vectors(frame, attributes=[title]).width == 4
    assert hi.open_vectors(frame, array=list(frame)).width == 5


def test_no_row_of_numbers_passes_for_a_header_or_a_comment():
    with pytest.raises(InputError, match=r"row 0 .* NaN"):
        contents(hi.open_vectors(saved("a.csv", "nan,nan", "0.5,1.5", "2.5,3.5")))
    words = ["the", "of", "#", "#1", "and"]
    saved("a.txt", "# from a model", *(f"{word} 0.5 1.5" for word in words))
    assert ids_of(hi.open_vectors("a.txt")) == words


class Tensor:
    """What torch allows of a bfloat16 tensor that has a gradient."""

    def __init__(self, steps=()):
        self.steps = steps

    def __getattr__(self, name):
        if name not in ("detach", "cpu", "float"):
            raise AttributeError(name)
        return lambda: Tensor((*self.steps, name))

    def is_floating_point(self):
        return True

    def element_size(self):
        return 2

    def __array__(self, dtype=None, copy=None):
        if not {"detach", "float"} <= set(self.steps):
            raise TypeError("Got unsupported ScalarType BFloat16")
        return VECTORS


@pytest.mark.parametrize(
    "make",
    [
        lambda: VECTORS.astype(ml_dtypes.bfloat16),
        Tensor,
        lambda: scipy.sparse.csr_matrix(VECTORS),
        lambda: scipy.sparse.coo_array(VECTORS),
        lambda: parquet({"v": pa.FixedShapeTensorArray.from_numpy_ndarray(VECTORS)}),
        lambda: parquet({"v": pa.array(VECTORS.tolist(), pa.list_view(pa.float32()))}),
        lambda: pa.array(VECTORS.tolist()),
        lambda: pl.Series(VECTORS),
        lambda: pd.DataFrame({"v": list(VECTORS)}).to_csv("a.csv") or "a.csv",
        lambda: pd.DataFrame(VECTORS).to_csv("a.csv") or "a.csv",
        lambda: pd.DataFrame(VECTORS).to_csv("a.csv", index=False, sep=";", decimal=",") or "a.csv",
        lambda: np.savetxt("a.txt", VECTORS) or "a.txt",
        lambda: (
            pd.DataFrame(VECTORS, list("xyz")).to_csv("a.txt", sep=" ", header=False) or "a.txt"
        ),
    ],
)
def test_vectors_come_from_any_library_and_from_text(make):
    source = hi.open_vectors(make())
    assert np.array_equal(source.read(0, source.n_rows), VECTORS)
    assert np.array_equal(source.take(np.array([0, 2]), 2**25), VECTORS[::2])
    assert len(hi.build(source, "i", hasher=hi.LSH(8))) == 3


def test_whole_numbers_in_the_first_rows_do_not_fix_the_type():
    rows = [[1, 2]] * 150 + [[1.5, 2]]
    for given in (pd.DataFrame({"v": rows}), saved("a.jsonl", *(f'{{"v": {r}}}' for r in rows))):
        assert hi.open_vectors(given).read(0, 151).tolist() == rows


def test_a_lazy_frame_is_refused():
    for lazy in (pl.DataFrame(VECTORS).lazy(), pa.table({"v": list(VECTORS)}).to_reader()):
        with pytest.raises(InputError, match="lazy"):
            hi.open_vectors(lazy)


def test_a_bad_number_in_a_table_of_vectors_is_named():
    with pytest.raises(InputError, match=r"line 3 of a\.csv holds 'oops'"):
        hi.open_vectors(saved("a.csv", "x,y", "0.5,1.5", "1.5,oops", "2.5,3.5", "1.5,3.5"))


RAW = [bytes.fromhex(value) for value in HASHES]
SIGNED = np.frombuffer(b"".join(RAW), ">i8").tolist()


@pytest.mark.parametrize(
    "columns",
    [
        {"phash": RAW},
        {"phash": pa.array(RAW, pa.binary_view())},
        {"phash": SIGNED, "score": [0.5, 0.25, 1.5]},
        {"phash": HASHES, "bbox": VECTORS.tolist()},
    ],
)
def test_hashes_in_a_frame_read_as_in_its_file(columns):
    table = pa.table({"file": NAMES} | columns)
    for given in (table, table.to_pandas(), pl.from_arrow(table), parquet(table)):
        assert contents(hi.open_codes(given)) == ([list(raw) for raw in RAW], NAMES)
    assert "3 codes of 64 bits" in run("build a.parquet i").stderr


def test_integers_past_64_bits():
    values = [int(A + B, 16), int(B + C, 16), int(C + A, 16)]
    expected = [list(value.to_bytes(16)) for value in values]
    saved("a.csv", "id,simhash", *(f"{n},{v}" for n, v in zip(NAMES, values, strict=True)))
    saved("a.jsonl", *(json.dumps({"simhash": value}) for value in values))
    for given in ("a.csv", "a.jsonl", list(map(str, values))):
        for options in ({}, {"n_bits": 128}, {"layout": "integers"}):
            assert contents(hi.open_codes(given, **options))[0] == expected
    saved("a.jsonl", *(json.dumps({"simhash": int(value, 16)}) for value in HASHES[::-1]))
    assert contents(hi.open_codes("a.jsonl"))[0] == [list(raw) for raw in RAW[::-1]]


def test_the_lines_of_pdq_give_their_file_names():
    lines = (f"hash={h * 4},norm=128,filename={n}" for h, n in zip(HASHES, NAMES, strict=True))
    assert contents(hi.open_codes(saved("a.txt", *lines))) == ([list(r * 4) for r in RAW], NAMES)


def test_an_image_is_not_taken_for_text():
    Path("cat.jpg").write_bytes(b"\xff\xd8\xff\xe0\0\x10JFIF\0")
    hi.build_from_codes(HASHES, "i")
    assert "is an image" in refusal("search i cat.jpg")


def test_decimal_commas_are_read_unless_they_could_mark_thousands():
    assert attribute(saved("a.csv", "file;x", "a;1,5", "b;", "c;-2")) == [1.5, None, -2]
    with pytest.raises(InputError, match="'1,500' among numbers"):
        attribute(saved("a.csv", "file;x", "a;1,500", "b;2,250", "c;2"))


@pytest.mark.parametrize("title", ["", "id", "notes"])
def test_a_wholly_empty_column_changes_nothing(title):
    lines = (f",{name},{value}" for name, value in zip(NAMES, HASHES, strict=True))
    assert ids_of(hi.open_codes(saved("a.csv", f"{title},file,phash", *lines))) == NAMES


def test_an_empty_column_of_ids_is_named():
    with pytest.raises(InputError, match="no id in the column 'file'"):
        hi.open_codes(saved("a.csv", "file,phash", f",{A}", f",{B}"))


def test_a_bad_line_is_named_by_its_shard():
    for number, last in enumerate([B, "oops", C]):
        saved(f"{number}.csv", "id,hash", "", f"a{number},{A}", f"b{number},{last}")
    with pytest.raises(InputError, match=r"line 4 of 1\.csv"):
        hi.open_codes("*.csv")


def test_a_row_that_is_not_hex_is_never_taken_for_a_second_header():
    for lines in (["hash", "no_hash", A, B], ["id,hash", "x,nohash", f"b,{B}", f"c,{C}"]):
        with pytest.raises(InputError, match="line 2 "):
            hi.open_codes(saved("a.csv", *lines))


def test_a_listed_attribute_is_no_dimension():
    frame = pd.DataFrame(MANY, columns=list("wxyz")).assign(year=range(240))
    index = hi.build(frame[:200], "i", hasher=hi.LSH(32), attributes=["year"])
    index.add(frame[200:])
    assert index.hasher.n_features_in_ == 4 and index.get([230])["year"].to_pylist() == [230]
    with pytest.raises(InputError, match="no column 'month'"):
        hi.build(frame, "j", attributes=["month"])
    with pytest.raises(InputError, match="has no columns"):
        hi.build(MANY, "j", attributes=["year"])


def test_shards_of_one_axis_are_not_joined_into_one_row():
    for number, row in enumerate(VECTORS):
        np.save(f"vector-{number}.npy", row)
        np.save(f"hashes-{number}.npy", np.arange(5, dtype=np.int64))
    with pytest.raises(InputError, match="1-D arrays"):
        hi.open_vectors("vector-*.npy")
    assert hi.open_codes("hashes-*.npy").n_rows == 15


def test_every_shard_of_a_json_list_is_read():
    saved("gone-0.json", "[0]"), saved("gone-1.json", "[2]")
    index = hi.build_from_codes(HASHES, "i")
    assert index.delete(Path("gone-*.json")) == 2
    with pytest.raises(InputError, match="no JSON list"):
        index.delete(Path(saved("other.json", '{"id": 1}')))


def test_shards_in_a_folder_that_cannot_be_listed_are_not_left_out(monkeypatch):
    Path("s/locked").mkdir(parents=True)
    np.save("s/0.npy", MANY), np.save("s/locked/1.npy", MANY)
    scandir = os.scandir

    def denying(path):  # root ignores a folder's mode
        if str(path).endswith("locked"):
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", denying)
    with pytest.raises(StorageError, match="locked: Permission denied"):
        hi.open_vectors("s")


def test_linked_folders_of_shards_are_read_once():
    Path("s").mkdir(), Path("elsewhere").mkdir()
    np.save("s/0.npy", MANY), np.save("elsewhere/1.npy", MANY)
    for name, target in {"more": "../elsewhere", "same": "../elsewhere", "loop": "."}.items():
        Path("s", name).symlink_to(target)
    assert hi.open_vectors("s").n_rows == 2 * len(MANY)
