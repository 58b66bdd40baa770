"""Turns pages of positions into the results that users get."""

from collections.abc import Callable, Iterable, Iterator
from functools import wraps
from typing import Any, cast

import numpy as np

from hashindex.errors import LimitError
from hashindex.limits import MAX_TEXT_BYTES
from hashindex.results import Hits, Matches, Neighbors
from hashindex.runtime.memory import require_memory
from hashindex.runtime.threads import spans
from hashindex.search.contract import Page
from hashindex.search.query import Query
from hashindex.store.snapshot import Snapshot

_FARTHEST = np.iinfo(np.int32).max
_STRING_BYTES = 80  # a short `str` object
_DECODING_COPIES = 4  # of the text of ids, on the way to `str` objects
_HIT_BYTES = 48  # with an integer id, as a batch is made
_LEAST_IDS = 256
_IDS_AT_ONCE = 4_096
_LOWER_K = "stream it with iter_search, or lower k"
_LOWER_RADIUS = "stream it with iter_radius_search, or lower the radius or distance"


def refusing_overflow[F: Callable[..., Any]](what: str, remedy: str) -> Callable[[F], F]:
    """For an allocation that fails although enough memory seemed to be free."""

    def decorate(function: F) -> F:
        @wraps(function)
        def guarded(*arguments: Any) -> Any:
            try:
                return function(*arguments)
            except MemoryError:
                pass  # leaving this block frees what the function held
            raise LimitError(f"{what} does not fit in the memory that is free; {remedy}")

        return cast(F, guarded)

    return decorate


def bytes_per_id(snapshot: Snapshot) -> int:
    """What an id takes in a result, on average."""
    return 8 if snapshot.manifest.id_kind != "str" else 8 + _STRING_BYTES + snapshot.mean_id_bytes


def id_spans(snapshot: Snapshot, n_ids: int, max_bytes: int) -> Iterator[tuple[int, int]]:
    """Runs of ids that fit in memory as they are decoded, however long each one is."""
    each = _DECODING_COPIES * MAX_TEXT_BYTES if snapshot.manifest.id_kind == "str" else _HIT_BYTES
    return spans(n_ids, max(_LEAST_IDS, max_bytes // 4 // each))


def ids_of(snapshot: Snapshot, positions: np.ndarray) -> np.ndarray:
    """As `Snapshot.ids_at`, without a copy of all the text beside the result."""
    if len(positions) <= _IDS_AT_ONCE or snapshot.manifest.id_kind != "str":
        return snapshot.ids_at(positions)
    ids = np.empty(len(positions), object)
    for start, stop in spans(len(positions), _IDS_AT_ONCE):
        ids[start:stop] = snapshot.ids_at(positions[start:stop])
    return ids


def no_ids(snapshot: Snapshot) -> np.ndarray:
    return np.empty(0, object if snapshot.manifest.id_kind == "str" else np.int64)


def lone_neighbors(snapshot: Snapshot, distances: np.ndarray, positions: np.ndarray) -> Neighbors:
    if snapshot.ids_are_positions:
        return Neighbors(distances, positions)
    return Neighbors(distances, ids_of(snapshot, positions[0])[None])


@refusing_overflow("the result", _LOWER_K)
def to_neighbors(
    snapshot: Snapshot, pages: Iterable[Page], n_queries: int, query: Query
) -> Neighbors:
    k, kind = query.k, query.distance_type
    n_bytes = n_queries * k * (4 + bytes_per_id(snapshot))
    require_memory(n_bytes, "the result", _LOWER_K)
    distances = ids = None
    for first, rank, lims, near, positions in pages:
        found = ids_of(snapshot, positions)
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


@refusing_overflow("the result", _LOWER_RADIUS)
def to_matches(snapshot: Snapshot, pages: Iterable[Page], n_queries: int, query: Query) -> Matches:
    kept: list[Page] = []
    n_hits = 0
    for page in pages:
        kept.append(page)
        n_hits += len(page.distances)
        n_bytes = n_hits * (4 + bytes_per_id(snapshot))  # to join them, beside what they take now
        require_memory(n_bytes, "the result", _LOWER_RADIUS)
    if len(kept) == 1:
        return Matches(kept[0].lims, kept[0].distances, ids_of(snapshot, kept[0].positions))
    lims = np.zeros(n_queries + 1, np.int64)
    distances, ids = np.empty(n_hits, query.distance_type), np.empty(n_hits, no_ids(snapshot).dtype)
    start = 0
    kept.reverse()
    while kept:  # each page is freed once it is copied
        page = kept.pop()
        stop = start + len(page.distances)
        lims[page.first_query + 1 : page.first_query + len(page.lims)] = start + page.lims[1:]
        distances[start:stop], ids[start:stop] = page.distances, ids_of(snapshot, page.positions)
        start = stop
    return Matches(lims, distances, ids)


def to_hits(snapshot: Snapshot, pages: Iterable[Page], max_bytes: int) -> Iterator[Hits]:
    """A batch for each page, or several where its ids would not fit in memory."""
    for page in pages:
        counts = np.diff(page.lims)
        queries = np.repeat(np.arange(page.first_query, page.first_query + len(counts)), counts)
        ranks = np.arange(len(queries)) - np.repeat(page.lims[:-1] - page.first_rank, counts)
        for start, stop in id_spans(snapshot, max(1, len(queries)), max_bytes):
            span = slice(start, stop)
            ids = snapshot.ids_at(page.positions[span])
            yield Hits(queries[span], ranks[span], page.distances[span], ids)
