"""Puts a file or a folder in its place whole, or not at all."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hashindex.errors import InputError, StorageError


def require_free(path: Path, overwrite: bool) -> None:
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists; choose another name, or pass overwrite (--overwrite)")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write, which takes the place of `path` if the block ends without an error."""
    try:
        with tempfile.TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent) as folder:
            yield (draft := Path(folder, "new"))
            old = Path(folder, "old")
            try:
                if path.is_dir():
                    path.rename(old)
                draft.replace(path)
            except BaseException:
                if old.exists() and not path.exists():  # or it would go with the temporary folder
                    old.rename(path)
                raise
    except OSError as error:
        raise StorageError(f"cannot write {path}: {error.strerror or error}") from None
