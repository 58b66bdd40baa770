"""Checksums. An array's is a sum over its pages, so each task can hash the pages that it writes."""

from collections.abc import Iterable
from typing import Any

import xxhash

PAGE_BYTES = 64 * 1024  # the largest page of any usual processor
_SUMMED = "sum:"


def checksum(content: Any) -> str:
    return xxhash.xxh3_64_hexdigest(content)


def sum_pages(start: int, content: memoryview) -> int:
    """Of the bytes that lie at `start`, the start of a page. A page's number seeds its hash."""
    return sum(
        xxhash.xxh3_64_intdigest(content[at : at + PAGE_BYTES], (start + at) // PAGE_BYTES)
        for at in range(0, len(content), PAGE_BYTES)
    )


def summed_checksum(total: int) -> str:
    return f"{_SUMMED}{total % 2**64:016x}"


def has_checksum(runs: Iterable[memoryview], recorded: str) -> bool:
    """`runs` are an array's bytes in order, each but the last of whole pages."""
    if recorded.startswith(_SUMMED):
        total = start = 0
        for run in runs:
            total, start = total + sum_pages(start, run), start + len(run)
        return summed_checksum(total) == recorded
    digest = xxhash.xxh3_64()  # format version 1 hashed an array in one piece
    for run in runs:
        digest.update(run)
    return digest.hexdigest() == recorded
