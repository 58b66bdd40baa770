"""Hashes and ids written as text, as people save and type them."""

import csv
import io
import json
import pickle

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import hashindex as hi
from hashindex.errors import InputError, LimitError
from hashindex.export import delimited
from hashindex.sources.io import spool
from hashindex.sources.open import reopen
from hashindex.sources.tables.columns import open_column

A, B, C = HASHES = ["c3d4e1f0a5968778", "00ff00ff00ff00f0", "9f172786e71f1e00"]
NAMES = ["a.jpg", "b c.jpg", "d.jpg"]
QUICK = settings(
    max_examples=60,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)


@pytest.fixture(autouse=True, params=[0, 2**10], ids=["pyarrow", "few"])
def either_parser(request, monkeypatch):
    """Small texts would otherwise never reach pyarrow."""
    monkeypatch.setattr("hashindex.sources.tables.delimited._FEW_BYTES", request.param)


def hex_rows(source):
    return [row.tobytes().hex() for row in source.read(0, source.n_rows)]


def from_text(text, **options):
    return hi.open_codes(io.BytesIO(text.encode()), **options)


@pytest.mark.parametrize(
    "text",
    [
        f"{A}\n{B}\n{C}\n",
        f"{A}\n{B}\n{C}",
        f"\ufeff{A}\r\n{B}\r\n{C}\r\n",
        f"{A}\r{B}\r{C}\r",
        f"\n# made on Monday, 'quickly\n{A}\n\n   \n{B}\n  # more\n,,\n{C}\n\n",
        f"{A}\n{B}\n{C}\n".upper(),
        f"0x{A}\n0X{B}\n{C}\n",
        f"  {A} \n\t{B}\t\n{C}  \n",
        f"hash\n{A}\n{B}\n{C}\n",
        f"Hashes of 2024, second try\n\nvalue\n{A}\n{B}\n{C}\n",
        f'"{A}"\n"{B}"\n"{C}"\n',
        f"hash={A},100,x\nhash={B}\nhash={C},90,y\n",
        f"0,100,{A},0.000\n1,100,{B},0.033\n2,100,{C},0.067\n",
        f"phash,year\n{A},2020\n{B},2021\n{C},2022\n",
        f"{A},100\n{B},100\n{C},90\n",
        f"taken,phash\n2024-01-01,{A}\n2024-01-02,{B}\n2024-01-03,{C}\n",
        f"Hashes\nphash\n{A}\n{B}\n{C}\n",
        f"Hashes\nImage Hash\n{A}\n{B}\n{C}\n",
        f"Perceptual hashes, from Monday\n2020,{A}\n2020,{B}\n2021,{C}\n",
        f"# one, two\n{A},1\n# three\r\n{B},1\n{C},2\n# four",
        f"Hashes of May, second try\n1,0.5,{A}\n2,0.25,{B}\n3,1.5,{C}\n",
    ],
)
def test_a_list_reads_the_same_however_it_was_saved(text):
    source = from_text(text)
    assert (hex_rows(source), source.width, source.ids) == (HASHES, 64, None)


@pytest.mark.parametrize(
    "heading, row",
    [
        ("", "{id},{hash}"),
        ("", "{hash},{id}"),
        ("", "{hash}  {id}"),
        ("file,hash\n", "{id},{hash}"),
        ("Hash;File Name\n", "{hash};{id}"),
        ("id\tsize\tphash\n", "{id}\t12\t{hash}"),
        ("photo|value\n", "{id}|{hash}"),
        ("My photos,,\n,,\npath,pdq,\n", "{id},{hash},"),
        ('"id","hash"\n', '"{id}","{hash}"'),
        ("id , hash\n", " {id} , 0x{hash} "),
        (",file,hash\n", "7,{id},{hash}"),
        (",image_path,phash,year\n", "7,{id},{hash},2020"),
        ("", "{hash},100,{id}"),
        ("Hashes of May, second try\n", "{id},{hash}"),
        ("Image hashes\n\n", "{hash} {id}"),
        ("file,image hashes\n", "{id},{hash}"),
        ("hash year name\n", "{hash} 2020 {id}"),
        ("", '{{"hash": "{hash}", "size": 1.5, "file": "{id}"}}'),
    ],
)
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_table_gives_its_hashes_and_ids(heading, row, ending):
    rows = [row.format(id=id_, hash=value) for id_, value in zip(NAMES, HASHES, strict=True)]
    source = from_text((heading + "\n".join(rows)).replace("\n", ending))
    assert (hex_rows(source), source.ids.tolist()) == (HASHES, NAMES)


