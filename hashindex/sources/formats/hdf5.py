"""Data sets in HDF5 files, given by path or as h5py's objects."""

import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from hashindex.errors import InputError
from hashindex.sources.formats.packing import CF_ATTRIBUTES
from hashindex.sources.io.files import File, LocalFile
from hashindex.sources.matrix import ALLOW_MISSING, Matrix, choose_array, content_digest
from hashindex.validation import import_extra

h5py = import_extra("h5py", "hdf5", "reading HDF5")

_HDF5 = "an HDF5 file"


class Hdf5Matrix(Matrix):
    """An open data set. `file` opens it again, and is None if only this process can read it."""

    def __init__(self, data: Any, file: File | None, path: str, allow_missing: bool) -> None:
        self._file, self._path, self._allow_missing = file, path, allow_missing
        self._opened: tuple[int, Any] | None = (os.getpid(), data)
        self._described = file or LocalFile("the HDF5 file")
        self.name = f"{self._described.name}/{path}"
        self.shape, self.dtype = data.shape or (), data.dtype
        self.attributes = {key: data.attrs[key] for key in CF_ATTRIBUTES if key in data.attrs}
        if data.chunks:
            self.chunk_rows = data.chunks[0]
            self.scratch_bytes = 2 * math.prod(data.chunks) * data.dtype.itemsize
        self._is_read_only = file is not None and data.file.mode == "r"
        is_remote = file is not None and not isinstance(file, LocalFile)
        if is_remote and (data.is_virtual or data.external):
            raise _needs_other_files(self.name)
        backing = set(self._backing_files(data, 0))
        if isinstance(file, LocalFile):
            backing.discard(file.path.resolve())
        self._others = [] if is_remote else [LocalFile(str(each)) for each in sorted(backing)]
        # Rows in one piece and in NumPy's own type are read without h5py, which takes a lock.
        is_plain = self.dtype.kind in "biuf" and data.id.get_type() == h5py.h5t.py_create(
            self.dtype
        )
        is_direct = is_plain and self._is_read_only and not self._others and not data.is_virtual
        self._offset = data.id.get_offset() if is_direct and data.id.get_storage_size() else None

    def _backing_files(self, data: Any, depth: int) -> Iterator[Path]:
        """The files that hold the values. HDF5 gives fill values for whatever it cannot find."""
        own = Path(data.file.filename)
        if data.file.driver != "fileobj":
            yield own.resolve()
        for name, _, _ in data.external or ():
            yield Path(name).resolve()
        if not data.is_virtual:
            self._require(_is_written(data), "was never written")
            return
        mappings, covered = data.virtual_sources(), 0
        for mapping in mappings:
            name = own.name if mapping.file_name == "." else mapping.file_name
            places = (own.parent / name, own.parent / Path(name).name, Path(name))
            place = next((each for each in places if each.is_file()), None)
            self._require(place is not None and depth < 16, f"lies in {name}, which is missing")
            if place is None or depth >= 16:
                continue
            with _open_local(place) as other:
                part = other.get(mapping.dset_name)
                is_whole = isinstance(part, h5py.Dataset) and _fills(part, mapping)
                self._require(is_whole, f"lies in {name}, whose {mapping.dset_name} lacks it")
                if is_whole:
                    covered += mapping.vspace.get_select_npoints()
                    yield from self._backing_files(part, depth + 1)
        self._require(covered >= data.size, "is mapped to no file")

    def _require(self, holds: bool, problem: str) -> None:
        if not (holds or self._allow_missing):
            raise InputError(
                f"part of {self.name} {problem}; finish writing or copying it, or {ALLOW_MISSING} "
                "to read the fill value"
            )

    def __getstate__(self) -> dict[str, Any]:
        if self._file is None:
            raise InputError(f"workers cannot open {self.name}; give an HDF5 file on a shared disk")
        return {**self.__dict__, "_opened": None}

    @property
    def _data(self) -> Any:
        if self._file and (self._opened is None or self._opened[0] != os.getpid()):
            self._opened = (os.getpid(), _open(self._file)[self._path])
        assert self._opened is not None
        return self._opened[1]

    def read(self, start: int, stop: int) -> np.ndarray:
        with self._described.reading(_HDF5):
            if self._offset is None:
                return self._data[start:stop]
            first, last = (self._offset + row * self.row_bytes for row in (start, stop))
            values = self._described.read(first, last).view(self.dtype)
            return values.reshape(stop - start, *self.shape[1:])

    def fingerprint(self) -> str:
        if not self._is_read_only:
            return content_digest(self)
        with self._described.reading(_HDF5):
            stamps = [file.stamp() for file in (self._described, *self._others)]
        return " ".join([self._path, *stamps])

    def version(self) -> str:
        if not self._is_read_only:  # what is written may still be in h5py's cache
            return super().version()
        return " ".join(file.require_unchanged() for file in (self._described, *self._others))

    def location(self) -> dict[str, Any] | None:
        if not self._is_read_only:
            return None
        allowed = {"allow_missing_chunks": True} if self._allow_missing else {}
        return self._described.location() | {"array": self._path} | allowed


