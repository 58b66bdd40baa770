"""Picks the reader for files or an object. Each library is imported only for its own format."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from hashindex.errors import InputError
from hashindex.sources.formats import flat
from hashindex.sources.formats.objects import open_object
from hashindex.sources.formats.shards import Shards
from hashindex.sources.io.addresses import is_path, shards_at
from hashindex.sources.io.files import File
from hashindex.sources.matrix import Matrix
from hashindex.sources.tables.layout import Purpose
from hashindex.validation import refuse_unused

if TYPE_CHECKING:
    from hashindex.sources.tables.table import Table

TABLES = ("text", "parquet", "frame")

BINARY_FORMATS = {
    ".npy": "npy",
    **dict.fromkeys(flat.VECS_TYPES, "vecs"),
    **dict.fromkeys(flat.BIN_TYPES, "bin"),
    **dict.fromkeys([".h5", ".hdf5", ".hdf", ".h5ad"], "hdf5"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
}
_FORMATS = BINARY_FORMATS | {".zip": "zarr", ".json": "json"}
# In a folder, text is taken for the shards only where it does not accompany other files.
_SHARD_ENDINGS = (BINARY_FORMATS, (".csv", ".tsv", ".jsonl", ".ndjson"), (".txt", ".hex"))
_UNREAD = {
    ".npz": "is an archive; unzip it and give one of its .npy files",
    **dict.fromkeys([".gz", ".bz2", ".xz", ".zst"], "is compressed; unpack it, or pipe it in as -"),
    ".xlsx": "is a spreadsheet; save it as CSV",
    **dict.fromkeys(
        [".jpg", ".jpeg", ".png", ".gif", ".webp", ".bmp", ".tif", ".tiff", ".heic", ".avif"],
        "is an image; give its hash or its embedding",
    ),
}
_FLAT = {"npy": flat.open_npy, "vecs": flat.open_vecs, "bin": flat.open_bin}


class Origin(NamedTuple):
    """A user's input, once its format is known."""

    parts: Sequence[Any]  # files, or one stream or object
    form: str  # a format, or the library of an object
    name: str


def origin_of(
    source: Any, storage_options: Mapping[str, Any] | None = None, advice: str = "check the path"
) -> Origin:
    """What a user gave. `advice` ends the message about a path that does not exist."""
    if is_path(source) or (isinstance(source, list | tuple) and source and is_path(source[0])):
        files, name = shards_at(source, storage_options, _SHARD_ENDINGS, advice)
        forms = {_format_of(file): file for file in reversed(files)}
        if len(forms) > 1:
            one, other, *_ = (file.name for file in forms.values())
            raise InputError(f"{one} and {other} differ in format; choose shards with a glob")
        return Origin(files, next(iter(forms)), name)
    if hasattr(source, "readable"):
        return Origin([source], "text", str(getattr(source, "name", "the stream")))
    library, kind = type(source).__module__.partition(".")[0], type(source).__name__
    is_frame = kind in ("DataFrame", "Table", "RecordBatch")
    if kind in ("LazyFrame", "RecordBatchReader") or (is_frame and library.startswith("dask")):
        raise InputError("the data frame is lazy; compute it, or write it to Parquet and give that")
    return Origin([source], "frame" if is_frame else library, f"the {library} object")


def open_table(origin: Origin, purpose: Purpose) -> Table:
    if origin.form == "parquet":
        from hashindex.sources.tables.parquet import Parquet

        return Parquet(origin.parts, origin.name)
    if origin.form == "frame":
        from hashindex.sources.tables.frames import Frame

        return Frame(origin.parts[0])
    from hashindex.sources.tables.text import TextTable

    return TextTable(origin.parts, origin.name, purpose)


def open_matrix(origin: Origin, array: str | None, allow_missing_chunks: bool = False) -> Matrix:
    """The values of arrays, in their stored type."""
    parts = [_open_array(part, origin.form, array, allow_missing_chunks) for part in origin.parts]
    return parts[0] if len(parts) == 1 else Shards(parts, origin.name)


def _format_of(file: File) -> str:
    """A folder is Zarr, and a file with no known ending is text."""
    if file.suffix in _UNREAD:
        raise InputError(f"{file.name} {_UNREAD[file.suffix]}")
    return "zarr" if file.is_folder() else _FORMATS.get(file.suffix, "text")


def _open_array(source: Any, form: str, array: str | None, allow_missing: bool) -> Matrix:
    if form == "zarr":
        from hashindex.sources.formats.zarr_arrays import adopt_zarr, open_zarr

        opener: Any = open_zarr if isinstance(source, File) else adopt_zarr
        return opener(source, array, allow_missing)
    if form in ("hdf5", "h5py"):
        from hashindex.sources.formats.hdf5 import open_hdf5

        return open_hdf5(source, array, allow_missing)
    if form in ("dask", "xarray"):
        from hashindex.sources.formats.dask_arrays import open_dask

        return open_dask(source, array)
    refuse_unused("to a single array", array=array)
    if not isinstance(source, File):
        return open_object(source)
    if form not in _FLAT:
        raise InputError(f"{source.name} is not a file of vectors; save them as JSON lines or .npy")
    source.require_unchanged()
    return _FLAT[form](source)