def test_columns_are_chosen_by_name_or_number():
    text = f"Key,pHash,dHash,other\n1,{A},{B},007\n2,{C},{A},8\n"
    with pytest.raises(InputError, match=r"columns 2 and 3 .* 'pHash', 'dHash'"):
        from_text(text)
    assert hex_rows(from_text(text, column="dhash")) == [B, A]
    assert from_text(text, column=2).ids.tolist() == [1, 2]
    assert from_text(text, column="2", id_column="other").ids.tolist() == ["007", "8"]
    assert from_text(text, column=2, id_column="none").ids is None
    with pytest.raises(InputError, match="no column 'ahash'"):
        from_text(text, column="ahash")


@pytest.mark.parametrize(
    "text, message",
    [
        (f"{A}\n\n{B[2:]}\n{C}\n", "line 3 .* 14 digits where others have 16"),
        (f"{B[2:]}\n{A}\n{C}\n", "line 1 .* 14 digits"),
        (f"{A}\r\n{B}\r\n{C[:-1]}g\r\n", "line 3 .* not hex"),
        (f"{A[:-1]}g\n{B}\n{C}\n", "line 1 .* not hex"),
        (f"hash\noops\n{B}\n{C}\n", "line 2 .* not hex"),
        (f"None\n{B}\n{C}\n", "line 1 .* not hex"),
        (f"a.jpg,\nb.jpg,{B}\nc.jpg,{C}\n", "line 1 .* not hex"),
        (f"id,hash\na.jpg,failed\nb.jpg,{B}\nc.jpg,{C}\n", "line 2 .* not hex"),
        (f"id,hash\na.jpg,{A}\nb.jpg\n", "line 3 .* too few fields"),
        (f"hash,id\n{A},a.jpg\n{B},b,c.jpg\n", "line 3 .* more fields"),
        (f"hash,id\n{A},a.jpg\n{B},\n", "line 3 .* no id"),
        (f"id,hash\na.jpg,{A}\n#1.jpg,{B}\n", "line 3 .* comment or a row"),
        (f"0\n{A}\n{B}\n{C}\n", "line 1 .* pandas"),
        (f"hash,file\n{A},a\n#N/A,b\n{C},c\n", "line 3 .* not hex"),
        (f"{A}\n#VALUE!\n{C}\n", "line 2 .* not hex"),
        (f"a.jpg,failed\nb.jpg,{B}\nc.jpg,{C}\n", "line 1 .* not hex"),
        (f"file,file_hash,look\na,{A}{B},{A}\nb,{B}{C},{C}\n", "columns 2 and 3"),
        (f"{bin(int(A, 16))}\n{bin(int(C, 16))}\n", "bin"),
        ("what is this\n", "line 1 .* not hex"),
        ("", "holds no codes"),
        ("id\n1\n2\n", "no column .* looks like hashes"),
        ("file,year\na.jpg,2020\nb.jpg,2021\n", "no column .* looks like hashes"),
        ("9223372036854775807\n1234567890123456789\n", "decimal integers, but could be hex"),
        ("0110100101101001\n1110100101101011\n", "strings of bits, but could be hex"),
    ],
)
def test_a_bad_or_ambiguous_line_is_named(text, message):
    with pytest.raises(InputError, match=message):
        from_text(text)


def test_a_bad_line_far_into_a_file_is_named():
    with pytest.raises(InputError, match="line 150,002 "):
        from_text("hash\r\n" + f"{A}\r\n" * 150_000 + "nonsense\r\n")


