"""Measures true distances, from the stored vectors or from the sources of the rows."""

from itertools import accumulate, pairwise

import numpy as np

from hashindex.errors import HashIndexError, InputError, SourceChangedError
from hashindex.hashers.base import Hasher
from hashindex.kernels.jit import read_only
from hashindex.kernels.vectors.distances import IN_ORDER, METRIC_NUMBERS, measure
from hashindex.sources.open import reopen
from hashindex.sources.source import Source
from hashindex.store.manifest import SourceRecord
from hashindex.store.snapshot import Snapshot

_REMEDY = "build the index with --store-vectors (store_vectors=True)"


def measure_rows(
    vectors: np.ndarray,
    rows: np.ndarray,
    queries: np.ndarray,
    metric: str,
    distances: np.ndarray,
    slots: np.ndarray = IN_ORDER,
    first_row: int = 0,
) -> None:
    vectors = read_only(vectors, np.int16 if vectors.itemsize == 2 else np.float32)
    measure(vectors, first_row, rows.ravel(), slots, queries, METRIC_NUMBERS[metric], distances)


class StoredVectors:
    def __init__(self, snapshot: Snapshot, metric: str) -> None:
        self._snapshot, self._metric = snapshot, metric

    def distances(self, queries: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """For [query, candidate] positions. Padding is infinitely far."""
        distances = np.empty(positions.shape, np.float32)
        distances.fill(np.inf)
        for segment, start in zip(self._snapshot.segments, self._snapshot.starts, strict=False):
            assert segment.vectors
            vectors = segment.vectors.values
            measure_rows(vectors, positions, queries, self._metric, distances, first_row=start)
        return distances


class SourceVectors:
    """Serves one search, so that each search checks the sources anew."""

    def __init__(self, snapshot: Snapshot, metric: str, hasher: Hasher, max_bytes: int) -> None:
        self._snapshot, self._metric, self._max_bytes = snapshot, metric, max_bytes
        self._records = snapshot.manifest.sources
        if snapshot.segments and not self._records:
            raise InputError(
                "true distances need the vectors, but this index stores none and has rows that "
                f"it cannot read again from a file; {_REMEDY}"
            )
        self._starts = [0, *accumulate(record.n_rows for record in self._records)]
        self._sources = {
            number: hasher.open_rows(_unchanged(self._records[number], hasher.n_features_in_))
            for number in self._needed()
        }

    def distances(self, queries: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """As `StoredVectors.distances`. Each chunk is read at most once."""
        source_rows = np.full(positions.size, -1)
        for segment, slots, rows in self._snapshot.by_segment(positions.ravel()):
            assert segment.source_rows
            source_rows[slots] = segment.source_rows.take(rows)
        order = source_rows.argsort()
        source_rows, distances = source_rows[order], np.full(positions.shape, np.inf, np.float32)
        for number, source in self._sources.items():
            first, stop = source_rows.searchsorted(self._starts[number : number + 2])
            slots, rows = order[first:stop], source_rows[first:stop] - self._starts[number]
            wanted = rows[np.diff(rows, prepend=-1) != 0]
            step = source.batch_rows(self._max_bytes // 2)
            cuts = wanted[step::step]
            cuts = cuts - cuts % source.chunk_rows if step >= source.chunk_rows else cuts
            for low, high in pairwise([0, *cuts, source.n_rows]):
                part = wanted[slice(*wanted.searchsorted([low, high]))]
                if len(part):
                    own = slice(*rows.searchsorted([low, high]))
                    vectors = source.take(part, self._max_bytes)
                    indices = part.searchsorted(rows[own])
                    measure_rows(vectors, indices, queries, self._metric, distances, slots[own])
        return distances

    def _needed(self) -> list[int]:
        """The sources whose rows lie within a segment's. Source rows rise with the rows."""
        needed: set[int] = set()
        for segment in self._snapshot.segments:
            assert segment.source_rows
            ends = segment.source_rows.take(np.array([0, segment.n_rows - 1]))
            first, last = np.searchsorted(self._starts, ends, "right") - 1
            needed.update(range(max(first, 0), min(last + 1, len(self._records))))
        return sorted(needed)


def _unchanged(record: SourceRecord, width: int) -> Source:
    try:
        source = reopen(record.location)
        fingerprint = source.fingerprint()
    except HashIndexError as error:
        raise SourceChangedError(
            f"true distances need the index's source; restore it, or {_REMEDY} ({error})"
        ) from error
    if (fingerprint, source.n_rows, source.width) != (record.fingerprint, record.n_rows, width):
        raise SourceChangedError(
            f"{source.name} has changed since it was indexed, so its rows may not be the index's; "
            "build the index again, with --store-vectors (store_vectors=True) if it may change"
        )
    return source
