"""Turns pages of positions into the results that users get."""

from collections.abc import Iterable

import numpy as np

from hashindex.results import Hits, Matches, Neighbors
from hashindex.runtime.memory import require_memory
from hashindex.search.contract import Page
from hashindex.search.query import Query
from hashindex.store.snapshot import Snapshot

_FARTHEST = np.iinfo(np.int32).max
_STRING_BYTES = 80  # a short `str` object


def bytes_per_id(snapshot: Snapshot) -> int:
    return 8 + _STRING_BYTES * (snapshot.manifest.id_kind == "str")


def no_ids(snapshot: Snapshot) -> np.ndarray:
    return np.empty(0, object if snapshot.manifest.id_kind == "str" else np.int64)


def to_neighbors(
    snapshot: Snapshot, pages: Iterable[Page], n_queries: int, query: Query
) -> Neighbors:
    k, kind = query.k, np.int32 if query.is_hamming else np.float32
    n_bytes = n_queries * k * (4 + bytes_per_id(snapshot))
    require_memory(n_bytes, "the result", "stream it with iter_search, or lower k")
    distances = ids = None
    for first, rank, lims, near, positions in pages:
        found = snapshot.ids_at(positions)
        if len(near) == n_queries * k:
            return Neighbors(near.reshape(n_queries, k), found.reshape(n_queries, k))
        if distances is None or ids is None:
            distances, ids = (
                np.empty((n_queries, k), near.dtype),
                np.empty((n_queries, k), found.dtype),
            )
        # Without a radius, every query has as many hits as the next.
        n_listed, count = len(lims) - 1, int(lims[1])
        for array, values, padding in (
            (distances, near, _FARTHEST if kind is np.int32 else np.inf),
            (ids, found, None if found.dtype == object else -1),
        ):
            rows = array[first : first + n_listed]
            rows[:, rank : rank + count] = values.reshape(n_listed, count)
            rows[:, rank + count :] = padding
    if distances is None or ids is None:
        return Neighbors(np.empty((0, k), kind), no_ids(snapshot).reshape(0, k))
    return Neighbors(distances, ids)


def to_matches(snapshot: Snapshot, pages: Iterable[Page], n_queries: int) -> Matches:
    kept: list[Page] = []
    n_hits = 0
    for page in pages:
        kept.append(page)
        n_hits += len(page.distances)
        n_bytes = n_hits * (4 + bytes_per_id(snapshot))  # to join them, beside what they take now
        require_memory(
            n_bytes, "the result", "stream it with iter_radius_search, or lower the radius"
        )
    if len(kept) == 1:
        return Matches(kept[0].lims, kept[0].distances, snapshot.ids_at(kept[0].positions))
    lims = np.zeros(n_queries + 1, np.int64)
    distances, ids = np.empty(n_hits, np.int32), np.empty(n_hits, no_ids(snapshot).dtype)
    start = 0
    kept.reverse()
    while kept:  # each page is freed once it is copied
        page = kept.pop()
        stop = start + len(page.distances)
        lims[page.first_query + 1 : page.first_query + len(page.lims)] = start + page.lims[1:]
        distances[start:stop], ids[start:stop] = page.distances, snapshot.ids_at(page.positions)
        start = stop
    return Matches(lims, distances, ids)


def to_hits(snapshot: Snapshot, page: Page) -> Hits:
    counts = np.diff(page.lims)
    queries = np.repeat(np.arange(page.first_query, page.first_query + len(counts)), counts)
    ranks = np.arange(len(queries)) - np.repeat(page.lims[:-1] - page.first_rank, counts)
    return Hits(queries, ranks, page.distances, snapshot.ids_at(page.positions))
