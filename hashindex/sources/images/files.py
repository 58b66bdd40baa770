"""Finds image files, and opens them for reading only."""

import glob
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hashindex.errors import InputError
from hashindex.sources.io.addresses import locate
from hashindex.sources.io.files import ZARR_MARKERS
from hashindex.validation import import_extra

# Pillow reads more, among them PostScript, which it would run.
_FORMATS = {
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif"),
    "PNG": (".png",),
    "GIF": (".gif",),
    "WEBP": (".webp",),
    "BMP": (".bmp",),
    "TIFF": (".tif", ".tiff"),
    "PPM": (".ppm", ".pgm", ".pbm"),
    "JPEG2000": (".jp2",),
    "AVIF": (".avif",),
    "HEIF": (".heic", ".heif"),  # only once a program has registered pillow-heif
}
_ENDINGS = tuple(ending for endings in _FORMATS.values() for ending in endings)


def names_images(source: Any) -> bool:
    """Whether this is the path of an image or of a folder with one, or a list that starts so."""
    first = source[0] if isinstance(source, list | tuple) and source else source
    if not isinstance(first, str | os.PathLike):
        return False
    if not os.path.isdir(path := os.path.expanduser(first)):  # noqa: PTH111, PTH112 (never raise)
        return path.lower().endswith(_ENDINGS)
    is_zarr = any(Path(path, name).exists() for name in ZARR_MARKERS)
    return not is_zarr and any(name.lower().endswith(_ENDINGS) for name in _walk(Path(path)))


def image_files(source: Any) -> list[str]:
    """The absolute paths of the images in a file, folder or glob, or in a list of those.

    A folder or glob gives each file once, however many symbolic links lead to it. Otherwise a file
    would be a duplicate of its own link, and could be dropped in favour of it.
    """
    files = []
    for given in source if isinstance(source, list | tuple) else [source]:
        if not isinstance(given, str | os.PathLike):
            raise InputError(f"give images as the paths of files or folders, not {given!r:.60}")
        path = Path(given).expanduser()
        if path.is_file():
            files.append(_absolute(path))
        elif path.is_dir():
            files += _each_once(list(_walk(path.resolve())))
        elif matches := sorted(glob.glob(str(path), recursive=True)):  # noqa: PTH207
            images = (match for match in matches if match.lower().endswith(_ENDINGS))
            files += _each_once([_absolute(Path(match)) for match in images])
        else:
            name = locate(given).name  # without the credentials of a URL
            raise InputError(f"{name} does not exist; give an image or a folder of images")
    return files


def open_image(file: str) -> Any:
    pillow = import_extra("PIL.Image", "images", "reading images")
    if not stat.S_ISREG(Path(file).stat().st_mode):  # opening a pipe would wait for ever
        raise OSError("it is not a regular file, nor a folder that can be listed")
    pillow.init()
    return pillow.open(file, formats=[name for name in _FORMATS if name in pillow.OPEN])


def _absolute(path: Path) -> str:
    return str(path.parent.resolve() / path.name)


def _walk(folder: Path) -> Iterator[str]:
    """Images in a fixed order, and folders that cannot be listed, which are then reported.

    Hidden files are left out: they are the thumbnails and metadata of other programs.
    """
    try:
        with os.scandir(folder) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
    except OSError:
        yield str(folder)
        return
    for entry in (entry for entry in entries if not entry.name.startswith(".")):
        if entry.is_dir(follow_symlinks=False):
            yield from _walk(Path(entry))
        elif entry.name.lower().endswith(_ENDINGS):
            yield entry.path


def _each_once(files: list[str]) -> list[str]:
    links = {file: os.path.realpath(file) for file in files if os.path.islink(file)}  # noqa: PTH114
    named = {target: link for link, target in reversed(links.items())}
    named |= {file: file for file in files if file not in links}
    return [file for file in dict.fromkeys(files) if named[links.get(file, file)] == file]
