"""Who writes which page, what a checksum is of, and what is asked of the operating system."""

import errno
import os
import stat
import sys
from collections import defaultdict
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import xxhash
from stored import manifest_of, verified_rows

import hashindex as hi
from hashindex.errors import DamagedIndexError, StorageError
from hashindex.store import durability
from hashindex.store.draft import Draft
from hashindex.store.files import ArrayFile
from hashindex.store.output import Output
from hashindex.writing import tasks

pytestmark = pytest.mark.usefixtures("skip_syncing")

PAGE = 65_536
CODES = np.random.default_rng(0).integers(0, 256, (90_000, 5), dtype=np.uint8)


def documented_checksum(content):
    pages = (content[at : at + PAGE] for at in range(0, len(content), PAGE))
    total = sum(xxhash.xxh3_64_intdigest(page, number) for number, page in enumerate(pages))
    return f"sum:{total % 2**64:016x}"


@pytest.mark.parametrize("seed", range(20))
def test_any_sharing_of_a_file_gives_its_bytes_and_its_checksum(quick_path, seed):
    rng = np.random.default_rng(seed)
    size = int(rng.choice([1, PAGE, 3 * PAGE, rng.integers(6 * PAGE)]))
    content, draft = rng.integers(1, 256, size, np.uint8), Draft(quick_path, "part")
    file, outputs = draft.create("bytes", "uint8", (size,)), [Output() for _ in range(2)]
    file.chunk.write_bytes(b"\xff" * size)  # as an interrupted build may leave it
    cuts = np.unique([0, size, min(size, PAGE), *rng.integers(0, size, rng.integers(12))])
    for start, stop in rng.permutation(list(pairwise(cuts))).tolist():
        if writer := [*outputs, draft, None][rng.integers(4)]:
            writer.write(file, start, content[start:stop])
        else:
            content[start:stop] = 0
    for output in outputs:
        draft.accept(output.close())
    assert draft.seal().arrays["bytes"].checksum == documented_checksum(content.tobytes())
    assert file.chunk.read_bytes() == content.tobytes()


def test_a_stage_that_writes_a_byte_twice_is_stopped(quick_path):
    draft = Draft(quick_path, "part")
    draft.put("bytes", np.ones(9, np.uint8))
    draft.write(draft.files["bytes"], 8, np.ones(1))
    with pytest.raises(RuntimeError, match="byte 8 was written twice"):
        draft.seal()


def test_a_file_that_the_system_leaves_in_a_draft_does_not_fail_it(quick_path):
    draft = Draft(quick_path, "part")
    draft.put("bytes", np.ones(9, np.uint8))
    (quick_path / "part/.DS_Store").touch()
    assert list(draft.seal().arrays) == ["bytes"]


def test_no_two_tasks_write_into_one_page(quick_path, monkeypatch):
    def noting_task(self, *args):
        nonlocal task
        task = self
        write_output(self, *args)
        task = None

    def noting_pages(file, runs):
        for start, content in runs:
            for page in range(start // PAGE, -(-(start + len(content)) // PAGE)):
                writers[file.chunk, page].add(task)
        write_file(file, runs)

    task, writers, write_output, write_file = None, defaultdict(set), Output.write, ArrayFile.write
    monkeypatch.setattr(tasks, "task_rows", lambda *_: 60 * 512)
    monkeypatch.setattr(Output, "write", noting_task)
    monkeypatch.setattr(ArrayFile, "write", noting_pages)
    hi.build_from_codes(CODES, quick_path, tables=3, threads=1)
    assert {len(each) for each in writers.values()} == {1}
    assert len(set().union(*writers.values())) == 1 + 3 + 3 + 3  # the caller, codes, planes, tables
    (segment,) = manifest_of(quick_path / "zarr.json")["segments"]
    for name, array in segment["part"]["arrays"].items():
        (file,) = quick_path.glob(f"segment-*/{name}/0*")
        assert array["checksum"] == documented_checksum(file.read_bytes())


def test_a_write_that_is_undone_before_the_commit_gets_no_checksum(quick_path):
    def undo(stage, done, total):
        if stage == "indexing" and done == total:
            (file,) = quick_path.glob("segment-*/codes/0.0")
            with file.open("r+b") as opened:
                opened.write(bytes(4_096))

    index = hi.build_from_codes(CODES, quick_path, progress=undo)
    with pytest.raises(DamagedIndexError, match="codes"):
        index.verify()


def test_on_macos_the_drive_is_flushed_on_both_sides_of_the_commit(quick_path, monkeypatch):
    index, steps, replace = hi.build_from_codes(CODES[:9], quick_path), [], os.replace
    fcntl = SimpleNamespace(F_FULLFSYNC="flush", fcntl=lambda _, command: steps.append(command))
    monkeypatch.setattr(durability, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setitem(sys.modules, "fcntl", fcntl)
    monkeypatch.setattr(os, "fsync", lambda _: steps.append("sync"))
    monkeypatch.setattr(os, "replace", lambda *paths: (steps.append("commit"), replace(*paths)))
    index.delete(3)
    assert steps[-5:] == ["sync", "flush", "commit", "sync", "flush"]


@pytest.mark.skipif(os.name == "nt", reason="folders are never synced there")
def test_a_file_system_may_refuse_to_sync_folders_but_not_fail_to(quick_path, monkeypatch):
    def fsync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(number, os.strerror(number))

    number = errno.EINVAL
    monkeypatch.setattr(os, "fsync", fsync)
    index = hi.build_from_codes(CODES[:9], quick_path / "index")
    index.add(CODES[9:12])
    assert len(verified_rows(index.path)) == 12
    number = errno.EIO
    with pytest.raises(StorageError):
        index.delete(0)


@pytest.mark.skipif(os.name == "nt", reason="counts descriptors")
def test_an_open_index_holds_no_descriptor(quick_path):
    attributes = {f"a{number}": np.arange(9_000) + number for number in range(64)}
    hi.build_from_codes(CODES[:9_000], quick_path, attributes=attributes).close()
    before, index = psutil.Process().num_fds(), hi.open(quick_path)
    assert index.search(CODES[0], 3, where={"a63": 70}).ids.tolist() == [[7, -1, -1]]
    assert psutil.Process().num_fds() <= before
