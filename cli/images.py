"""Image files and folders as the input of build, add and search."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

import hashindex as hi

from .status import count, progress_bars, report

KINDS = ("phash", "dhash", "ahash", "whash")


def builds_from_images(source: str, kind: str | None) -> bool:
    """A folder may also hold the shards of an array, and then the user has to say."""
    from hashindex.sources.detection import BINARY_FORMATS
    from hashindex.sources.images.files import names_images

    if kind or not names_images(source):
        return bool(kind)
    for file in Path(source).expanduser().rglob("*"):
        if file.suffix.lower() in BINARY_FORMATS:
            raise click.UsageError(
                f"{source} holds images and {file.name}; add --hash phash to index the images, "
                f"or give '{file.with_stem('*')}'"
            )
    return True


def hashed(arguments: Sequence[str], kind: str, n_bits: int, threads: int | None) -> Any:
    """The library names each unreadable file on stderr, and this counts them."""
    with progress_bars() as progress:
        images = hi.hash_images(
            arguments if len(arguments) > 1 else arguments[0],
            kind,
            n_bits=n_bits,
            threads=threads,
            progress=progress,
        )
    if images.unreadable:
        report(f"Left out {count(len(images.unreadable), 'unreadable file')}.")
    return images


def hashed_for(index: Any, arguments: Sequence[str], threads: int | None) -> Any:
    """The images in the index's kind of hash, or None unless both it and they are of images."""
    from hashindex.sources.images.files import names_images

    if index.image_hash and all(map(names_images, arguments)):
        return hashed(arguments, index.image_hash, index.n_bits, threads)
    return None
