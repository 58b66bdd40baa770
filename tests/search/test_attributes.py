"""Every kind of attribute goes in, is kept through changes, and comes back."""

import datetime as dt
import json
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import hashindex as hi
from hashindex.errors import InputError, LimitError
from hashindex.store import from_arrow
from hashindex.store.arrays import attributes as stored_attributes

pytestmark = pytest.mark.usefixtures("skip_syncing")

CODES = np.arange(6_000, dtype=np.uint16).view(np.uint8).reshape(-1, 2)
NOON, KEY = dt.datetime(2024, 3, 1, 12), uuid.UUID(int=7)
# The kind, the three values that go in, and those that come back if they are others.
COLUMNS = [
    ("int", pa.array([2**63 - 1, None, -(2**63)]), None),
    ("int", pa.array([200, None, 0], pa.uint8()), None),
    ("int", pa.array([Decimal(10**17 + 1), None, Decimal(0)], pa.decimal128(18)), None),
    ("float", pa.array([0.1, np.nan, -np.inf]), [0.1, None, -np.inf]),
    ("float", pa.array([Decimal("19.99"), None, Decimal("0.07")]), [19.99, None, 0.07]),
    ("float32", pa.array([0.5, None, 3], pa.float32()), None),
    ("bool", pa.array([True, None, False]), None),
    ("str", pa.array(["é\0" * 100_000, None, ""]), None),
    ("str", pa.array(["a" * 20, None, "b"], pa.string_view()), None),
    ("str", pa.array(["a", None, "a"]).dictionary_encode(), None),
    (
        "str",
        pa.DictionaryArray.from_arrays([0, None, 1], pa.array(["a", "b"], pa.string_view())),
        None,
    ),
    ("str", pa.array([b"\xff.jpg", None, b"a"]), None),
    ("str", pa.array([KEY.bytes, None, KEY.bytes], pa.uuid()), [str(KEY), None, str(KEY)]),
    ("tags", pa.array([["a", "", "é"], None, []]), None),
    ("tags", pa.array([["a"], None, ["b", "a"]], pa.list_view(pa.string())), None),
    ("tags", pa.array([["a"], None, ["b"]], pa.list_(pa.string(), 1)), None),
    ("tags", pa.array([[], None, []]), None),
    ("date", pa.array([dt.date(1, 1, 1), None, NOON.date()]), None),
    ("date", pa.array([dt.date(1969, 1, 1), None, NOON.date()], pa.date64()), None),
    ("timestamp", pa.array([NOON, None, dt.datetime(9999, 1, 1)], pa.timestamp("s")), None),
    ("timestamp", pa.array([NOON, None, NOON], pa.timestamp("ns")), None),
    ("timestamp[ns]", pa.array([1, None, -1], pa.timestamp("ns")), None),
    ("timestamp[utc]", pa.array([0, None, 1], pa.timestamp("ms", "Asia/Tokyo")), None),
    ("json", pa.array([[1, 2], None, []]), ["[1,2]", None, "[]"]),
    ("json", pa.array([{"a": np.nan}, None, {"a": 1}]), ['{"a":null}', None, '{"a":1.0}']),
    ("json", pa.array(['{"a":\n1}', None, "[]"], pa.json_()), ['{"a":1}', None, "[]"]),
    ("json", pa.array([NOON.time(), None, dt.time(1)]), ['"12:00:00"', None, '"01:00:00"']),
    ("null", pa.nulls(3), None),
]


def listed(index, ids, name="x"):
    return index.get(ids)[name].to_pylist()


@pytest.mark.parametrize(("kind", "given", "returned"), COLUMNS, ids=lambda each: str(each)[:9])
def test_values_come_back_after_a_merge_and_a_delete(quick_path, kind, given, returned):
    expected = returned or given.to_pylist()
    index = hi.build_from_codes(CODES[:3], quick_path, attributes={"x": given})
    index.add(CODES[3:6], attributes={"x": pa.chunked_array([given[1:], given[:1]])})
    index.delete(4)
    index.compact()
    assert index.attributes == {"x": kind}
    assert listed(index, [5, 1, 2, 3, 0]) == [expected[row] for row in (0, 1, 2, 1, 0)]
    assert index.get([]).num_rows == 0
    assert set(index.radius_search(CODES[0], 16, where="x is null").ids) >= {1, 3}


