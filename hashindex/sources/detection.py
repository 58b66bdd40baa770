"""Picks the reader for a file or an object. Each library is imported only for its own format."""

from typing import Any

import numpy as np

from hashindex.errors import InputError
from hashindex.sources.formats import flat
from hashindex.sources.io.files import File, LocalFile
from hashindex.sources.matrix import Matrix, MemoryMatrix
from hashindex.sources.tables.frames import as_array, is_frame, names_in_index, open_frame
from hashindex.sources.tables.roles import NO_IDS
from hashindex.validation import refuse_unused

TEXT = ("text", "json")
STRING_KINDS = "OSUT"

_FORMATS = {
    ".npy": "npy",
    ".zip": "zarr",
    ".json": "json",
    **dict.fromkeys(flat.VECS_TYPES, "vecs"),
    **dict.fromkeys(flat.BIN_TYPES, "bin"),
    **dict.fromkeys([".h5", ".hdf5", ".hdf", ".h5ad"], "hdf5"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
}
_UNREAD = {
    ".npz": "is an archive; unzip it and give one of its .npy files",
    **dict.fromkeys([".gz", ".bz2", ".xz", ".zst"], "is compressed; unpack it, or pipe it in as -"),
    ".xlsx": "is a spreadsheet; save it as CSV",
}
_FLAT = {"npy": flat.open_npy, "vecs": flat.open_vecs, "bin": flat.open_bin}


def format_of(file: File) -> str:
    """A folder is Zarr, and a file with no known ending is text."""
    if file.suffix in _UNREAD:
        raise InputError(f"{file.name} {_UNREAD[file.suffix]}")
    form = _FORMATS.get(file.suffix, "text")
    if not file.is_folder():
        return form
    if form == "parquet":
        raise InputError(f"{file.name} is a folder; build from its first file, and add the others")
    return "zarr"


def open_matrix(
    source: Any,
    array: str | None = None,
    id_column: str | int | None = None,
    allow_missing_chunks: bool = False,
) -> Matrix:
    """The values of a `File` or an object, in their stored type."""
    form = format_of(source) if isinstance(source, File) else type(source).__module__.split(".")[0]
    if form == "parquet":
        from hashindex.sources.tables.parquet import ParquetMatrix

        return ParquetMatrix(source, array, id_column)
    if is_frame(source):
        return open_frame(source, array, id_column)
    if form in TEXT:
        raise InputError(
            f"{source.name} is not a file of vectors; those end in .zarr, .npy, .fvecs, .fbin, "
            ".h5, .parquet or the like, and text is read as codes (--codes)"
        )
    refuse_unused("to an array", id_column=None if id_column in NO_IDS else id_column)
    if form == "zarr":
        from hashindex.sources.formats.zarr_arrays import adopt_zarr, open_zarr

        opener: Any = open_zarr if isinstance(source, File) else adopt_zarr
        return opener(source, array, allow_missing_chunks)
    if form in ("hdf5", "h5py"):
        from hashindex.sources.formats.hdf5 import open_hdf5

        return open_hdf5(source, array, allow_missing_chunks)
    if form in ("dask", "xarray"):
        from hashindex.sources.formats.dask_arrays import open_dask

        return open_dask(source, array)
    refuse_unused("to a single array", array=array)
    if isinstance(source, File):
        source.require_unchanged()
        return _FLAT[form](source)
    if form == "scipy":
        raise InputError("the matrix is sparse; give a dense one, or write it to Zarr")
    if np.ma.is_masked(source):
        raise InputError("the array has masked values; fill them or drop their rows")
    matrix = MemoryMatrix(as_array(source))
    if isinstance(source, np.memmap) and source.filename and source.mode == "r":
        matrix.mapped_file = LocalFile(str(source.filename))
    matrix.ids = None if id_column in NO_IDS else names_in_index(source)
    return matrix


def is_image_hash(value: Any) -> bool:
    """Whether this is a result of the imagehash package, which prints as its hex."""
    return type(value).__name__ == "ImageHash"
