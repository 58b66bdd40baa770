"""Searches of an index that is not in the page cache."""

import mmap
import os
import shutil
import sys

import numpy as np
import oracle
import pytest
from stored import assert_same

import hashindex as hi
from hashindex.runtime import paging
from hashindex.store import parts, segment

RNG = np.random.default_rng(0)
ROWS = RNG.normal(size=(9_000, 12)).astype(np.float32)
CODES = oracle.clustered_codes(RNG, 9_000, 64, 300, 6)


@pytest.fixture(params=[True, False], ids=["cold", "warm"])
def scattered(request, monkeypatch):
    """Treats a small index as a large one, which is always or never found on the disk."""
    monkeypatch.setattr(parts, "_READ_WHOLE_BYTES", 0)
    monkeypatch.setattr(segment, "_SCATTERED_PAGES", 0)
    monkeypatch.setattr(paging, "_COLD_SHARE", -1 if request.param else np.inf)


@pytest.fixture(scope="module")
def vectors(tmp_path_factory):
    options = {"hasher": hi.LSH(64), "store_vectors": True, "ids": [f"r{n}" for n in range(9_000)]}
    attributes = {"tenth": np.arange(9_000) % 10}
    index = hi.build(ROWS, tmp_path_factory.mktemp("cold") / "i", attributes=attributes, **options)
    return index.path, answers(index)


def answers(index):
    found = [
        index.search(ROWS[:40] + 0.1, recall=recall, where=where)
        for recall in (0.9, 1)
        for where in (None, "tenth < 8", "tenth < 5", "tenth = 1")
    ]
    return [array for each in found for array in each] + [index.vectors(["r7", "r8000"])]


def test_lookups_are_exact(scattered, tmp_path):
    index = hi.build_from_codes(CODES, tmp_path / "i")
    oracle.assert_exact(index, CODES[::900], CODES, ks=(1, 20), radii=(0, 4, 9))


def test_true_neighbours_are_the_same(vectors, scattered):
    path, expected = vectors
    assert_same(answers(hi.open(path)), expected)


def test_files_that_a_write_has_removed_are_still_searched(vectors, scattered, tmp_path):
    index = hi.open(path := shutil.copytree(vectors[0], tmp_path / "i"))
    shutil.rmtree(next(path.glob("segment-*")))
    assert_same(answers(index), vectors[1])


def test_it_asks_for_pages_only_while_they_come_from_the_disk(monkeypatch):
    def search(n_pages):
        nonlocal n_read
        watched = state.start(1)
        n_read += n_pages
        if watched is not None:
            state.finish(watched, 100)
        return state.is_cold

    n_read, state = 0, paging.Paging(is_cold=True)
    monkeypatch.setattr(paging, "_pages_read", lambda: n_read)
    assert [search(n_pages) for n_pages in (50, 50, 1, 0)] == [True, True, False, False]
    assert [search(50) for _ in range(20)][::19] == [False, True]


@pytest.mark.skipif(sys.platform != "linux", reason="evicts pages")
def test_a_cold_lookup_reads_only_its_own_pages(tmp_path):
    codes = oracle.random_codes(RNG, 2**20, 64)
    hi.build_from_codes(codes, tmp_path / "i", ids=np.arange(2**20) * 3).close()
    hi.open(shutil.copytree(tmp_path / "i", tmp_path / "other")).radius_search(codes[0], 4)
    index = hi.open(tmp_path / "i", threads=1)
    for path in (tmp_path / "i").glob("segment-*/*/0*"):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    before = paging._pages_read()
    assert index.radius_search(codes[77], 4).ids.tolist() == [231]
    if not (n_pages := paging._pages_read() - before):
        pytest.skip("this file system keeps its files in memory")
    assert n_pages * mmap.PAGESIZE < 1.5 * 2**20
