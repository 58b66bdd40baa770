"""From the path or URL that a user gives to a `File`."""

import os
import re
from collections.abc import Mapping
from typing import Any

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