def test_an_add_brings_an_attribute_and_settles_the_kind_of_another(quick_path):
    index = hi.build_from_codes(CODES[:5_000], quick_path, attributes={"x": None})
    assert not len(index.radius_search(CODES[0], 16, where="x = 'a' or not x > 3").ids)
    index.add(CODES[:2], attributes={"new": pa.array([True, False]), "x": ["a", "b"]})
    assert (index.attributes, index.info()["segments"]) == ({"x": "str", "new": "bool"}, 2)
    for _ in range(2):
        assert index.get([5_001, 7]).to_pylist() == [
            {"id": 5_001, "x": "b", "new": False},
            {"id": 7, "x": None, "new": None},
        ]
        assert index.radius_search(CODES[0], 16, where="not new").ids.tolist() == [5_001]
        assert len(index.radius_search(CODES[0], 16, where={"x": None}).ids) == 5_000
        index.compact()
    with pytest.raises(InputError, match=r"lack \['x'\]"):
        index.add(CODES[:1], attributes={"new": [True], "y": ["a typo"]})


@pytest.mark.parametrize(
    ("first", "later", "returned"),
    [
        ([1], pa.array([2.0, np.nan]), [2, None]),
        ([1], pa.array([True, None]), [1, None]),
        ([0.5], pa.array([2, None]), [2.0, None]),
        ([True], pa.array([0, 1]), [False, True]),
        (["a"], pa.array([7, None]), ["7", None]),
        (["a"], pa.array([np.nan, np.nan]), [None, None]),
        ([NOON], pa.array([NOON.date(), None]), [dt.datetime(2024, 3, 1), None]),
        ([{"a": 1}], pa.array(["text", None]), ['"text"', None]),
    ],
)
def test_an_add_converts_what_loses_nothing(quick_path, first, later, returned):
    index = hi.build_from_codes(CODES[:1], quick_path, attributes={"x": pa.array(first)})
    assert listed(index, index.add(CODES[:2], attributes={"x": later})) == returned


@pytest.mark.parametrize(
    ("first", "later"),
    [
        ([1], pa.array([1, 2.5])),
        ([1], pa.array([1, 2**63], pa.uint64())),
        ([1], pa.array([None, "2"])),
        ([0.5], pa.array([1, 2**53 + 1])),
        ([True], pa.array([1, 2])),
        ([["a"]], pa.array([None, "a"])),
        ([["a"]], pa.array([["a"], ["b", None]])),
        ([["a"]], pa.array([["a"], ["b\0c"]])),
        ([NOON.date()], pa.array([dt.datetime(2024, 3, 1), NOON])),
        ([NOON], pa.array([0, 1], pa.timestamp("ns"))),
        ([NOON], pa.array([None, NOON.replace(tzinfo=dt.UTC)])),
        (["a"], pa.array(["a", "a" * (2**20 + 1)])),
    ],
)
def test_an_add_names_the_row_that_would_lose_something(quick_path, first, later):
    index = hi.build_from_codes(CODES[:1], quick_path, attributes={"x": pa.array(first)})
    with pytest.raises(InputError, match="row 1 of attribute 'x'"):
        index.add(CODES[:2], attributes={"x": pa.chunked_array([later[:1], later[1:]])})
    assert len(index) == 1


def test_long_text_is_handled_in_small_batches(quick_path, monkeypatch):
    for module in (from_arrow, stored_attributes):
        monkeypatch.setattr(module, "BATCH_TEXT_BYTES", 2**12)
    texts = [f"{row % 70} " * (row % 70) for row in range(5_000)]
    index = hi.build_from_codes(CODES[:5_000], quick_path, attributes={"x": texts})
    index.delete(0)
    index.compact()
    assert listed(index, range(1, 5_000)) == texts[1:]
    found = index.radius_search(CODES[0], 16, where={"x": texts[69]}).ids
    assert sorted(found) == list(range(69, 5_000, 70))


def test_attributes_are_limited_across_adds(quick_path):
    names = dict.fromkeys(map(str, range(64)))
    index = hi.build_from_codes(CODES[:1], quick_path, attributes=names)
    with pytest.raises(LimitError, match="65 attributes"):
        index.add(CODES[:1], attributes=names | {"one more": None})


def test_a_frame_with_missing_values(quick_path):
    frame = pd.DataFrame(
        {
            "count": pd.array([2**60 + 1, None], "Int64"),
            "day": pd.to_datetime(["2024-03-01 12:00", None]),
            "tags": [["a"], None],
            "meta": [{"a": 1}, {"a": "mixed"}],
        }
    )
    first, second = (
        hi.build_from_codes(CODES[:2], quick_path, attributes=frame).get([0, 1]).to_pylist()
    )
    assert json.loads(second.pop("meta")) == {"a": "mixed"}
    assert first == {"id": 0, "count": 2**60 + 1, "day": NOON, "tags": ["a"], "meta": '{"a":1}'}
    assert second == {"id": 1, "count": None, "day": None, "tags": None}
