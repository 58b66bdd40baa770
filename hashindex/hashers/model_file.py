"""The file of a saved hasher: a ZIP archive of a JSON header and then one .npy for each array.

ZIP keeps a CRC-32 of each member and the header lists the arrays, so any loss or change is noticed.
"""

import io
import json
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from hashindex.errors import DamagedIndexError, FormatVersionError, InputError, StorageError
from hashindex.runtime.replacing import replacing, require_free

FILE_VERSION = 1

_HEADER = "hashindex-hasher.json"
_NAME_OFFSET = 30  # of the first member's name in a ZIP file


def hasher_path(value: Any) -> Path:
    text = os.fsdecode(value) if isinstance(value, str | bytes | os.PathLike) else ""
    if not text or "\0" in text:
        raise InputError(f"a saved hasher needs the path of a file, not {value!r:.60}")
    if "://" in text:
        raise InputError("a saved hasher must be on a file system, not at a URL; copy it there")
    return Path(text).expanduser()


def require_writable(path: Path, overwrite: bool) -> None:
    """Refuse a place that is taken or has no folder, which is worth knowing before training."""
    if path.exists() and not _is_model_file(path):
        raise InputError(f"{path} exists and is not a saved hasher; choose another name")
    require_free(path, overwrite)
    if not path.parent.is_dir():
        raise InputError(f"there is no folder {path.parent} for the hasher; create it first")


def write_model_file(
    path: Path, settings: Mapping[str, Any], arrays: Mapping[str, np.ndarray], overwrite: bool
) -> None:
    """Members carry no time, so one model always gives the same bytes."""
    require_writable(path, overwrite)
    header = {"format_version": FILE_VERSION, "settings": settings, "arrays": sorted(arrays)}
    with replacing(path) as draft, draft.open("wb") as file:
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr(zipfile.ZipInfo(_HEADER), json.dumps(header))
            for name in sorted(arrays):
                with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                    np.save(member, arrays[name], allow_pickle=False)
        file.flush()
        os.fsync(file.fileno())


def read_model_file(path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The settings and arrays as they were written. `import_model` checks that they agree."""
    if not _is_model_file(path):
        fault = "is not a saved hasher" if path.exists() else "does not exist"
        raise InputError(
            f"{path} {fault}; give a file from hashindex train (Hasher.save), or an index's folder"
        )
    try:
        with zipfile.ZipFile(path) as archive:
            header = json.loads(archive.read(_HEADER))
            if header["format_version"] <= FILE_VERSION:
                # Whole members, since ZIP checks one only at its end.
                return header["settings"], {
                    name: np.lib.format.read_array(
                        io.BytesIO(archive.read(f"{name}.npy")), allow_pickle=False
                    )
                    for name in header["arrays"]
                }
    except MemoryError:
        raise
    except Exception as error:  # zipfile raises a dozen kinds, by where the damage lies
        raise damaged_file(path, f"it cannot be read ({error})") from None
    raise FormatVersionError(
        f"{path} has format version {header['format_version']}, and this hashindex reads saved "
        f"hashers up to {FILE_VERSION}; upgrade hashindex"
    )


def damaged_file(path: Path, cause: str) -> DamagedIndexError:
    return DamagedIndexError(f"the hasher {path} is damaged: {cause}; restore it or train again")


def _is_model_file(path: Path) -> bool:
    """By its first bytes, so that a truncated one is still known for what it is."""
    if not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            start = file.read(_NAME_OFFSET + len(_HEADER))
    except OSError as error:
        raise StorageError(f"cannot read {path}: {error.strerror}") from None
    return start.startswith(b"PK") and start[_NAME_OFFSET:] == _HEADER.encode()
