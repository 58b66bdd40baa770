"""Decides what an index keeps of its vectors: the vectors themselves, or where to read them."""

from dataclasses import replace

import numpy as np

from hashindex.errors import InputError
from hashindex.hashers.decoder import Decoder
from hashindex.sources.source import Source
from hashindex.store.manifest import Manifest, SourceRecord

_MOST_SOURCES = 1_024  # every write rewrites their list
_MOST_ROUNDING = 0.002  # of a row's standardised length; float16 usually costs a tenth of this


def with_source(manifest: Manifest, source: Source) -> Manifest:
    """The manifest of an index that is about to take the source's rows."""
    if manifest.vectors:
        if source.kind != "vectors":
            raise InputError("this index stores its vectors; add vectors, not codes")
        return manifest
    earlier = manifest.sources if manifest.segments else ()
    location = source.location() if source.kind == "vectors" else None
    if not location or (manifest.segments and not 0 < len(earlier) < _MOST_SOURCES):
        return replace(manifest, sources=())
    record = SourceRecord(location, source.fingerprint(), source.n_rows)
    return replace(manifest, sources=(*earlier, record))


def as_float16(vectors: np.ndarray, decoder: Decoder, first_row: int) -> np.ndarray:
    """Refuses rows that would overflow, underflow or lose what sets them apart."""
    with np.errstate(over="ignore"):
        halves = vectors.astype(np.float16)
    rounded = halves.astype(np.float32)
    is_lost = ~np.isfinite(rounded).all(axis=1)
    if decoder.space.unit:
        is_lost |= ~rounded.any(axis=1)
    if not is_lost.any():
        rows = decoder.standardise(vectors)
        errors = np.linalg.norm(decoder.standardise(rounded) - rows, axis=1)
        is_lost = errors > _MOST_ROUNDING * np.linalg.norm(rows, axis=1).clip(1)
    if is_lost.any():
        raise InputError(
            f"float16 cannot hold row {first_row + is_lost.argmax():,} closely enough to find "
            "its neighbours; store the vectors as float32"
        )
    return halves
