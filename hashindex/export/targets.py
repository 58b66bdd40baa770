"""Files that are written whole or not at all."""

import contextlib
import io
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from hashindex.errors import InputError
from hashindex.runtime.replacing import replacing, require_free

Target = str | os.PathLike | IO[bytes]


@contextlib.contextmanager
def binary_stream(target: Target, overwrite: bool) -> Iterator[IO[bytes]]:
    if isinstance(target, io.TextIOBase):
        raise InputError("the output is open as text; open it in binary mode")
    if not isinstance(target, str | os.PathLike):
        yield target
        return
    with draft_of(target, overwrite) as path, path.open("wb") as stream:
        yield stream


@contextlib.contextmanager
def draft_of(target: str | os.PathLike, overwrite: bool) -> Iterator[Path]:
    """A path to write, which takes the target's place only once it is whole."""
    path = Path(target).expanduser()
    if path.exists() and not (path.is_file() or path.is_dir()):  # a rename would remove it
        raise InputError(f"{target} is a pipe or a device; give the name of a file")
    require_free(path, overwrite)
    if path.is_dir() and not (path.suffix.lower() == ".zarr" and _holds_codes(path)):
        raise InputError(f"{target} is a folder that encode did not write; choose another name")
    with replacing(path) as draft:
        yield draft


def _holds_codes(folder: Path) -> bool:
    metadata = folder / "zarr.json"
    only_chunks = {entry.name for entry in folder.iterdir()} <= {"zarr.json", "c"}
    return only_chunks and metadata.is_file() and b'"n_bits"' in metadata.read_bytes()
