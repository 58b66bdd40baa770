"""Where bytes come from: a local path here, a URL in `remote`."""

import contextlib
import glob
import mmap
import os
import stat
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from hashindex.errors import HashIndexError, InputError, SourceChangedError, StorageError

PIPE = "a pipe"  # the version of a file that can be read only once
ZARR_MARKERS = ("zarr.json", ".zarray", ".zgroup")


class File(ABC):
    """A file or a folder. It pickles as its address."""

    name: str  # as the user gave it, without credentials
    _first_version: str | None = None

    @property
    def suffix(self) -> str:
        return os.path.splitext(self.name.rstrip("/"))[1].lower()  # noqa: PTH122 (asked of every shard)

    @abstractmethod
    def is_folder(self) -> bool:
        """Whether this may be a Zarr folder. A path that surely does not exist is refused."""

    @abstractmethod
    def matches(self) -> list[File] | None:
        """What the name matches as a glob; None if it stands for itself."""

    @abstractmethod
    def contents(self) -> list[File]:
        """The files at any depth of a folder, but for hidden ones; none if it is a Zarr folder."""

    @abstractmethod
    def size(self) -> int: ...

    @abstractmethod
    def stamp(self) -> str:
        """Text that changes when the file is written."""

    @abstractmethod
    def stamps(self, keys: list[str]) -> list[str]:
        """The name and stamp of those of a folder's files that exist."""

    @abstractmethod
    def open(self) -> IO[bytes]: ...

    @abstractmethod
    def read(self, start: int, stop: int) -> np.ndarray:
        """A copy of the bytes from `start` to `stop`."""

    @abstractmethod
    def zarr_store(self) -> Any: ...

    @abstractmethod
    def location(self) -> dict[str, Any]:
        """Arguments that find the file again from any folder, without credentials."""

    def version(self) -> str:
        """As `stamp`, with whatever else shows a change but would not survive a copy."""
        return self.stamp()

    def require_unchanged(self) -> str:
        """The file's version. The first call notes it, and later ones refuse any other."""
        try:
            version = self.version()
        except Exception as error:
            if self._first_version is None or not isinstance(error, FileNotFoundError):
                raise self.failure(error, "a file") from None
            version = "gone"
        self._first_version = self._first_version or version
        if version != self._first_version:
            raise changed(self.name)
        return version

    @contextlib.contextmanager
    def reading(self, what: str, errors: Any = Exception) -> Iterator[None]:
        """Turn whatever a format's library raises into one line about this file."""
        try:
            yield
        except HashIndexError, MemoryError:
            raise
        except errors as error:
            if self._first_version:
                self.require_unchanged()
            raise self.failure(error, what) from None

    def failure(self, error: Exception, what: str) -> HashIndexError:
        if isinstance(error, FileNotFoundError | NotADirectoryError):
            return InputError(f"{self.name} does not exist; check the path")
        if isinstance(error, OSError) and error.strerror:
            return StorageError(f"cannot read {self.name}: {error.strerror.splitlines()[0]}")
        cause = " ".join(str(error).split()) or type(error).__name__
        return InputError(f"{self.name} is damaged or is not {what}: {cause}")


class LocalFile(File):
    """A path on a file system."""

    def __init__(self, path: str) -> None:
        self.name = path
        self.path = Path(path).expanduser().absolute()

    def is_folder(self) -> bool:
        with self.reading("a file"):
            return stat.S_ISDIR(self.path.stat().st_mode)

    def matches(self) -> list[File] | None:
        if os.path.lexists(self.path):
            return None
        found = glob.glob(str(Path(self.name).expanduser()), recursive=True)  # noqa: PTH207
        return list(map(LocalFile, found))

    def contents(self) -> list[File]:
        def refuse(error: OSError) -> None:
            # A Zarr folder can be read without being listed; an inner folder may hide shards.
            if error.filename != top:
                raise LocalFile(error.filename).failure(error, "a folder") from None

        top = str(Path(self.name).expanduser())
        found: list[File] = []
        seen: set[Path] = set()  # links may lead to one folder twice
        for folder, inner, names in os.walk(top, onerror=refuse, followlinks=True):
            real = Path(folder).resolve()
            if real in seen or not {*names}.isdisjoint(ZARR_MARKERS):
                inner.clear()
                continue
            seen.add(real)
            inner[:] = sorted(name for name in inner if not is_hidden(name))
            found += [LocalFile(f"{folder}/{name}") for name in names if not is_hidden(name)]
        return found

    def size(self) -> int:
        return self.path.stat().st_size

    def stamp(self) -> str:
        return _stamp(self.path)

    def version(self) -> str:
        status = self.path.stat()
        if not stat.S_ISREG(status.st_mode):  # a pipe changes as it is read
            return PIPE
        return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_ino}"

    def stamps(self, keys: list[str]) -> list[str]:
        found = []
        for key in keys:
            with contextlib.suppress(FileNotFoundError):
                found.append(f"{key}:{_stamp(f'{self.path}/{key}')}")
        return found

    def open(self) -> IO[bytes]:
        return self.path.open("rb")

    def read(self, start: int, stop: int) -> np.ndarray:
        # Not through a map, which would kill the process if another truncated the file meanwhile.
        content = np.empty(stop - start, np.uint8)
        with self.open() as file:
            file.seek(start)
            if file.readinto(content.data) < len(content):  # type: ignore[attr-defined]
                raise EOFError("it ends too soon")
        return content

    def map(self) -> np.ndarray:
        """All its bytes, for taking a few from here and there."""
        self.require_unchanged()
        with self.open() as file:
            return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)

    def zarr_store(self) -> Any:
        from zarr.storage import LocalStore

        return LocalStore(self.path, read_only=True)

    def location(self) -> dict[str, Any]:
        return {"source": str(self.path)}


def is_hidden(name: str) -> bool:
    """Spark and its kin keep their own files, such as _SUCCESS, among the shards."""
    return name.startswith((".", "_"))


def changed(name: str) -> SourceChangedError:
    return SourceChangedError(
        f"{name} has changed since it was opened; start again once it is no longer being written"
    )


def _stamp(path: str | Path) -> str:
    status = os.stat(path)  # noqa: PTH116 (a Path for each of a million chunks is slow)
    return f"{status.st_size}:{status.st_mtime_ns}"
