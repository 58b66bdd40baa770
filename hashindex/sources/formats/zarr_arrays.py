"""Zarr v2 and v3 arrays, in folders, zip files and any other store."""

import math
import os
import zipfile
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
import xxhash
import zarr
from zarr.core.sync import sync
from zarr.storage import LocalStore, StorePath, ZipStore

from hashindex.errors import InputError
from hashindex.sources.formats.zarr_chunks import Chunks, GridPlace
from hashindex.sources.formats.zarr_groups import find_array
from hashindex.sources.io.files import ZARR_MARKERS, File, LocalFile
from hashindex.sources.matrix import ALLOW_MISSING, Matrix, content_digest, runs

_READ_AHEAD_BYTES = 2**25
_MAX_REQUESTS = 32


class ZarrMatrix(Matrix):
    """The array at `path` in the store at `file`, or an open array that has no file."""

    def __init__(self, array: zarr.Array, file: File | None, allow_missing: bool) -> None:
        self._file, self._path, self._allow_missing = file, array.path, allow_missing
        self._described = file or LocalFile("the Zarr array")
        self.name = "/".join(filter(None, [self._described.name.rstrip("/"), array.path]))
        self.shape, self.dtype, self._metadata = array.shape, array.dtype, array.metadata
        self.attributes = array.attrs.asdict()
        if "_ARRAY_DIMENSIONS" in self.attributes and array.metadata.fill_value is not None:
            self.attributes = {"_FillValue": array.fill_value, **self.attributes}  # xarray, v2
        self._opened: tuple[int, Chunks] | None = (os.getpid(), Chunks(array))
        chunks = self._chunks
        self._at_once = 1
        if chunks.folder is None:
            self._at_once = min(_MAX_REQUESTS, max(1, _READ_AHEAD_BYTES // chunks.n_bytes))
        self.chunk_rows = chunks.shape[0] if self.shape else 1
        self.scratch_bytes = 2 * chunks.n_bytes
        self._unwritten: set[GridPlace] = set()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_opened": None if self._file else self._opened}

    @property
    def _chunks(self) -> Chunks:
        # A store's connections and file positions cannot be shared with a forked child.
        if self._file and (self._opened is None or self._opened[0] != os.getpid()):
            if isinstance(self._file, LocalFile):
                self._file.size()  # a folder that a worker cannot see must not read as empty
            array = _array(_store(self._file), self._path, self._metadata)
            self._opened = (os.getpid(), Chunks(array))
        assert self._opened is not None
        return self._opened[1]

    def read(self, start: int, stop: int) -> np.ndarray:
        height, bands = self.chunk_rows, {}
        for top in range(start - start % height, stop if stop > start else 0, height):
            first, last = max(start, top), min(stop, top + height)
            bands[top // height] = (first - start, last - start, slice(first - top, last - top))
        return self._gather(stop - start, bands)

    def take(self, rows: np.ndarray, max_rows: int) -> np.ndarray:
        band, within = np.divmod(rows, self.chunk_rows)
        bands = {int(band[first]): (first, last, within[first:last]) for first, last in runs(band)}
        return self._gather(len(rows), bands)

    def _gather(self, n_rows: int, bands: dict[int, tuple[int, int, Any]]) -> np.ndarray:
        """`bands` maps a row of the chunk grid to a span of the result and the rows to copy."""
        result = np.empty((n_rows, *self.shape[1:]), self.dtype)
        with self._described.reading("a Zarr array"):
            chunks = self._chunks
            places = list(product(bands, *map(range, chunks.grid[1:])))
            at_once = min(self._at_once, 1 + result.nbytes // chunks.n_bytes)
            for place, stored in zip(places, chunks.fetch(places, at_once), strict=True):
                first, last, rows = bands[place[0]]
                target = result[(slice(first, last), *chunks.region(place)[1:])]
                if stored is None:
                    self._check_absence(place)
                    target[...] = chunks.fill_value
                    continue
                whole = isinstance(rows, slice) and target.shape == chunks.shape
                out = target if whole and target.flags.c_contiguous else None
                if (values := chunks.decode(place, stored, out)) is not target:
                    target[...] = values[(rows, *map(slice, target.shape[1:]))]
                if not self._allow_missing and chunks.has_gaps(place, values):
                    raise self._absent(place)
                del values  # before the next chunk is decoded
        return result

    def _check_absence(self, place: GridPlace) -> None:
        """Zarr stores no chunk that is all fill, so columns absent in every row are no gap."""
        if self._allow_missing or place[1:] in self._unwritten:
            return
        chunks = self._chunks
        same_columns = [(band, *place[1:]) for band in range(chunks.grid[0])]
        is_blank = len(same_columns) > 1 and not chunks.any_stored(same_columns)
        if not (is_blank and chunks.any_stored(list(np.ndindex(chunks.grid)))):
            raise self._absent(place)
        self._unwritten.add(place[1:])

    def _absent(self, place: GridPlace) -> InputError:
        rows = self._chunks.region(place)[0]
        return InputError(
            f"{self.name} lacks a chunk in rows {rows.start:,} to {rows.stop - 1:,}; finish "
            f"writing or copying it, or {ALLOW_MISSING} if those values really are "
            f"{np.asarray(self._chunks.fill_value).item()!r}"
        )

    def fingerprint(self) -> str:
        if self._file is None:
            return content_digest(self)
        with self._file.reading("a Zarr array"):
            text = repr((self.shape, self.dtype, self.attributes, sorted(self._stamps(self._file))))
        return xxhash.xxh3_128_hexdigest(text.encode())

    def version(self) -> str:
        return self.fingerprint() if self._file else super().version()

    def _stamps(self, file: File) -> Iterator[str]:
        chunks = self._chunks
        if file.suffix == ".zip":
            yield file.stamp()
            return
        stored = chunks.array.shards or chunks.shape
        grid = [math.ceil(n / size) for n, size in zip(self.shape, stored, strict=True)]
        yield from file.stamps([chunks.key(place) for place in np.ndindex(*grid)])

    def location(self) -> dict[str, Any] | None:
        if self._file is None:
            return None
        inner = self._path.removeprefix(_root(self._file)).lstrip("/")
        options = {"array": inner or None, "allow_missing_chunks": self._allow_missing}
        return self._file.location() | options


def open_zarr(file: File, array: str | None, allow_missing: bool) -> Matrix:
    with file.reading("a Zarr array"):
        store = _store(file)
        found = _array(store, *find_array(store, _root(file), file.name, array))
        return ZarrMatrix(found, file, allow_missing)


def adopt_zarr(node: zarr.Array | zarr.Group, array: str | None, allow_missing: bool) -> Matrix:
    """An array or a group that the user has opened."""
    file = LocalFile(str(node.store.root)) if type(node.store) is LocalStore else None
    if file and not any((file.path / name).exists() for name in ZARR_MARKERS):
        file = None
    if array is not None or not isinstance(node, zarr.Array):
        node = _array(node.store, *find_array(node.store, node.path, "the Zarr group", array))
    return ZarrMatrix(node, file, allow_missing)


def _array(store: Any, path: str, metadata: Any) -> zarr.Array:
    return zarr.Array(zarr.AsyncArray(metadata, StorePath(store, path)))


def _store(file: File) -> Any:
    if file.suffix != ".zip":
        return file.zarr_store()
    if not isinstance(file, LocalFile):
        raise InputError(f"{file.name} is a remote zip file; download it, or unzip it where it is")
    return sync(ZipStore.open(file.path, mode="r"))


def _root(file: File) -> str:
    """`zip -r` puts the Zarr folder inside the archive, where Zarr itself puts its content."""
    if file.suffix != ".zip":
        return ""
    with file.open() as stream, zipfile.ZipFile(stream) as archive:
        paths = [name.rpartition("/") for name in archive.namelist()]
    return min((folder for folder, _, name in paths if name in ZARR_MARKERS), key=len, default="")
