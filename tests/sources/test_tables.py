"""Tables as people keep them: which columns are read, and how they meet the index's rows."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from commands import refusal, run

import hashindex as hi
from hashindex.errors import InputError

A, B, C = HASHES = ["c3d4e1f0a5968778", "00ff00ff00ff00f0", "9f172786e71f1e00"]
NAMES = ["a.jpg", "b.jpg", "c.jpg"]
VECTORS = np.arange(12, dtype=np.float32).reshape(3, 4) ** 2


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(name, *lines):
    Path(name).write_text("\n".join(lines))
    return name


def passing(index, **where):
    return sorted(index.radius_search(A, 64, where=where).ids)


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_attributes_from_another_table_follow_its_ids(ending):
    def build(files, models):
        frame = pd.DataFrame({"file": files, "model": models})
        getattr(frame, f"to_{ending}")(f"exif.{ending}", index=False)
        attributes = {"camera": hi.ColumnFile(f"exif.{ending}", "model")}
        return hi.build_from_codes(HASHES, "i", ids=NAMES, attributes=attributes, overwrite=True)

    index = build(["c.jpg", "z.jpg", "a.jpg", "b.jpg"], ["Sony", "Leica", "Canon", "Nikon"])
    assert [passing(index, camera=model) for model in ("Canon", "Sony")] == [["a.jpg"], ["c.jpg"]]
    with pytest.raises(InputError, match="no row for the id 'b"):
        build(["c.jpg", "z.jpg", "a.jpg"], list("xyz"))
    with pytest.raises(InputError, match="several rows for the id 'a"):
        build([*NAMES, "a.jpg"], list("wxyz"))


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["Details,Values,", "id,sku,birth year", "1,3,2002", "2,2,2001", "3,1,2000"], [1]),
        (["user_id,birth year,year", "3,2000,1", "2,2001,2000", "1,2002,1"], [1]),
        (["sku,birth year", "003,2002", "002,2001", "001,2000"], None),
    ],
)
def test_another_table_is_matched_by_the_title_of_the_ids(lines, expected):
    rows = saved("a.csv", "phash,sku", f"{A},1", f"{B},2", f"{C},3")
    codes, attributes = hi.open_codes(rows, id_column="sku"), {"birth year": saved("b.csv", *lines)}
    if expected is None:
        with pytest.raises(InputError, match="no row for the id 1"):
            hi.build_from_codes(codes, "i", attributes=attributes)
    else:
        index = hi.build_from_codes(codes, "i", attributes=attributes)
        assert passing(index, **{"birth year": 2000}) == expected


def test_a_guess_at_the_ids_replaces_no_numbered_row():
    index = hi.build_from_codes(HASHES, "i")
    assert index.add(saved("a.csv", f"{A},1"), replace=True).tolist() == [3]


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([{"id": "a"}, {"id": None}], "line 2 .* no id"),
        ([{}, {"id": "b"}], "line 1 .* no id"),
        ([{}] * 100 + [{"id": "b"}], "'id', which its first records lack"),
        ([{"id": "a", "text": "x\n" * 90_000}, {"id": "b", "hash": "oops"}], "line 2 .* not hex"),
    ],
)
def test_a_bad_json_record_is_named(records, message):
    lines = [json.dumps({"hash": A} | record) for record in records]
    with pytest.raises(InputError, match=message):
        hi.open_codes(saved("a.jsonl", *lines))


def test_a_frame_of_numbers_keeps_every_dimension_whatever_its_titles():
    frame = pd.DataFrame(VECTORS, ["a", "a", "b"], ["code", "key", "hexane", "bits"])
    source = hi.open_vectors(frame.astype({"code": int}))
    assert np.array_equal(source.read(0, 3), VECTORS) and source.ids is None


def test_an_add_reads_the_columns_that_the_build_read():
    first = saved("first.csv", "id,file,phash,room", f"1,a,{A},007", f"2,b,{B},008")
    codes = hi.open_codes(first, id_column="file")
    index = hi.build_from_codes(codes, "i", attributes={"room": first})
    more = saved("more.csv", "id,file,phash,room", f"3,c,{C},12")
    with pytest.raises(InputError, match="came from the column 'file'"):
        index.add(more)
    index.add(hi.open_codes(more, id_column="file"))
    assert passing(index, room="12") == ["c"]


def test_an_attribute_is_not_guessed_to_be_the_ids():
    saved("a.csv", "phash,camera", f"{A},Sony", f"{B},Canon")
    assert "row numbers" in run("build a.csv i --attribute camera").stderr
    assert run("add i a.csv --replace").exit_code == 0
    assert passing(hi.open("i"), camera="Canon") == [1, 3]
    saved("b.csv", "image_id,phash,year", f"2,{A},2020", f"0,{B},2020")
    assert "column 'image_id'" in run("build b.csv j").stderr
    saved("c.csv", f"pdq {A}", f"pdq {B}")
    assert "--id-column" in run("build c.csv k", status=1).stderr


@pytest.mark.parametrize("short", [C[:9], C[:15], "404"])
def test_an_index_pads_no_short_hash_unasked(short):
    index = hi.build_from_codes(HASHES, "i")
    for call in (index.add, index.search):
        with pytest.raises(InputError, match=r"line 2 .* leading zeros"):
            call(saved("more.txt", A, short))
    padded = [A, short.zfill(16)]
    for asked in ([A, f"0x{short}"], hi.open_codes("more.txt", n_bits=64, layout="hex")):
        assert np.array_equal(index.search(asked).distances, index.search(padded).distances)


@pytest.mark.parametrize("form", ["tsv", "csv", "jsonl"])
def test_hits_and_exported_codes_can_be_read_back(form):
    index = hi.build_from_codes(dict(zip(NAMES, HASHES, strict=True)), "i")
    hi.export_codes(index, f"out.{form}")
    assert hi.build_from_codes(f"out.{form}", "j").search(HASHES, 1).ids.ravel().tolist() == NAMES
    run("delete j --ids -", run(f"search i {B} -r 0 --format {form}").stdout)
    assert passing(hi.open("j")) == ["a.jpg", "c.jpg"]


def test_a_float32_attribute_matches_the_numbers_that_it_prints_as():
    index = hi.build_from_codes(HASHES, "i", attributes={"score": np.float32([0.1, 0.7, 2**24])})
    index.add([A], attributes={"score": [0.1]})
    for tenth in (0.1, np.float32(0.1), float(np.float32(0.1)), (None, 0.1), [0.1, 1e300]):
        assert passing(index, score=tenth) == [0, 3]
    assert passing(index, score=(0.7, 1e300)) == [1, 2]
    assert len(run(f"search i {A} --where score>0.1").stdout.splitlines()) == 3
    index.add([A], attributes={"score": [1 / 3]})
    assert passing(index, score=1 / 3) == [4]
    with pytest.raises(InputError, match="exactly"):
        index.add([A], attributes={"score": [1e300]})


def test_gaps_in_numbers_match_nothing_and_placeholders_are_refused():
    table = saved("a.csv", "file,phash,year", f"a,{A},2020", f"b,{B},", f"c,{C},999")
    index = hi.build_from_codes(table, "i", attributes={"year": table})
    assert passing(index, year=(2000, None)) == ["a"]
    assert index.add(saved("b.csv", "file,phash,year", f"d,{A},")).tolist() == ["d"]
    saved(table, "file,phash,year", f"a,{A},2020", f"b,{B},unknown", f"c,{C},999")
    with pytest.raises(InputError, match="'unknown' among numbers"):
        hi.build_from_codes(table, "j", attributes={"year": table})


def test_a_condition_on_text_that_reads_two_ways_is_refused():
    index = hi.build_from_codes(HASHES, "i", attributes={"month": ["01", "09", "12"]})
    with pytest.raises(InputError, match="two values"):
        passing(index, month=("01", "12"))
    assert passing(index, month=slice("01", "09")) == [0, 1]
    assert "holds text" in run(f"search i {A} --where month=1..9", status=2).stderr


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"id": NAMES, "emb": list(VECTORS), "lang": "en", "text_hash": "ff"}),
        pd.DataFrame(VECTORS).assign(doc_id=NAMES),
        pd.DataFrame(VECTORS, index=NAMES),
        pd.Series(list(VECTORS), NAMES),
        pa.table({"id": NAMES, "values": VECTORS.tolist()}),
    ],
)
def test_a_data_frame_gives_its_vectors_and_ids(frame):
    source = hi.open_vectors(frame)
    assert np.array_equal(source.read(0, 3), VECTORS) and source.ids.tolist() == NAMES


def test_a_data_frame_gives_its_hashes_and_ids():
    frame = pd.DataFrame({"file": NAMES, "phash": HASHES, "year": 2020})
    for given in (frame, pd.Series(HASHES, NAMES)):
        index = hi.build_from_codes(given, "i", overwrite=True)
        assert index.search(HASHES, 1).ids.ravel().tolist() == NAMES


def test_an_unclear_table_is_refused():
    pd.DataFrame({"first": list(VECTORS), "bbox": list(VECTORS)}).to_parquet("a.parquet")
    assert "--array" in refusal("build a.parquet i")
    with pytest.raises(InputError, match="several columns"):
        hi.open_vectors(pd.DataFrame({"phash": HASHES, "bbox": list(VECTORS)}))
    with pytest.raises(InputError, match="several columns"):
        hi.open_vectors(pd.DataFrame(VECTORS).assign(lang="en"))
