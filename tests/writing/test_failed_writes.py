"""A failure at any file operation leaves the old index or the new one, and data is synced first."""

import errno
import io
import os
import shutil
from collections import Counter
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from stored import leftovers, manifest_of, named_parts, verified_rows

import hashindex as hi
from hashindex.errors import HashIndexError, IndexNotFoundError, StorageError
from hashindex.writing import table_plan

pytestmark = pytest.mark.usefixtures("skip_syncing")

CODES = np.random.default_rng(0).integers(0, 256, (40, 2), dtype=np.uint8)
VECTORS = np.random.default_rng(0).normal(size=(20, 4))
TAKES_SPACE = {"write", "truncate", "flush", "mkdir", "fsync"}


def opened(path):
    return hi.open(path, threads=1, lock_timeout=0)


WRITES = {
    "build": lambda path: hi.build(VECTORS, path, hasher=hi.LSH(16), tables=1, threads=1),
    "overwrite with vectors": lambda path: hi.build(
        VECTORS, path, hasher=hi.LSH(16), store_vectors=True, overwrite=True, threads=1
    ),
    "overwrite": lambda path: hi.build_from_codes(CODES[:3], path, overwrite=True, threads=1),
    "add": lambda path: opened(path).add(CODES[32:33]),
    "replace": lambda path: opened(path).add(CODES[33:35], ids=[3, 31], replace=True),
    "delete": lambda path: opened(path).delete([4, 30]),
    "delete most": lambda path: opened(path).delete(np.arange(2, 25)),
    "compact": lambda path: opened(path).compact(),
}


@pytest.fixture
def fresh(quick_path, monkeypatch):
    """Lays out the state before a write: two segments, the first with a deleted row."""
    monkeypatch.setattr(table_plan, "MIN_ROWS", 20)
    index = hi.build_from_codes(CODES[:30], quick_path / "old", tables=0)
    index.add(CODES[30:32])
    index.delete(0)
    assert index.info()["segments"] == 2

    def lay_out(write):
        shutil.rmtree(quick_path / "work", ignore_errors=True)
        if write != "build":
            shutil.copytree(quick_path / "old", quick_path / "work/index", copy_function=os.link)
        return quick_path / "work/index"

    return lay_out


@contextmanager
def intercepted(folder, step):
    """Run each operation on a file under `folder` as `step(name, operation)`."""

    def is_ours(path, options):
        return options.get("dir_fd") is not None or str(path).startswith(str(folder))

    def through_step(name, real):
        def call(target, *args, **options):
            if name != "fsync" and not is_ours(target, options):
                return real(target, *args, **options)
            result = step(name, lambda: real(target, *args, **options))
            return File(result) if isinstance(result, io.IOBase) else result

        return call

    class File:
        def __init__(self, file):
            self.file = file

        def __enter__(self):
            return self

        def __exit__(self, *_):
            self.file.close()

        def __getattr__(self, name):
            method = getattr(self.file, name)
            if name not in ("write", "truncate", "flush", "readinto"):
                return method
            return lambda *args: step(name, lambda: method(*args))

    with pytest.MonkeyPatch.context() as patch:
        for name in ("open", "mkdir", "fsync", "replace", "unlink", "rmdir", "listdir"):
            patch.setattr(os, name, through_step(name, getattr(os, name)))
        patch.setattr(io, "open", through_step("open", io.open))
        yield


class Failure:
    """An I/O error in place of one operation, Ctrl-C just after it, or a disk full from then on."""

    def __init__(self, kind, number):
        self.kind, self.left, self.struck = kind, number, None

    def __call__(self, name, operation):
        if self.kind == "full disk" and name not in TAKES_SPACE:
            return operation()
        self.left -= 1
        if self.left != -1 and not (self.kind == "full disk" and self.left < 0):
            return operation()
        self.struck = self.struck or name
        if self.kind != "interrupt":
            raise OSError(errno.ENOSPC if self.kind == "full disk" else errno.EIO, self.kind)
        if isinstance(result := attempt(operation), io.IOBase):
            result.close()
        raise KeyboardInterrupt


def attempt(operation):
    try:
        return operation()
    except OSError:
        return None


def state(path):
    try:
        return verified_rows(path)
    except IndexNotFoundError:
        return None


