"""Adds, deletes, locks and snapshots, case by case."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import oracle
import pytest
from stored import leftovers, rows_of, verified_rows

import hashindex as hi
from hashindex.errors import InputError, LockTimeoutError, StorageError
from hashindex.store.files import ArrayFile
from hashindex.store.parts import Part
from hashindex.writing import table_plan, updating

pytestmark = pytest.mark.usefixtures("skip_syncing")

CODES = oracle.random_codes(np.random.default_rng(0), 5_000, 64)


@pytest.fixture
def index(quick_path):
    return hi.build_from_codes(CODES[:3_000], quick_path / "index")


def disk_bytes(index):
    return sum(path.stat().st_size for path in index.path.rglob("*") if path.is_file())


def test_new_rows_are_ranked_by_bits_not_by_bytes(quick_path):
    index = hi.build_from_codes(np.zeros((0, 2), np.uint8), quick_path)
    index.add(np.uint8([[255, 0], [1, 1]]))
    assert oracle.listed_neighbors(index.search(np.uint8([0, 0]), 2)) == [[(2, 1), (8, 0)]]


def test_automatic_ids_are_never_reused(index):
    index.delete(np.arange(3_000))
    index.compact()
    assert hi.open(index.path).add(CODES[:2]).tolist() == [3_000, 3_001]
    index.add(CODES[:1], ids=[9_000])
    assert index.add(CODES[:1]).tolist() == [9_001]


def test_missing_ids_stop_a_delete_unless_allowed(index):
    with pytest.raises(InputError, match="4000 is not in the index"):
        index.delete([1, 4_000])
    assert index.delete([1, 4_000], missing_ok=True) == 1
    assert index.delete(1, missing_ok=True) == 0


@pytest.mark.parametrize("is_large", [True, False])
def test_single_adds_keep_few_segments(index, monkeypatch, is_large):
    if is_large:
        monkeypatch.setattr(updating, "_QUICK_BYTES", 0)
    monkeypatch.setattr(table_plan, "MIN_ROWS", 16)
    written, most = [], 0
    for code in CODES[3_000:3_200]:
        index.add(code, progress=lambda stage, done, total: written.append(done))
        most = max(most, index.info()["segments"])
    assert most <= (5 if is_large else 2)
    assert (max(written) < 3_000) == is_large  # whether the first segment was left alone
    oracle.assert_exact(index, CODES[3_190:3_193], CODES[:3_200])


def test_deleted_rows_leave_the_disk(index):
    full, reader = disk_bytes(index), hi.open(index.path)
    for start in range(0, 2_900, 100):
        index.delete(np.arange(start, start + 100))
        assert index.info()["deleted_rows"] <= len(index)
    assert disk_bytes(index) < full / 10
    index.delete(2_999)
    index.compact()
    stored = b"".join(path.read_bytes() for path in index.path.rglob("*") if path.is_file())
    assert [CODES[row].tobytes() in stored for row in (0, 2_998, 2_999)] == [False, True, False]
    oracle.assert_exact(reader, CODES[:3], CODES[:3_000])  # whose files are all gone


def test_a_second_writer_times_out_and_readers_do_not_wait(index):
    other = hi.open(index.path, lock_timeout=0.02)

    def meanwhile(*_):
        with pytest.raises(LockTimeoutError, match="another writer"):
            other.delete(1)
        other.refresh()
        other.verify()
        seen.append(len(other))

    seen = []
    index.add(CODES[:5], progress=meanwhile)
    assert set(seen) == {3_000}
    assert other.delete(1) == 1
    assert len(other) == 3_004


def test_writers_take_turns_and_lose_nothing(index):
    handles = [index, index, *(hi.open(index.path, lock_timeout=float("inf")) for _ in range(2))]
    with ThreadPoolExecutor(4) as pool:
        ids = list(pool.map(lambda row: handles[row % 4].add(CODES[row])[0], range(24)))
    assert dict(verified_rows(index.path)[3_000:]) == {
        ids[n]: CODES[n].tobytes() for n in range(24)
    }
    assert sorted(ids) == list(range(3_000, 3_024))


@pytest.mark.parametrize(("owner", "step"), [(Part, "open"), (ArrayFile, "require_checksum")])
def test_a_busy_writer_cannot_starve_a_reader(index, monkeypatch, owner, step):
    """A write lands whenever the reader turns to the large segment, or first meets the small."""
    index.add(CODES[0])
    large, real, n_writes = index._snapshot.manifest.segments[0].part, getattr(owner, step), 0

    def slowly(target, *args, **options):
        nonlocal n_writes
        if large.name in repr(target) or not n_writes:
            n_writes += 1
            assert n_writes < 20
            with monkeypatch.context() as patch:
                patch.setattr(owner, step, real)
                index.add(CODES[0])
        return real(target, *args, **options)

    monkeypatch.setattr(owner, step, slowly)
    hi.open(index.path, threads=1).verify()
    assert n_writes > 1


def test_clearing_leftovers_spares_other_files(index, quick_path):
    ours = index.path / "segment-0123456789abcdef"
    theirs = {"notes.txt", "segment-notes", "live-0123456789abcdef.bak", "model-0123456789abcdef"}
    for folder in (ours, index.path / "segment-notes", quick_path / "outside"):
        folder.mkdir()
        (folder / "file").touch()
    (index.path / "notes.txt").touch()
    (index.path / "live-0123456789abcdef.bak").mkdir()
    (index.path / "model-0123456789abcdef").symlink_to(quick_path / "outside")
    index.delete(0)
    assert {name.partition("/")[0] for name in leftovers(index.path)} == theirs
    assert (quick_path / "outside/file").exists()


@pytest.mark.parametrize("way", ["moved", "copied without its lock", "linked", "relative"])
def test_an_index_works_wherever_it_is(index, quick_path, monkeypatch, way):
    path = quick_path / "élse where[1]"
    if way == "moved":
        index.path.rename(path)
        oracle.assert_exact(index, CODES[:2], CODES[:3_000])
    elif way == "linked":
        path.symlink_to(index.path)
    else:
        shutil.copytree(index.path, path, ignore=shutil.ignore_patterns("hashindex-writer"))
    monkeypatch.chdir(quick_path)
    there = hi.open(path.name if way == "relative" else path)
    monkeypatch.chdir("/")
    there.add(CODES[3_000])
    there.delete(0)
    there.compact()
    assert verified_rows(path) == [(row, CODES[row].tobytes()) for row in range(1, 3_001)]
    shutil.rmtree(path / "hashindex-writer")
    assert len(hi.build_from_codes(CODES[:2], path, overwrite=True)) == 2
    assert not leftovers(path)
    assert path.is_symlink() == (way == "linked")


def test_a_link_that_moves_during_a_write_harms_neither_index(index, quick_path):
    other, link = hi.build_from_codes(CODES[:9], quick_path / "other"), quick_path / "current"
    link.symlink_to(index.path)
    linked = hi.open(link)

    def switch(stage, done, total):
        if stage == "indexing" and done:
            link.unlink()
            link.symlink_to(other.path)

    with pytest.raises(StorageError):
        linked.add(CODES[:5], progress=switch)
    assert verified_rows(index.path) == rows_of(index)
    linked.refresh()
    assert rows_of(linked) == verified_rows(other.path) == rows_of(other)