@pytest.mark.parametrize("n_digits", [8, 16, 18, 64])
def test_only_hex_digits_pass_at_any_place(n_digits):
    for place, char in enumerate("/:@G`g\x10\x7f" * 8):
        value = ("aB3" * 22)[:n_digits]
        assert hex_rows(hi.open_codes([value])) == [value.lower()]
        damaged = value[: place % n_digits] + char + value[place % n_digits + 1 :]
        with pytest.raises(InputError, match="row 1 "):
            hi.open_codes([value, damaged])


def test_text_that_is_not_utf8_and_endless_lines_are_refused():
    with pytest.raises(InputError, match="not UTF-8"):
        hi.open_codes(io.BytesIO(f"{A}\n".encode("utf-16")))
    with pytest.raises(LimitError, match="line 2 "):
        from_text(f"{A}\n" + "f" * 3_000_000)


def test_an_odd_number_of_digits_gives_that_many_bits():
    source = hi.open_codes(["eb6849933", "eb6849935"])
    first, second = source.read(0, 2)
    assert source.width == 36
    assert np.unpackbits(first ^ second).sum() == 2


def test_lost_leading_zeros_are_restored_when_the_width_is_declared():
    assert hex_rows(from_text(f"{A}\n{B[2:]}\n1\n", n_bits=64)) == [A, B, "0" * 15 + "1"]


@pytest.mark.parametrize("n_bits", [32, 63, 256])
def test_hashes_of_another_length_are_refused(n_bits):
    with pytest.raises(InputError, match=f"64 bits, and {n_bits} are expected"):
        hi.open_codes(A, n_bits=n_bits)


@QUICK
@given(st.data(), st.integers(1, 300))
def test_hex_is_one_big_endian_integer(data, n_bits):
    values = [*data.draw(st.lists(st.integers(0, 2**n_bits - 1), max_size=5)), 2**n_bits - 1]
    expected = np.packbits([[int(bit) for bit in f"{v:0{n_bits}b}"] for v in values], axis=1)
    for written, layout in (
        ([hex(v) for v in values], "hex"),
        ([f"{v:0{n_bits}b}" for v in values], "bits"),
    ):
        source = from_text("\n".join(written), n_bits=n_bits, layout=layout)
        assert np.array_equal(source.read(0, len(values)), expected)
    with pytest.raises(InputError, match="row 0"):
        hi.open_codes([hex(2**n_bits)], n_bits=n_bits)


def test_decimal_integers_are_signed_or_unsigned():
    source = from_text("id,simhash\na,-1\nb,18446744073709551615\nc,255\n")
    assert hex_rows(source) == ["f" * 16, "f" * 16, "0" * 14 + "ff"]
    with pytest.raises(InputError, match="line 2 "):
        from_text("1\n18446744073709551616\n", layout="integers")


def test_hex_in_little_bit_order():
    assert hex_rows(hi.open_codes("0103", bit_order="little")) == ["80c0"]


def test_imagededup_json_and_mappings(tmp_path):
    path, pairs = tmp_path / "hashes.json", dict(zip(NAMES, HASHES, strict=True))
    path.write_text(json.dumps(pairs, indent=1), "utf-8-sig")
    for source in (hi.open_codes(path), hi.open_codes(pairs)):
        assert (hex_rows(source), source.ids.tolist()) == (HASHES, NAMES)
    path.write_text(json.dumps(pairs | {"broken.jpg": None}))
    with pytest.raises(InputError, match=r"entry 'broken\.jpg'"):
        hi.open_codes(path)
    path.write_text(f'{{"a": "{A}",\n"a": "{B}"}}')
    assert hi.open_codes(path).ids.tolist() == ["a", "a"]  # for the index to refuse
    path.write_text(f'{{"a": "{A}",\n"b"')
    with pytest.raises(InputError, match=r"line 2 .* not JSON"):
        hi.open_codes(path)


