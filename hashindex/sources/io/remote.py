"""Files behind fsspec URLs. Credentials stay out of names, messages and locations."""

import io
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import IO, Any
from urllib.parse import parse_qsl

import numpy as np
import xxhash

from hashindex.errors import HashIndexError, InputError, MissingExtraError, StorageError
from hashindex.runtime.threads import run_tasks, spans
from hashindex.sources.io.files import ZARR_MARKERS, File, is_hidden
from hashindex.validation import import_extra

_WAITS = (0.1, 0.5, 2.0)  # seconds before each further attempt
_PART_BYTES = 2**23
_MAX_REQUESTS = 16
_PUBLIC_OPTIONS = ("anon", "endpoint_url", "profile", "requester_pays", "project")
_VERSION_KEYS = ("size", "ETag", "etag", "generation", "LastModified", "Last-Modified", "mtime")


def _public_url(url: str) -> str:
    """The URL without its user, password and query, where signatures go. It may hold spaces."""
    return re.sub(r"://[^/]*@", "://", url).partition("?")[0]


def _with_public_urls(text: str) -> str:
    """As `_public_url`, for each URL in a library's message."""
    return re.sub(r"(://[^\s?]*)\?[^\s'\"]*", r"\1", re.sub(r"://[^/\s]*@", "://", text))


def with_retries[T](request: Callable[[], T]) -> T:
    for wait in _WAITS:
        try:
            return request()
        except FileNotFoundError, PermissionError, HashIndexError:
            raise
        except Exception as error:
            if not _is_network(error) or getattr(error, "status", 500) in (400, 401, 403):
                raise
            time.sleep(wait)
    return request()


def _is_network(error: Exception) -> bool:
    library = type(error).__module__.partition(".")[0]
    return isinstance(error, OSError) or library in ("aiohttp", "botocore", "aiobotocore", "gcsfs")


