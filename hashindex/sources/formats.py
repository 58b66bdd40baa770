"""Picks the reader for a path or an object."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from hashindex.errors import InputError
from hashindex.sources import flat
from hashindex.sources.files import File, LocalFile, locate
from hashindex.sources.matrix import Matrix, MemoryMatrix


def is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def open_matrix(
    source: Any,
    *,
    array: str | None = None,
    allow_missing_chunks: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> Matrix:
    """The numbers of a file or an object, in their stored type."""
    if is_path(source):
        return _open_file(locate(source, storage_options), array, allow_missing_chunks)
    if type(source).__module__.partition(".")[0] == "zarr":
        from hashindex.sources.zarr_arrays import adopt_zarr

        return adopt_zarr(source, array, allow_missing_chunks)
    if np.ma.is_masked(source):
        raise InputError("the array has masked values; fill them or drop their rows")
    try:
        return MemoryMatrix(np.asarray(source))
    except ValueError:
        raise InputError("the rows differ in length; give a matrix") from None


def _open_file(file: File, array: str | None, allow_missing: bool) -> Matrix:
    assert isinstance(file, LocalFile)
    if not file.path.exists():
        raise InputError(f"{file.name} does not exist; check the path")
    if file.path.is_dir() or file.suffix == ".zip":
        from hashindex.sources.zarr_arrays import open_zarr

        return open_zarr(file, array, allow_missing)
    if file.suffix in flat.VECS_TYPES:
        return flat.open_vecs(file)
    if file.suffix in flat.BIN_TYPES:
        return flat.open_bin(file)
    return flat.open_npy(file)