def test_a_large_list_is_kept_on_disk_and_can_be_reopened(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "_IN_MEMORY_BYTES", 2**12)
    hashes = [
        row.tobytes().hex()
        for row in np.random.default_rng(0).integers(0, 256, (60_000, 8), np.uint8)
    ]
    (path := tmp_path / "big.csv").write_text("".join(f"n{i},{h}\n" for i, h in enumerate(hashes)))
    source = hi.open_codes(path)
    assert hex_rows(source) == hashes
    assert source.ids.tolist() == [f"n{i}" for i in range(60_000)]
    assert reopen(json.loads(json.dumps(source.location()))).fingerprint() == source.fingerprint()
    assert len(pickle.dumps(source)) < 2_000
    assert hex_rows(pickle.loads(pickle.dumps(source))) == hashes
    part = pickle.dumps(source.section(50_000, 50_002))
    assert len(part) < 2_000
    assert pickle.loads(part).read(50_001, 50_002).tobytes().hex() == hashes[50_001]


@pytest.mark.parametrize(
    "file, text, name, expected",
    [
        ("a.txt", "3\n-4\n\n0\n", "ids", [3, -4, 0]),
        ("a.txt", "\ufeffid\r\n3\r\n4", "ids", [3, 4]),
        ("a.txt", "007\n8\n", "ids", ["007", "8"]),
        ("a.txt", "1.10\n1.1\n", "ids", ["1.10", "1.1"]),
        ("a.txt", "9223372036854775808\n1\n", "ids", ["9223372036854775808", "1"]),
        ("a.txt", 'a, b.jpg\n#1.jpg\n"c" d.jpg\n', "ids", ["a, b.jpg", "#1.jpg", '"c" d.jpg']),
        ("a.csv", "photo\n3\n4\n", "ids", [3, 4]),
        ("a.csv", "year;File\n2020;a\n2021;b\n", "ids", ["a", "b"]),
        ("a.csv", "Report\n\nYear,file\n2020,a\n2021,b\n", "year", [2020, 2021]),
        ("a.tsv", "size\tfile\n1.5\ta,b\n-2e3\tc,d\n", "size", [1.5, -2000.0]),
        ("a.txt", "12\n007\n13\nA1\n", "room", ["12", "007", "13", "A1"]),
        ("a.txt", "image\nvideo\n", "kind", ["image", "video"]),
        ("a.txt", "", "ids", []),
        ("a.txt", "query\trank\tid\tdistance\n0\t1\t7\t0\n", "allow", [7]),
        ("a.txt", '{"id":"a,b"}\n{"id":"\'=c"}\n', "ids", ["a,b", "'=c"]),
        ("a.csv", "Hashes, of Monday\nfile,hash,year\na,ff,2020\n", "year", [2020]),
        ("a.csv", "file hash year\na ff 2020\nb 00 2021\n", "year", [2020, 2021]),
        ("a.csv", "file,seen\na,TRUE\nb,false\n", "seen", [1, 0]),
    ],
)
def test_a_column_from_text(tmp_path, file, text, name, expected):
    (tmp_path / file).write_bytes(text.encode())
    found = open_column(tmp_path / file, name).tolist()
    assert [(type(value), value) for value in found] == [(type(v), v) for v in expected]


def test_a_column_from_text_is_refused_when_unclear(tmp_path):
    (path := tmp_path / "a.csv").write_text("x,y\n1,2\n,3\n")
    with pytest.raises(InputError, match="several columns"):
        open_column(path, "ids")
    with pytest.raises(InputError, match="row 1 of x has a missing value"):
        open_column(path, "x")
    assert open_column(hi.ColumnFile(path, "y", as_text=True), "ids").tolist() == ["2", "3"]


@pytest.mark.parametrize("flawed", ["1,5", "1,200.25", "1 200,25", "#DIV/0!", "about 2", "-"])
def test_flawed_numbers_do_not_turn_into_strings(flawed):
    text = f"1.5\n{flawed}\n2.5\n".encode()
    with pytest.raises(InputError, match=r"row 1 .* among numbers"):
        open_column(io.BytesIO(text), "size")
    assert open_column(io.BytesIO(text), "size", as_text=True).tolist()[1] == flawed


