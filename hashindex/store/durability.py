"""Makes what was written outlast a power cut."""

import errno
import os
import sys
from collections.abc import Callable
from pathlib import Path

_NOT_OFFERED = {errno.EINVAL, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOTTY}


def write_synced(path: Path, content: bytes, mode: str = "wb") -> None:
    with path.open(mode) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def sync(file: Path) -> None:
    """Hand a file's bytes to the drive."""
    _on_descriptor(file, os.fsync)


def sync_folder(folder: Path) -> None:
    """Hand a folder's names to the drive."""
    if os.name != "nt":  # Windows cannot open a folder, and journals names by itself
        _where_offered(folder, os.fsync)


def flush_drive(path: Path) -> None:
    """On macOS a sync ends in the drive's cache. This empties it, for every file on that drive."""
    if sys.platform == "darwin":
        import fcntl

        _where_offered(path, lambda descriptor: fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC))


def _where_offered(path: Path, action: Callable[[int], object]) -> None:
    """Some network and FUSE file systems refuse the request, and leave no other way to make it."""
    try:
        _on_descriptor(path, action)
    except OSError as error:
        if error.errno not in _NOT_OFFERED:
            raise


def _on_descriptor(path: Path, action: Callable[[int], object]) -> None:
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        action(descriptor)
    finally:
        os.close(descriptor)