def open_hdf5(source: Any, array: str | None, allow_missing: bool) -> Matrix:
    """A data set of a `File`, or of an object of h5py's."""
    file = source if isinstance(source, File) else None
    with (file or LocalFile("the HDF5 file")).reading(_HDF5):
        if file:
            file.require_unchanged()
            source = _open(file)
        elif source.file.driver in ("sec2", "windows"):
            file = LocalFile(source.file.filename)
            source.file.flush()  # for workers
        if isinstance(source, h5py.Dataset):
            if array is not None:
                raise InputError("the h5py array is one array; leave out array=")
            return Hdf5Matrix(source, file, source.name.lstrip("/"), allow_missing)
        name, is_local = file.name if file else "the HDF5 file", isinstance(file, LocalFile)
        path = (array or "").strip("/")
        if not (path and isinstance(_follow(source, path, name, is_local), h5py.Dataset)):
            found = dict(_arrays(source, name, is_local, {source.id}))
            shapes = {key: tuple(_shape_of(node)) for key, node in found.items()}
            sparse = [key for key, node in found.items() if isinstance(node, h5py.Group)]
            path = choose_array(name, shapes, array, sparse)
        return Hdf5Matrix(source[path], file, f"{source.name}/{path}".lstrip("/"), allow_missing)


def _arrays(group: Any, name: str, is_local: bool, seen: set) -> Iterator[tuple[str, Any]]:
    """Each data set once, by the first of its names, and each sparse matrix of AnnData's."""
    for key in group:
        if (node := _follow(group, key, name, is_local)) is None:
            raise InputError(
                f"{key!r} in {name} is a link to something that is missing; restore that, or "
                "choose another array with array= (--array)"
            )
        if node.id in seen or isinstance(node, h5py.Datatype):
            continue
        seen.add(node.id)
        if isinstance(node, h5py.Dataset) or _shape_of(node):
            yield key, node
        else:
            inner = _arrays(node, name, is_local, seen)
            yield from ((f"{key}/{path}", each) for path, each in inner)


def _follow(group: Any, path: str, name: str, is_local: bool) -> Any:
    """h5py would look for an external link's target in the same stream."""
    for key in path.split("/"):
        link = group.get(key, getlink=True) if isinstance(group, h5py.Group) else None
        if isinstance(link, h5py.ExternalLink) and not is_local:
            raise _needs_other_files(f"{name}/{path}")
        group = link and group.get(key)
    return group


def _shape_of(node: Any) -> list[int]:
    if isinstance(node, h5py.Dataset):
        return list(node.shape or ())
    shape = node.attrs.get("shape", node.attrs.get("h5sparse_shape", ()))
    return list(map(int, shape)) if "indptr" in node else []


def _open(file: File) -> Any:
    return _open_local(file.path) if isinstance(file, LocalFile) else h5py.File(file.open(), "r")


def _open_local(path: Path) -> Any:
    try:
        return h5py.File(path, "r")
    except BlockingIOError:  # a worker's caller has it open for writing
        return h5py.File(path, "r", locking=False)


def _is_written(data: Any) -> bool:
    """Unlike Zarr, HDF5 stores every chunk that was written, even one of fill values."""
    if not data.size or not data.chunks:
        return not data.size or data.id.get_storage_size() > 0
    grid = [-(-n // size) for n, size in zip(data.shape, data.chunks, strict=True)]
    return data.id.get_num_chunks() == math.prod(grid)


def _fills(part: Any, mapping: Any) -> bool:
    """Whether a data set has every value that a virtual one takes from it."""
    if mapping.src_space.get_select_type() == h5py.h5s.SEL_ALL:
        return part.size == mapping.vspace.get_select_npoints()
    _, last = mapping.src_space.get_select_bounds()
    return len(last) == part.ndim and all(np.less(last, part.shape))


def _needs_other_files(name: str) -> InputError:
    return InputError(f"{name} lies in other files, which a URL cannot reach; download them all")