def written(ids, form, names=("n", "id")):
    columns = {"n": np.arange(len(ids)), "id": np.array(ids, object)}
    lines = delimited.lines(names, [columns[name] for name in names], form)
    return delimited.header(names, form) + b"".join(lines)


AWKWARD = st.lists(st.text(" \t\r\n\"',#=+-@(\\aé1\x1b😀", max_size=6), min_size=1, max_size=8)


@QUICK
@given(AWKWARD)
def test_any_string_survives_every_output_format(ids):
    assert [json.loads(line)["id"] for line in written(ids, "jsonl").splitlines()] == ids
    for form, delimiter in (("csv", ","), ("tsv", "\t")):
        text = io.StringIO(written(ids, form).decode(), newline="")
        for (_, cell), id_ in zip(
            list(csv.reader(text, delimiter=delimiter))[1:], ids, strict=True
        ):
            assert cell == id_ or (cell == "'" + id_ and id_.lstrip("'")[0] in "=+-@")
            assert not cell.startswith(("=", "+", "-", "@"))
        listed = io.BytesIO(written(ids, form, ["id"]))
        assert open_column(listed, "ids", as_text=True).tolist() == ids
    records = io.BytesIO(written(ids, "jsonl"))
    assert open_column(records, "ids", as_text=True).tolist() == ids


def test_tsv_keeps_formulas_as_text():
    lines = written(["-abc", "@you", "=1+1", "-cmd|x", "@SUM(1)"], "tsv", ["id"]).splitlines()
    assert lines[1:] == [b'"\'-abc"', b'"\'@you"', b'"\'=1+1"', b'"\'-cmd|x"', b'"\'@SUM(1)"']


def test_a_file_name_that_is_not_utf8_survives():
    name = b"caf\xe9.jpg".decode("utf-8", "surrogateescape")
    assert json.loads(written([name], "jsonl"))["id"] == name
    assert written([name], "tsv", ["id"]) == b"id\ncaf\xe9.jpg\n"


def test_numbers_are_written_as_python_writes_them():
    numbers = [
        0,
        -(2**63),
        2**63 - 1,
        *(s * 10**p + d for p in range(19) for d in (-1, 0) for s in (1, -1)),
    ]
    text = b"".join(delimited.lines(["n"], [np.array(numbers * 200)], "tsv")).decode()
    assert text.split() == list(map(str, numbers * 200))
    floats = delimited.lines(["d"], [np.array([0.1, -2.5], np.float32)], "jsonl")
    assert b"".join(floats) == b'{"d":0.1}\n{"d":-2.5}\n'


@pytest.mark.parametrize(
    "first", ["my cat.jpg {}", "cat, big.jpg,{}", "file,hash\ncat, big.jpg,{}"]
)
def test_a_first_row_that_splits_badly_is_not_taken_for_a_title(first):
    gap = "," if "," in first else " "
    with pytest.raises(InputError, match=r"line [12] "):
        from_text(f"{first.format(A)}\nb.jpg{gap}{B}\nc.jpg{gap}{C}\nd.jpg{gap}{C}\n")


def test_shorter_hashes_that_kept_their_zeros_are_not_padded():
    with pytest.raises(InputError, match="36 bits, and 64"):
        from_text("\n".join(value[:9] for value in HASHES), n_bits=64)


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("v.csv", "0.5,-1.25,3.0,1.5e-01\n" * 3, "seems to hold vectors"),
        ("v.txt", "0.5 -1.25 3.0 1.5e-01\n" * 3, "seems to hold vectors"),
        ("r.json", json.dumps([{"id": "a", "hash": A}]), "list of records"),
        ("r.jsonl", json.dumps({"id": "a", "hash": A}) + "\n\n[1]", "line 3 .* no JSON object"),
        ("r.jsonl", json.dumps({"id": "a", "hash": A}) + '\n{"id": "b"}', "line 2 .* not hex"),
        ("h.csv.gz", "", "is compressed"),
    ],
)
def test_a_file_of_another_kind_is_told_as_such(tmp_path, file, text, message):
    (tmp_path / file).write_text(text)
    with pytest.raises(InputError, match=message):
        hi.open_codes(tmp_path / file)


