"""Pairs and groups against the naive oracle."""

import numpy as np
import pytest
from oracle import (
    clustered_codes,
    groups_within,
    pairs_within,
    random_codes,
    ranking,
    redundant_within,
)

import hashindex as hi
from hashindex.errors import InputError
from hashindex.sources.io import spool
from hashindex.store import manifest


def listed(pairs):
    return list(
        zip(pairs.left.tolist(), pairs.distances.tolist(), pairs.right.tolist(), strict=True)
    )


def listed_groups(groups):
    return [ids.tolist() for ids in np.split(groups.ids, groups.lims[1:])[:-1]]


@pytest.mark.parametrize("seed", range(8))
def test_pairs_and_groups(tmp_path, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    n_bits, radius = int(rng.integers(16, 130)), int(rng.integers(0, 7))
    monkeypatch.setattr(manifest, "MAX_SEGMENT_ROWS", [1_500, 600][seed % 2])
    codes = clustered_codes(rng, 1_500, n_bits, 300, 5)
    ids = [f"file{row}" for row in range(len(codes))]
    index = hi.build_from_codes(
        codes,
        tmp_path / "i",
        n_bits=n_bits,
        ids=ids,
        attributes={"row": range(len(codes))},
        tables=seed % 4 * 2,
        threads=1 + seed % 3,
    )
    index.delete(ids[::7])
    for where, first, last in ((None, 0, 1_500), ({"row": (590, 1_210)}, 590, 1_210)):
        rows = [row for row in range(len(codes)) if row % 7 and first <= row <= last]
        names = [ids[row] for row in rows]
        pairs = [(names[a], d, names[b]) for a, d, b in pairs_within(codes[rows], radius)]
        assert listed(index.duplicates(radius, where=where)) == pairs
        expected = [[names[row] for row in group] for group in groups_within(codes[rows], radius)]
        groups = index.duplicate_groups(radius, where=where)
        assert listed_groups(groups) == expected
        dropped = {names[row] for row in redundant_within(codes[rows], radius)}
        assert groups.redundant.tolist() == [name for name in groups.ids if name in dropped]


def test_copies_in_the_first_and_last_segments_are_paired(tmp_path, monkeypatch):
    monkeypatch.setattr(manifest, "MAX_SEGMENT_ROWS", 40_000)
    codes = random_codes(np.random.default_rng(0), 150_000, 64)
    codes[-1], codes[70_000], codes[79_999] = codes[0], codes[65_535], codes[65_535]
    index = hi.build_from_codes(codes, tmp_path / "i")
    expected = [(0, 0, 149_999), (65_535, 0, 70_000), (65_535, 0, 79_999), (70_000, 0, 79_999)]
    assert listed(index.duplicates(2)) == expected


def test_join_with_another_index(tmp_path):
    codes = clustered_codes(np.random.default_rng(1), 500, 32, 40)
    names = [f"n{row}" for row in range(300)]
    left = hi.build_from_codes(codes[300:], tmp_path / "left")
    right = hi.build_from_codes(codes[:300], tmp_path / "right", ids=names, tables=2)
    assert listed(left.duplicates(2, other=right)) == [
        (row, *hit)
        for row, code in enumerate(codes[300:])
        for hit in ranking(code, codes[:300], names)
        if hit[0] <= 2
    ]
    with pytest.raises(InputError, match="32 bits and the other of 16"):
        left.duplicates(2, other=hi.build_from_codes(codes[:, :2], tmp_path / "short"))


def test_indexes_with_different_models_are_not_joined(tmp_path):
    vectors = np.random.default_rng(0).normal(size=(50, 8))
    one = hi.build(vectors, tmp_path / "one", hasher=hi.LSH(64, random_state=0))
    same = hi.build(vectors[:5], tmp_path / "same", hasher=one.hasher)
    assert listed(same.duplicates(0, other=one)) == [(row, 0, row) for row in range(5)]
    with pytest.raises(InputError, match="different codes"):
        one.duplicates(
            0, other=hi.build(vectors, tmp_path / "b", hasher=hi.LSH(64, random_state=1))
        )


@pytest.mark.parametrize("max_memory", ["1G", "1M"])
def test_a_million_equal_codes_form_one_group(tmp_path, monkeypatch, max_memory):
    monkeypatch.setattr(spool, "_IN_MEMORY_BYTES", 2**20)
    codes = np.zeros((1_000_000, 8), np.uint8)
    codes[5, 0], codes[6] = 1, 255
    groups = hi.build_from_codes(codes, tmp_path / "i", max_memory=max_memory).duplicate_groups(1)
    assert groups.lims.tolist() == [0, 999_999]
    assert np.array_equal(groups.ids, np.delete(np.arange(len(codes)), 6))


def test_nothing_to_pair(tmp_path):
    index = hi.build_from_codes(np.zeros((0, 2), np.uint8), tmp_path / "i")
    assert listed(index.duplicates(3)) == []
    assert index.duplicate_groups(3).redundant.tolist() == []
