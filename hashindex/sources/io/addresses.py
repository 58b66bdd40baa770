"""From the path or URL that a user gives to a `File`."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import xxhash

from hashindex.errors import InputError
from hashindex.sources.io.files import File, LocalFile
from hashindex.sources.io.remote import RemoteFile

_URL = re.compile(r"^(\w+::)*[A-Za-z][A-Za-z0-9+.-]+://")


def is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def locate(path: str | os.PathLike, storage_options: Mapping[str, Any] | None = None) -> File:
    """The file or folder at a path or URL, which need not exist."""
    if not (address := os.fsdecode(path)):
        raise InputError("the path is empty; give a file or a Zarr folder")
    return (
        RemoteFile(address, storage_options or {}) if _URL.search(address) else LocalFile(address)
    )


def shards_at(
    source: Any,
    storage_options: Mapping[str, Any] | None,
    endings: Sequence[Collection[str]],
    advice: str,
) -> tuple[list[File], str]:
    """The files of a path, a folder, a glob or a list of those, and a name for them all.

    A folder gives its files of the first group of `endings` of which it has any.
    """
    files: list[File] = []
    for path in [source] if is_path(source) else source:
        if not is_path(path):
            raise InputError(f"a list of files holds {path!r:.60}; give only paths")
        file = locate(path, storage_options)
        found = file.matches()
        if found == []:
            raise InputError(f"{file.name} does not exist; {advice}")
        if found is None and file.is_folder():
            inner = file.contents()
            groups = ([each for each in inner if each.suffix in group] for group in endings)
            found = next(filter(None, groups), None)
        files += sorted(found or [file], key=_natural_order)
    if is_path(source):
        return files, files[0].name if len(files) == 1 else file.name
    return files, files[0].name + f" and {len(files) - 1:,} more" * (len(files) > 1)


def common_location(files: Sequence[File]) -> dict[str, Any]:
    """Lists the files, so that others may join their folder later."""
    places = [file.location() for file in files]
    return places[0] | ({"source": [place["source"] for place in places]} if files[1:] else {})


def common_stamp(files: Sequence[File]) -> str:
    stamps = []
    for file in files:
        with file.reading("a file"):
            stamps.append(file.stamp())
    return stamps[0] if len(files) == 1 else xxhash.xxh3_128_hexdigest(" ".join(stamps).encode())


def _natural_order(file: File) -> list[Any]:
    """part-2 comes before part-10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", file.name))]