def test_objects_of_the_imagehash_package():
    class ImageHash:
        def __len__(self):
            return 64

        def __str__(self):
            return A

    for hashes in (ImageHash(), [ImageHash()], {"a.jpg": ImageHash()}, iter([A]), [A.encode()]):
        assert hex_rows(hi.open_codes(hashes)) == [A]


@pytest.mark.parametrize(
    ("file", "text", "name", "expected"),
    [
        ("a.csv", "To delete\n\nid\na\nb\n", "ids", ["a", "b"]),
        ("a.csv", "# Exported today\n# by me\nid\na\nb\n", "ids", ["a", "b"]),
        ("a.csv", 'To delete\n""\nid\na\nb\n', "ids", ["a", "b"]),
        ("a.csv", "sep=,\nid\na\nb\n", "ids", ["a", "b"]),
        ("a.csv", "a\nname\nb\n", "ids", ["a", "name", "b"]),
        ("a.txt", "label\ncat\ndog\n", "labels", ["cat", "dog"]),
        ("a.csv", "file,Class\na,cat\nb,dog\n", "labels", ["cat", "dog"]),
    ],
)
def test_the_heading_of_a_column(tmp_path, file, text, name, expected):
    (tmp_path / file).write_text(text)
    assert open_column(tmp_path / file, name).tolist() == expected


@QUICK
@given(st.lists(st.from_regex(r"-?(0|[1-9][0-9]{0,8})\.[0-9]{0,12}(e-?[0-9])?", fullmatch=True)))
def test_decimals_are_read_as_python_reads_them(values):
    values = ["0.1", "-0.0", ".5", "7", "0.30000000000000004", *values]
    column = open_column(io.BytesIO("\n".join(values).encode()), "size")
    assert column.tobytes() == np.array(list(map(float, values))).tobytes()


@QUICK
@given(st.lists(st.text('ab",', min_size=1, max_size=40) | st.text("ab", min_size=7), min_size=1))
def test_quotes_are_found_at_any_place_in_a_long_field(names):
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows([("id", "hash"), *((n, A) for n in names)])
    assert from_text(text.getvalue()).ids.tolist() == names


@QUICK
@given(
    st.lists(st.text('ab",; \n#', min_size=1, max_size=12).filter(str.strip), min_size=1),
    st.sampled_from([",", ";", "\t"]),
    st.sampled_from([64, 2**20]),
)
def test_rows_are_cut_into_blocks_only_outside_quotes(monkeypatch, names, separator, block):
    monkeypatch.setattr("hashindex.sources.tables.text._BLOCK_BYTES", block)
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, quoting=csv.QUOTE_ALL)
    writer.writerows([("hash", "id"), (B, "first"), *((A, name) for name in names)])
    assert from_text(text.getvalue()).ids.tolist() == ["first", *names]


def test_text_after_a_closing_quote_keeps_the_quotes():
    source = from_text(f'hash,id\n{A},"a"\n{B},"b" c.jpg\n{C},5" d\n{A},e"\n')
    assert source.ids.tolist() == ["a", '"b" c.jpg', '5" d', 'e"']


def test_a_first_row_may_be_longer_than_a_block(monkeypatch):
    monkeypatch.setattr("hashindex.sources.tables.text._BLOCK_BYTES", 64)
    assert hex_rows(from_text('note,hash\n"' + "line\n" * 99 + f'",{A}\nb,{B}\n')) == [A, B]


def test_an_open_quote_swallows_no_row():
    source = from_text(f'hash,id\n{A},"a\n{B},"b\n{C},c\n')
    assert (hex_rows(source), source.ids.tolist()) == (HASHES, ['"a', '"b', "c"])