class RemoteFile(File):
    """A URL, and the fsspec options that open it."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self._url, self._options = url, dict(options)
        self.name = _public_url(url)
        self._is_web = url.startswith(("http://", "https://"))
        # Its own retries would multiply those of `with_retries`.
        self._fsspec_options = ({"retries": 0} if self._is_web else {}) | self._options
        self._is_folder: bool | None = None

    def _connect(self) -> tuple[Any, str]:
        """fsspec keeps one file system for each process and set of options."""
        fsspec = import_extra("fsspec", "remote", "reading a URL")
        try:
            return fsspec.url_to_fs(self._url, **self._fsspec_options)
        except ImportError as error:
            raise MissingExtraError(f"{self.name} needs another package: {error}") from None
        except ValueError as error:
            raise InputError(f"cannot open {self.name}: {self._redact(error)}") from None

    def _info(self) -> dict[str, Any]:
        system, path = self._connect()
        system.invalidate_cache()

        def ask() -> dict[str, Any]:
            try:
                return system.info(path)
            except FileNotFoundError as error:
                # The HTTP file system reports every failure as an absent file.
                cause = error.__cause__
                if self._is_web and cause and getattr(cause, "status", None) != 404:
                    raise cause from None
                raise

        return with_retries(ask)

    def is_folder(self) -> bool:
        if self._is_web:  # a web server has no folders to ask about
            return ".zarr" in self.name.lower().split("/", 3)[-1] and self.suffix != ".zip"
        if self._is_folder is None:
            with self.reading("a file"):
                try:
                    self._is_folder = self._info()["type"] == "directory"
                except PermissionError:  # S3's answer for a folder, to one who may not list it
                    if self.suffix and ".zarr" not in self.name.lower():
                        raise
                    self._is_folder = True
        return self._is_folder

    def matches(self) -> list[File] | None:
        if self._is_web or "*" not in self._url:
            return None
        system, path = self._connect()
        system.invalidate_cache()
        with self.reading("a folder"):
            return self._siblings(with_retries(lambda: system.glob(path, detail=True)))

    def contents(self) -> list[File]:
        if self._is_web or ".zarr" in self.name.lower():
            return []
        system, path = self._connect()
        with self.reading("a folder"), suppress(PermissionError):
            if not any(system.isfile(f"{path.rstrip('/')}/{name}") for name in ZARR_MARKERS):
                found = with_retries(lambda: system.find(path, detail=True))
                shown = [at for at in found if not any(map(is_hidden, at[len(path) :].split("/")))]
                return self._siblings({at: found[at] for at in shown})
        return []

    def _siblings(self, listing: Mapping[str, Any]) -> list[File]:
        system, _ = self._connect()
        files = [RemoteFile(system.unstrip_protocol(path), self._options) for path in listing]
        for file, info in zip(files, listing.values(), strict=True):
            file._is_folder = info["type"] == "directory"
        return list(files)

    def size(self) -> int:
        if (size := self._info()["size"]) is None:
            raise StorageError(f"the server does not give the size of {self.name}; download it")
        return size

    def stamp(self) -> str:
        return self._stamp(is_thorough=True)

    def version(self) -> str:
        return self._stamp(is_thorough=False)

    def _stamp(self, is_thorough: bool) -> str:
        info = self._info()
        if not self._is_web or "ETag" in info:
            return _version(info)
        # Only the bytes can tell. A time of change misses just those within its second.
        size, digest = self.size(), xxhash.xxh3_128()
        parts = list(spans(size, _PART_BYTES))
        if ("Last-Modified" in info or not is_thorough) and size > _PART_BYTES:
            parts = [(first, first + 2**12) for first in range(0, size - 2**12, size // 8)]
        for part in parts:
            digest.update(self.read(*part).data)
        return f"{_version(info)} {digest.hexdigest()}"

    def stamps(self, keys: list[str]) -> list[str]:
        system, path = self._connect()
        if not self._is_web:
            system.invalidate_cache()
            with suppress(PermissionError):  # then each file is asked for
                found = with_retries(lambda: system.find(path, detail=True))
                paths = {key: f"{path.rstrip('/')}/{key}" for key in keys}
                return [f"{key}:{_version(found[at])}" for key, at in paths.items() if at in found]
        folder, mark, query = self._url.partition("?")

        def stamp(key: str) -> str:
            try:
                return (
                    key
                    + RemoteFile(f"{folder.rstrip('/')}/{key}{mark}{query}", self._options).stamp()
                )
            except FileNotFoundError:
                return ""

        return list(run_tasks((partial(stamp, key) for key in keys), _MAX_REQUESTS))

    def open(self) -> IO[bytes]:
        return io.BufferedReader(_Ranges(self), 2**16)

    def read(self, start: int, stop: int) -> np.ndarray:
        system, path = self._connect()
        content = np.empty(stop - start, np.uint8)

        def fetch(first: int, last: int) -> None:
            part = with_retries(lambda: system.cat_file(path, start=first, end=last))
            if len(part) != last - first:
                raise StorageError(
                    f"{self.name} gave {len(part):,} bytes for a range of {last - first:,}; it has "
                    "changed, or its server ignores ranges and it must be downloaded"
                )
            content[first - start : last - start] = np.frombuffer(part, np.uint8)

        parts = (partial(fetch, *span) for span in spans(stop, _PART_BYTES, start))
        list(run_tasks(parts, _MAX_REQUESTS))
        return content

    def zarr_store(self) -> Any:
        from zarr.storage import FsspecStore

        self._connect()  # for its messages
        url, options = self._url, self._fsspec_options
        if self._is_web and "?" in url:  # the query has to follow each key
            url, _, query = url.partition("?")
            options = options | {"params": tuple(parse_qsl(query, keep_blank_values=True))}
        return FsspecStore.from_url(
            url, options, read_only=True, allowed_exceptions=(FileNotFoundError,)
        )

    def location(self) -> dict[str, Any]:
        given = self._flat_options()
        public = {key: given[key] for key in _PUBLIC_OPTIONS if key in given}
        if public.get("endpoint_url"):
            public["endpoint_url"] = _public_url(public["endpoint_url"])
        return {"source": self.name, "storage_options": public}

    def failure(self, error: Exception, what: str) -> HashIndexError:
        if isinstance(error, FileNotFoundError):
            return InputError(f"{self.name} does not exist; check the URL")
        if _is_network(error):
            return StorageError(f"cannot read {self.name}: {self._redact(error)}")
        return InputError(f"{self.name} is damaged or is not {what}: {self._redact(error)}")

    def _flat_options(self) -> dict[str, Any]:
        return {**(self._options.get("client_kwargs") or {}), **self._options}

    def _redact(self, error: Exception) -> str:
        text = " ".join(str(error).replace(self._url, self.name).split())
        text = _with_public_urls(text) or type(error).__name__
        for key, value in self._flat_options().items():
            if isinstance(value, str) and value and key not in _PUBLIC_OPTIONS:
                text = text.replace(value, "***")
        return text


class _Ranges(io.RawIOBase):
    """A remote file as a stream whose every read is checked and retried."""

    def __init__(self, file: RemoteFile) -> None:
        with file.reading("a file"):
            self._file, self._size, self._at = file, file.size(), 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at

    def readinto(self, buffer: Any) -> int:
        count = max(0, min(len(buffer), self._size - self._at))
        with self._file.reading("a file"):
            memoryview(buffer)[:count] = self._file.read(self._at, self._at + count).data
        self._at += count
        return count

    def readall(self) -> bytes:
        return self.read(max(0, self._size - self._at)) or b""


def _version(info: Mapping[str, Any]) -> str:
    return " ".join(str(info[key]) for key in _VERSION_KEYS if key in info)
