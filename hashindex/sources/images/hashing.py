"""Hashes image files with the imagehash package."""

import logging
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hashindex.errors import InputError
from hashindex.limits import MAX_BITS
from hashindex.runtime.progress import Progress, no_progress
from hashindex.runtime.threads import run_tasks, spans, thread_count
from hashindex.sources.codes import ReadyCodes
from hashindex.sources.images.files import image_files, names_images, open_image
from hashindex.strings import Strings
from hashindex.validation import import_extra, one_of, whole_number

logger = logging.getLogger("hashindex.images")

_FUNCTIONS = {"phash": "phash", "dhash": "dhash", "ahash": "average_hash", "whash": "whash"}
IMAGE_ATTRIBUTES = ("bytes", "width", "height")
_FILES_A_TASK = 16  # enough to even out large and small ones

Hashed = tuple[np.ndarray, tuple[int, ...]]  # a packed code and its attributes


class ImageHashes(ReadyCodes):
    """The hashes of the readable images, with their paths as ids and their sizes as attributes."""

    name = "the images"

    def __init__(self, kind: str, n_bits: int, outcomes: list[tuple[str, Hashed | str]]) -> None:
        hashed = [(file, *each) for file, each in outcomes if not isinstance(each, str)]
        codes = np.array([code for _, code, _ in hashed], np.uint8).reshape(-1, -(-n_bits // 8))
        super().__init__(codes, n_bits)
        sizes = np.array([size for *_, size in hashed], np.int64).reshape(-1, len(IMAGE_ATTRIBUTES))
        self.ids = Strings.from_list([file for file, *_ in hashed])
        self.image_hash, self.own_attributes = (
            kind,
            dict(zip(IMAGE_ATTRIBUTES, sizes.T, strict=True)),
        )
        self.unreadable = {file: each for file, each in outcomes if isinstance(each, str)}

    @property
    def files(self) -> list[str]:
        assert isinstance(self.ids, Strings)
        return self.ids.tolist()


def hash_images(
    source: Any,
    kind: str = "phash",
    *,
    n_bits: int = 64,
    threads: int | None = None,
    progress: Progress = no_progress,
) -> ImageHashes:
    """Hash images as the imagehash package does, for `build_from_codes`, `add` or a search.

    The result's `files` has the absolute path of each row, which is its id. Its `unreadable` maps
    each file that was left out to the reason, which is also logged as a warning.

    Args:
        source: An image, a folder, which is searched to any depth, a glob, or a list of those.
        kind: "phash", "dhash", "ahash" or "whash".
        n_bits: The square of imagehash's `hash_size`.
        threads: By default, every core that the process may use.
        progress: Called with a stage's name, the work done and the total.
    """
    kind = one_of(kind, "the kind of image hash", _FUNCTIONS)
    side = math.isqrt(n_bits := whole_number(n_bits, "n_bits", 4, MAX_BITS))
    if side**2 != n_bits or (kind == "whash" and side.bit_count() > 1):
        raise InputError(f"{kind} cannot have {n_bits} bits; give a square such as 64 or 256")
    imagehash = import_extra("imagehash", "images", "hashing images")
    hash_of = partial(getattr(imagehash, _FUNCTIONS[kind]), hash_size=side)
    files, threads = image_files(source), thread_count(threads)
    size = min(_FILES_A_TASK, 1 + len(files) // (4 * threads))
    tasks = (partial(_hash_files, files[a:b], hash_of) for a, b in spans(len(files), size))
    outcomes: list[tuple[str, Hashed | str]] = []
    for batch in run_tasks(tasks, threads):
        outcomes += batch
        progress("hashing", len(outcomes), len(files))
    hashes = ImageHashes(kind, n_bits, outcomes)
    for file, reason in hashes.unreadable.items():
        logger.warning("Cannot read %r: %s.", file, reason)
    if not files:
        raise InputError(f"{source} holds no images, such as .jpg or .png files")
    if not hashes.n_rows:
        file, reason = next(iter(hashes.unreadable.items()))
        others = f", nor any of the other {len(files) - 1:,} files" if len(files) > 1 else ""
        raise InputError(f"cannot read {file!r} ({reason}){others}")
    return hashes


def in_kind_of_index(rows: Any, kind: str, n_bits: int, threads: int, to_index: bool) -> Any:
    """Queries or new rows for an index of images: hashed if they are paths, else as they are."""
    if names_images(rows):
        hashes = hash_images(rows, kind, n_bits=n_bits, threads=threads)
        if hashes.unreadable and isinstance(rows, list | tuple) and not to_index:
            file, reason = next(iter(hashes.unreadable.items()))
            raise InputError(  # or the answers would not line up with the list
                f"cannot read {file!r} ({reason}); to leave such queries out, search with "
                "hash_images(...), whose `files` lists the rest"
            )
        return hashes
    require_same_kind(kind, getattr(rows, "image_hash", None))
    return rows


def require_same_kind(kind: str | None, other: str | None) -> None:
    if kind and other and kind != other:
        raise InputError(f"{kind} and {other} cannot be compared; hash both sets of images alike")


def _hash_files(files: list[str], hash_of: Callable[[Any], Any]) -> list[tuple[str, Hashed | str]]:
    return [(file, _hash_file(file, hash_of)) for file in files]


def _hash_file(file: str, hash_of: Callable[[Any], Any]) -> Hashed | str:
    """Or why it cannot be read."""
    from PIL import UnidentifiedImageError

    try:
        with open_image(file) as image:
            return np.packbits(hash_of(image).hash), (Path(file).stat().st_size, *image.size)
    except UnidentifiedImageError:
        return "it is not in an image format that Pillow reads"
    except Exception as error:  # Pillow's decoders raise many kinds on a damaged file
        return getattr(error, "strerror", None) or str(error).rstrip(".") or type(error).__name__
