"""Fetches and decodes single Zarr chunks.

Zarr's own reader cannot tell an absent chunk from one of fill values, and spends a millisecond
and a copy on each. So the usual codecs are run here, straight into the caller's array.
"""

import asyncio
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numcodecs
import numpy as np
import zarr
from numcodecs.compat import ensure_ndarray
from zarr.abc.store import RangeByteRequest, SuffixByteRequest
from zarr.core.buffer import default_buffer_prototype
from zarr.core.sync import sync
from zarr.storage import LocalStore

from hashindex.sources.io.remote import with_retries

GridPlace = tuple[int, ...]  # a chunk's place in the grid
Extent = tuple[str, int, int | None]  # a key, and a slice of its bytes

_COMPRESSORS = ("blosc", "zstd", "gzip", "crc32c")
_ABSENT = 2**64 - 1  # in a shard's index


class Chunks:
    """The stored chunks of one array, each known by its place in the grid."""

    def __init__(self, array: zarr.Array) -> None:
        self.array = array
        self.shape: tuple[int, ...] = array.chunks
        self.grid = tuple(-(-n // size) for n, size in zip(array.shape, self.shape, strict=True))
        self.n_bytes = math.prod(self.shape) * array.dtype.itemsize
        self.folder = array.store.root if type(array.store) is LocalStore else None
        self._prefix = f"{array.path}/" if array.path else ""
        self._metadata: Any = array.metadata
        self._dtype, self._order = array.dtype, "C"
        self._sharding: dict[str, Any] | None = None
        self._codecs = self._plan()
        fill = array.fill_value
        self.fill_value = np.zeros((), array.dtype)[()] if fill is None else fill
        # Zarr decodes a shard that is wrapped in other codecs, and hides which chunks it lacks.
        self._hides_chunks = _has_shards(self._sharding or self._metadata.to_dict())

    def _plan(self) -> list[Any] | None:
        """The codecs in decoding order, or None where only Zarr can decode the chunks."""
        if self._metadata.zarr_format == 2:
            self._order = self._metadata.order
            compressor = self._metadata.compressor
            return None if self._metadata.filters else [compressor] if compressor else []
        codecs = [codec.to_dict() for codec in self._metadata.codecs]
        if self.array.shards:
            self._sharding = codecs[0]["configuration"]
            codecs = codecs[0]["configuration"]["codecs"]
        layout, *rest = codecs
        if layout["name"] != "bytes" or any(codec["name"] not in _COMPRESSORS for codec in rest):
            return None
        big = layout.get("configuration", {}).get("endian") == "big"
        self._dtype = self._dtype.newbyteorder(">" if big else "<")
        return [numcodecs.get_codec({"id": codec["name"]}) for codec in reversed(rest)]

    def key(self, place: GridPlace) -> str:
        return self._prefix + self._metadata.encode_chunk_key(place)

    def fetch(self, places: Sequence[GridPlace], at_once: int) -> Iterator[bytes | None]:
        """Each chunk's stored bytes, or None where it is absent."""
        extents = self._extents(places)
        for first in range(0, len(extents), at_once):
            yield from self._get(extents[first : first + at_once])

    def any_stored(self, places: Sequence[GridPlace]) -> bool:
        extents = [extent for extent in self._extents(places) if extent]
        return any(self._get([(key, start, start + 1)]) != [None] for key, start, _ in extents)

    def decode(self, place: GridPlace, stored: Any, out: np.ndarray | None) -> np.ndarray:
        """A chunk's values, which are put in `out` where that saves a copy."""
        if self._codecs is None:
            return np.asarray(self.array[self.region(place)])
        direct = out is not None and out.dtype == self._dtype and self._order == "C"
        for codec in self._codecs:
            if codec.codec_id == "blosc" and int.from_bytes(stored[12:16], "little") != len(stored):
                raise ValueError("a chunk is truncated")  # Blosc would read past its end
            if (
                direct
                and codec is self._codecs[-1]
                and _decoded_size(codec, stored) == self.n_bytes
            ):
                assert out is not None
                codec.decode(stored, out)
                return out
            stored = codec.decode(stored)
        values = ensure_ndarray(stored).reshape(-1).view(self._dtype)
        return values.reshape(self.shape, order=self._order)

    def has_gaps(self, place: GridPlace, values: np.ndarray) -> bool:
        """Whether a decoded chunk took the fill value for parts: another fill then shows there."""
        if not self._hides_chunks:
            return False
        fill = self.fill_value
        if not ((values == fill) | (values != values)).any():
            return False
        other = np.array(0 if fill else 1).astype(self.array.dtype)[()]
        refilled = zarr.AsyncArray(replace(self._metadata, fill_value=other), self.array.store_path)
        again = np.asarray(zarr.Array(refilled)[self.region(place)])
        return bool(((again == other) & (values != other)).any())

    def region(self, place: GridPlace) -> tuple[slice, ...]:
        sides = zip(place, self.shape, self.array.shape, strict=True)
        return tuple(slice(i * size, min((i + 1) * size, n)) for i, size, n in sides)

    def _extents(self, places: Sequence[GridPlace]) -> list[Extent | None]:
        if self._sharding is None:
            return [(self.key(place), 0, None) for place in places]
        per_shard = np.floor_divide(self.array.shards or (), self.shape)
        in_shards = [np.divmod(place, per_shard) for place in places]
        keys = [self.key(tuple(shard.tolist())) for shard, _ in in_shards]
        indexes = self._shard_indexes(sorted(set(keys)), per_shard)
        extents: list[Extent | None] = []
        for key, (_, inner) in zip(keys, in_shards, strict=True):
            start, size = indexes[key][tuple(inner)].tolist() if key in indexes else (_ABSENT, 0)
            extents.append(None if start == _ABSENT else (key, start, start + size))
        return extents

    def _shard_indexes(self, keys: list[str], per_shard: np.ndarray) -> dict[str, np.ndarray]:
        assert self._sharding is not None
        layout, *checksums = self._sharding["index_codecs"]
        dtype = ">u8" if layout.get("configuration", {}).get("endian") == "big" else "<u8"
        size = 16 * int(per_shard.prod()) + 4 * len(checksums)
        start, stop = (0, size) if self._sharding["index_location"] == "start" else (-size, None)
        indexes = {}
        for key, stored in zip(keys, self._get([(key, start, stop) for key in keys]), strict=True):
            if stored is not None:
                for checksum in checksums:
                    stored = numcodecs.get_codec({"id": checksum["name"]}).decode(stored)
                indexes[key] = np.frombuffer(stored, dtype).reshape(*per_shard, 2)
        return indexes

    def _get(self, extents: Sequence[Extent | None]) -> list[Any]:
        if self.folder is not None:
            return [extent and self._read_file(*extent) for extent in extents]

        async def get_all() -> list[bytes | None]:
            return await asyncio.gather(*map(self._request, extents))

        return with_retries(lambda: sync(get_all()))

    def _read_file(self, key: str, start: int, stop: int | None) -> bytes | None:
        assert self.folder is not None
        try:
            with (self.folder / key).open("rb") as file:
                file.seek(start, 2 if start < 0 else 0)
                return file.read(-1 if stop is None else stop - start)
        except FileNotFoundError:
            return None

    async def _request(self, extent: Extent | None) -> bytes | None:
        if extent is None:
            return None
        key, start, stop = extent
        part = (
            RangeByteRequest(start, stop) if stop else SuffixByteRequest(-start) if start else None
        )
        found = await self.array.store.get(key, default_buffer_prototype(), part)
        return None if found is None else found.to_bytes()


def _has_shards(metadata: dict[str, Any]) -> bool:
    return any(codec["name"] == "sharding_indexed" for codec in metadata.get("codecs", ()))


def _decoded_size(codec: Any, stored: Any) -> int | None:
    """The size that a frame's header declares. A codec would leave a larger buffer part filled."""
    header = bytes(stored[:18])
    if codec.codec_id == "blosc":
        return int.from_bytes(header[4:8], "little")
    if codec.codec_id == "zstd" and len(header) == 18 and header[4] >> 6 > 1 and not header[4] & 3:
        first = 5 if header[4] & 32 else 6  # RFC 8878, section 3.1.1.1
        return int.from_bytes(header[first : first + (1 << (header[4] >> 6))], "little")
    return None