@pytest.mark.parametrize("kind", ["error", "interrupt", "full disk"])
@pytest.mark.parametrize("write", WRITES)
def test_failure_at_each_operation(fresh, write, kind):
    old = state(path := fresh(write))
    WRITES[write](path)
    new, struck = state(path), Counter()
    assert new != old or write == "compact"
    for number in count():
        path, failure, error = fresh(write), Failure(kind, number), None
        try:
            with intercepted(path.parent, failure):
                WRITES[write](path)
        except (StorageError, KeyboardInterrupt) as caught:
            error = caught  # keeps the frames alive, as a notebook does
        if not failure.struck:
            break
        struck[failure.struck] += 1
        assert error or kind != "interrupt", "Ctrl-C was swallowed"
        found = state(path)
        assert found in ([old, new] if error else [new]), (number, failure.struck)
        if found is None:
            WRITES[write](path)
        else:  # the least of writes: it needs the lock, and clears what was left
            opened(path).delete([])
        assert not leftovers(path), (number, failure.struck)
    assert struck.keys() >= {"write", "mkdir", "fsync", "truncate"}
    assert kind == "full disk" or struck.keys() >= {"open", "replace", "unlink"}


def test_an_error_in_looking_for_the_manifest_removes_no_part(fresh, monkeypatch):
    def failing(real):
        def look(target, *args, **options):
            if str(target) == str(path / "zarr.json"):
                return failure("stat", lambda: real(target, *args, **options))
            return real(target, *args, **options)

        return look

    old = state(path := fresh("delete"))
    index = opened(path)
    for number in count():
        failure = Failure("error", number)
        with monkeypatch.context() as patch, suppress(HashIndexError):
            for name in ("stat", "lstat"):
                patch.setattr(os, name, failing(getattr(os, name)))
            index.delete([])
        assert state(path) == old, number
        if not failure.struck:
            break
    assert number


class Disk:
    """Knows what a power cut would keep: each file or folder as it was when last synced."""

    def __init__(self, root, lost_sync=None):
        self.root, self.lost_sync, self.synced, self.n_commits = root, lost_sync, {}, 0
        for path in root.parent.parent.rglob("*"):
            self.synced[path] = self.content(path)
        self.replace, self.unlink = os.replace, os.unlink

    def watch(self, write):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(os, "fsync", self.on_fsync)
            patch.setattr(os, "replace", self.on_replace)
            patch.setattr(os, "unlink", self.on_unlink)
            write(self.root)

    @staticmethod
    def content(path):
        if path.is_dir():
            return {child.name: child.stat().st_ino for child in path.iterdir()}
        return path.read_bytes()

    def on_fsync(self, descriptor):
        top = self.root.parent.parent
        for path in (top, *top.rglob("*")):
            is_lost = self.lost_sync and path.match(self.lost_sync)
            if os.path.samestat(os.fstat(descriptor), path.stat()) and not is_lost:
                self.synced[path] = self.content(path)

    def require_named(self, path):
        assert self.synced.get(path.parent, {}).get(path.name) == path.stat().st_ino, path

    def on_replace(self, draft, target):
        if Path(target) == self.root / "zarr.json":
            assert self.synced.get(Path(draft)) == self.content(Path(draft))
            for part in named_parts(manifest_of(Path(draft))):
                for path in (self.root / part, *(self.root / part).rglob("*")):
                    assert self.synced.get(path) == self.content(path), path
                    self.require_named(path)
            self.n_commits += 1
        self.replace(draft, target)

    def on_unlink(self, path, *, dir_fd=None):
        if dir_fd is not None:  # a part is being removed
            self.require_named(self.root / "zarr.json")
        self.unlink(path, dir_fd=dir_fd)


def build_with_everything(path):
    names = [f"row {row}" for row in range(len(VECTORS))]
    options = {"ids": names, "attributes": {"name": names}, "tables": 2, "overwrite": True}
    hi.build(VECTORS, path, hasher=hi.LSH(16), **options)


@pytest.mark.parametrize("write", [*WRITES, "everything"])
def test_data_is_synced_before_the_manifest_that_names_it(fresh, write):
    path = fresh(write)
    disk = Disk(path)
    disk.watch(WRITES.get(write, build_with_everything))
    assert disk.n_commits == 1
    for entry in (path / "zarr.json", path, path.parent)[: 3 if write == "build" else 1]:
        disk.require_named(entry)


@pytest.mark.parametrize("lost", ["codes/0.0", "codes/zarr.json", "codes", "index", "manifest"])
def test_the_order_check_notices_a_missing_sync(fresh, lost):
    disk = Disk(fresh("add"), lost)
    with pytest.raises(AssertionError):
        disk.watch(WRITES["add"])
