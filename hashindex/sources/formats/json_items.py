"""Reads one large JSON object or array of plain values a part at a time."""

import codecs
import json
from collections.abc import Iterator
from typing import IO, Any

from hashindex.errors import InputError
from hashindex.sources.io.files import File

_BLOCK_BYTES = 2**20


def json_items(file: File) -> Iterator[Any]:
    """The members of an object as tuples of pairs, which keep a repeated name; or lists."""
    file.require_unchanged()
    with file.reading("JSON", (OSError, UnicodeError, RecursionError)), file.open() as stream:
        yield from _parts(stream, file.name)
    file.require_unchanged()


def _parts(stream: IO[bytes], name: str) -> Iterator[Any]:
    text, line = stream.read(_BLOCK_BYTES).removeprefix(codecs.BOM_UTF8), 1
    opening = text.lstrip()[:1]
    closing = {b"{": b"}", b"[": b"]"}.get(opening, b"")
    while True:
        more = stream.read(max(_BLOCK_BYTES, len(text)))
        cut = _last_comma(text) if more else len(text)
        if cut > 0 or not more:
            try:
                yield json.loads(text[:cut] + closing * bool(more), object_pairs_hook=tuple)
            except json.JSONDecodeError as error:
                place = f"line {line + error.lineno - 1:,} of {name}"
                raise InputError(f"{place} is not JSON: {error.msg}") from None
            line += text.count(b"\n", 0, cut)
            text = opening + text[cut + 1 :]
        if not more:
            return
        text += more


def _last_comma(text: bytes) -> int:
    """The last one that lies in no string, or -1. Nested values are never cut."""
    pieces = text.replace(b"\\\\", b"__").replace(b'\\"', b"__").split(b'"')
    outside = b"".join(pieces[::2])
    if outside.count(b"{") + outside.count(b"[") > 1:
        return -1
    end = len(text)
    for number in reversed(range(len(pieces))):
        end -= len(pieces[number])
        if number % 2 == 0 and b"," in pieces[number]:
            return end + pieces[number].rindex(b",")
        end -= 1
    return -1
