"""The one writer of an index: its lock, its commit and its clean-up."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hashindex.errors import HashIndexError, IndexExistsError, LockTimeoutError, StorageError
from hashindex.store.durability import flush_drive, sync_folder, write_synced
from hashindex.store.files import METADATA, ArrayFile, require_entry
from hashindex.store.journal import Journal
from hashindex.store.manifest import WRITER_FOLDER, Manifest, is_index_folder, read_manifest
from hashindex.store.parts import PART_NAME
from hashindex.store.snapshot import storage_errors


class Writer:
    """Parts are written and synced first; `commit` then makes them the index in one step."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.journal = Journal(root)
        self.before_commit: Callable[[], None] = lambda: None  # may refuse it
        self._folder = root.stat()
        self._draft = root / WRITER_FOLDER / "manifest"
        self._is_synced = False  # whether the manifest on disk is known to be durable

    def commit(self, manifest: Manifest) -> None:
        self.before_commit()
        self._require_same_folder()
        self._is_synced = False
        self._draft.unlink(missing_ok=True)
        write_synced(self._draft, manifest.to_bytes())
        sync_folder(self.root)  # the new parts' names
        flush_drive(self._draft)
        self._draft.replace(self.root / METADATA)
        self._sync_manifest()
        self.journal.discard()

    def remove_leftovers(self) -> None:
        """Remove the parts that neither the manifest on disk nor an unfinished build names.

        This can wait for the next write, so it never fails one.
        """
        with suppress(OSError, HashIndexError):
            self._require_same_folder()
            self._draft.unlink(missing_ok=True)
            named = self.journal.part_names() | _committed_parts(self.root)
            leftovers = [
                path
                for path in self.root.iterdir()
                if PART_NAME.fullmatch(path.name) and path.name not in named
            ]
            if leftovers and not self._is_synced:
                self._sync_manifest()  # or a power cut could bring back one that names them
            for path in leftovers:
                shutil.rmtree(path, ignore_errors=True)

    def _sync_manifest(self) -> None:
        sync_folder(self.root)
        flush_drive(self.root)
        self._is_synced = True

    def _require_same_folder(self) -> None:
        """The lock stays with the old folder when a link or a rename puts another at the path."""
        if not os.path.samestat(self._folder, self.root.stat()):
            raise StorageError(
                f"{self.root} became another folder during the write, so nothing was changed; "
                "write again"
            )


@contextmanager
def hold_index(root: Path, lock_timeout: float) -> Iterator[Writer]:
    """Be the writer of an index that exists."""
    with storage_errors("write", root):
        read_manifest(root)  # so that no lock is made in a folder that is not an index
        with _lock(root, lock_timeout) as writer:
            writer.journal.discard()
            writer.remove_leftovers()
            yield writer


@contextmanager
def hold_target(root: Path, lock_timeout: float, overwrite: bool) -> Iterator[Writer]:
    """Be the writer of a new index. A build that fails with nothing to resume leaves nothing."""
    with storage_errors("write", root):
        _require_free(root, overwrite)
        made = [folder for folder in (root, *root.parents) if not folder.exists()]
        try:
            root.mkdir(parents=True, exist_ok=True)
            for folder in made or [root]:  # a killed build may have made the root
                with suppress(PermissionError):  # a parent need not be readable
                    sync_folder(folder.parent)
            with _lock(root, lock_timeout) as writer:
                _require_free(root, overwrite)  # another build may have finished meanwhile
                # A journal can outlast its commit, and resuming it would write into live parts.
                with suppress(HashIndexError):  # an index that cannot be read may be overwritten
                    planned = writer.journal.part_names()
                    if planned and planned & _committed_parts(root):
                        writer.journal.discard()
                writer.remove_leftovers()
                yield writer
        except BaseException:
            for folder in made:
                with suppress(OSError):
                    folder.rmdir()
            raise


def _has_manifest(root: Path) -> bool:
    """`Path.exists` is false after any I/O error, which would make every part a leftover."""
    try:
        (root / METADATA).lstat()
    except FileNotFoundError:
        return False
    return True


def _committed_parts(root: Path) -> set[str]:
    return {part.name for part in read_manifest(root).parts()} if _has_manifest(root) else set()


def _require_free(root: Path, overwrite: bool) -> None:
    if is_index_folder(root):
        if not overwrite and _has_manifest(root):
            raise IndexExistsError(
                f"{root} is an index already; choose another path, or replace it with "
                "--overwrite (overwrite=True)"
            )
    elif os.path.lexists(root) and (not root.is_dir() or any(root.iterdir())):
        raise IndexExistsError(f"{root} exists and is not an index; choose another path")


@contextmanager
def _lock(root: Path, timeout: float) -> Iterator[Writer]:
    import filelock

    # To Zarr the folder is an empty array, which may hold other files without a warning.
    marker = ArrayFile(root / WRITER_FOLDER, "uint8", (0,))
    marker.folder.mkdir(exist_ok=True)
    require_entry(marker.folder)
    lock = filelock.FileLock(marker.folder / "lock")
    try:
        try:
            lock.acquire(timeout, poll_interval=0.01)
        except filelock.Timeout:
            raise LockTimeoutError(
                f"another writer has held {root} for over {timeout:g} s; try again when it is "
                "done, or raise the lock timeout"
            ) from None
        writer = Writer(root)
        try:
            metadata = marker.folder / METADATA
            if not metadata.is_file() or metadata.read_bytes() != marker.metadata():
                metadata.unlink(missing_ok=True)
                write_synced(metadata, marker.metadata())
            yield writer
        finally:
            writer.remove_leftovers()
            with suppress(OSError):
                if list(root.iterdir()) == [marker.folder]:
                    shutil.rmtree(marker.folder)
    finally:
        lock.release()
