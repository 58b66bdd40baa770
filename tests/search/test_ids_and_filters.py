"""Ids come back as they were given, and filters apply before the top k is cut."""

import numpy as np
import pytest
from oracle import assert_exact, clustered_codes, random_codes

import hashindex as hi
from hashindex.errors import InputError
from hashindex.store import columns, manifest

CODES = np.array([[0, 0], [1, 0], [1, 1], [255, 0]], np.uint8)


@pytest.mark.parametrize(
    "ids",
    [
        [2**63 - 1, -(2**63), 0, 2**53 + 1],
        ["", "a\tb\n", "=1+1", "名前\0"],
        ["007", "7", "-1", "bad\udcff"],
    ],
)
def test_ids_come_back_unchanged(tmp_path, ids):
    hi.build_from_codes(CODES, tmp_path / "i", ids=ids)
    index = hi.open(tmp_path / "i")
    padding = None if isinstance(ids[0], str) else -1
    assert index.search(CODES[0], 5).ids.tolist() == [[*ids, padding]]
    assert index.radius_search(CODES[0], 1).ids.tolist() == ids[:2]
    assert index.search(CODES[0], 2, allow=ids[2:]).ids.tolist() == [ids[2:]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ids": [1, 2, 3, 2]}, "id 2 is given twice, for rows 1 and 3"),
        ({"ids": ["a", "b", "a", "c"]}, "'a' is given twice"),
        ({"ids": [1, -1, 3, 4]}, "row 1 has the id -1"),
        ({"ids": [1.0, 2.0, 3.0, 4.5]}, "floats"),
        ({"ids": [1, 2, 3, 2**64]}, "64-bit"),
        ({"ids": [1, 2, 3]}, "3 values for 4 rows"),
        ({"attributes": {"year": [1]}}, "1 values for 4 rows"),
        ({"attributes": [1, 2, 3, 4]}, "map each name"),
        ({"attributes": {str(n): [1] * 4 for n in range(65)}}, "limit is 64"),
    ],
)
def test_bad_labels_are_refused_and_leave_nothing(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        hi.build_from_codes(CODES, tmp_path / "new" / "i", **options)
    assert list(tmp_path.iterdir()) == []


def test_ids_that_share_a_hash_stay_apart(tmp_path, monkeypatch):
    real = columns.hashes
    monkeypatch.setattr(columns, "hashes", lambda column: real(column) & np.uint64(3 << 62))
    codes, ids = random_codes(np.random.default_rng(0), 40, 16), [f"id{n}" for n in range(40)]
    index = hi.build_from_codes(codes, tmp_path / "i", ids=ids)
    assert index.delete([*ids[10:], "other"], missing_ok=True) == 30
    assert_exact(index, codes[:3], codes[:10], ids[:10])


def test_ids_are_sorted_in_several_passes_under_a_small_budget(tmp_path):
    rng = np.random.default_rng(0)
    codes, ids = random_codes(rng, 30_000, 32), rng.permutation(30_000) * 7
    index = hi.build_from_codes(codes, tmp_path / "i", ids=ids, max_memory="1M")
    assert index.delete(ids[100:]) == 29_900
    assert_exact(index, codes[:3], codes[:100], ids[:100].tolist())
    with pytest.raises(InputError, match="twice"):
        hi.build_from_codes(codes, tmp_path / "j", ids=[*ids[1:], ids[5]], max_memory="1M")


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    rng = np.random.default_rng(3)
    codes = clustered_codes(rng, 7_000, 64, 30, 8)
    rows = {
        "year": rng.integers(1900, 2025, len(codes)).tolist(),
        "score": np.where(rng.random(len(codes)) < 0.1, np.nan, rng.random(len(codes))).tolist(),
        "../kind": rng.choice(["cat", "cats", "", "dog", "émeu"], len(codes)).tolist(),
        "serial": (2**60 + np.arange(len(codes))).tolist(),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(manifest, "MAX_SEGMENT_ROWS", 3_000)
        index = hi.build_from_codes(codes, tmp_path_factory.mktemp("f") / "i", attributes=rows)
    index.delete(range(0, len(codes), 5))
    return index, codes, rows


@pytest.mark.parametrize(
    ("where", "passes"),
    [
        ({"year": 2000}, lambda year, **_: year == 2000),
        ({"year": (1950, 2010)}, lambda year, **_: 1950 <= year <= 2010),
        ({"year": (2022.5, None)}, lambda year, **_: year >= 2023),
        ({"year": (-np.inf, 1901)}, lambda year, **_: year <= 1901),
        ({"year": [1999, 2001.0, 2002.5, 2**70]}, lambda year, **_: year in (1999, 2001)),
        ({"year": []}, lambda **_: False),
        ({"score": (None, 0.5)}, lambda score, **_: score <= 0.5),
        ({"serial": 2**60 + 1}, lambda serial, **_: serial == 2**60 + 1),
        ({"serial": (None, 2.0**60)}, lambda **_: False),
        ({"../kind": "cat"}, lambda **row: row["../kind"] == "cat"),
        ({"../kind": {"", "émeu", "emu"}}, lambda **row: row["../kind"] in ("", "émeu")),
        ({"../kind": slice("cats", "dog")}, lambda **row: row["../kind"] in ("cats", "dog")),
        (
            {"../kind": "dog", "year": (2000, 2003)},
            lambda year, **row: row["../kind"] == "dog" and 2000 <= year <= 2003,
        ),
    ],
)
def test_where(labelled, where, passes):
    index, codes, rows = labelled
    kept = [
        row
        for row in range(len(codes))
        if row % 5 and passes(**{name: values[row] for name, values in rows.items()})
    ]
    assert_exact(index, codes[:4], codes[kept], kept, radii=(8,), where=where)


@pytest.mark.parametrize("n_allowed", [0, 20, 4_000])
def test_allow_with_where(labelled, n_allowed):
    index, codes, rows = labelled
    allow = np.random.default_rng(n_allowed).integers(-5, 8_000, n_allowed)
    kept = [r for r in sorted(set(allow)) if 0 <= r < 7_000 and r % 5 and rows["year"][r] >= 1930]
    options = {"allow": allow, "where": {"year": (1930, None)}}
    assert_exact(index, codes[:4], codes[kept], kept, radii=(8,), **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": {"yaer": 1}}, "no attribute 'yaer'; it has 'year'"),
        ({"where": {"year": "2000"}}, "holds numbers"),
        ({"where": {"../kind": 3}}, "holds strings"),
        ({"where": {"year": (1, 2, 3)}}, "two ends"),
        ({"where": {"year": (2024, 2020)}}, "swap"),
        ({"where": 3}, "dict"),
        ({"allow": ["a"]}, "ids are integers"),
        ({"allow": np.ones(7_000, bool)}, "not a mask"),
    ],
)
def test_bad_filters(labelled, options, message):
    index, codes, _ = labelled
    with pytest.raises(InputError, match=message):
        index.search(codes[0], **options)


@pytest.mark.parametrize("mask", [np.arange(10) > 7, [False] * 8 + [True] * 2, True])
def test_a_mask_deletes_nothing(tmp_path, mask):
    index = hi.build_from_codes(np.eye(10, dtype=bool), tmp_path / "i")
    with pytest.raises(InputError, match="not a mask"):
        index.delete(mask)
    assert len(index) == 10


def test_conditions_in_other_forms(tmp_path):
    codes, attributes = np.eye(4, dtype=bool), {"year": range(4), "kind": list("abab")}
    index = hi.build_from_codes(codes, tmp_path / "i", attributes=attributes)
    for wanted, ids in ((np.array(2), [2]), (range(2, 10**12), [2, 3]), (range(0, 4, 3), [0, 3])):
        assert index.radius_search(codes[0], 4, where={"year": wanted}).ids.tolist() == ids
    with pytest.raises(InputError, match="a value, a list"):
        index.search(codes[0], where={"kind": {"$ne": "a"}})


def test_hashes_that_differ_only_in_their_low_bits_are_sorted(monkeypatch):
    keys = np.random.default_rng(0).integers(2**64, size=999, dtype=np.uint64)
    keys &= np.uint64(7 << 61 | 0xFFF)
    monkeypatch.setattr(columns, "hashes", lambda rows: keys[rows])
    found, rows = map(
        np.concatenate, zip(*columns.sorted_hashes(np.arange(999), 20_000), strict=True)
    )
    assert found.tolist() == sorted(keys.tolist()) == keys[rows].tolist()
    assert len(set(rows)) == 999
