"""Finds the groups of rows that chains of near pairs connect.

A cluster of n rows has n² pairs, of which a union-find forest needs only n. So rows are taken out
of the search for pairs as soon as all of their links are known:

1. Where bits are counted, a copy of a code is linked to its first row.
2. A hub, which is a row with very many neighbours, is linked to them. Any other row that is near
   one of those lies within about twice the limit of the hub, so only such rows are compared with
   them. Random samples find the hubs. They decide how long the work takes, and not what is right.
3. The rows that are left are paired.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from hashindex.kernels.hamming.groups import link_copies, link_pairs, list_groups, roots_of
from hashindex.results import Groups, Members, Redundant
from hashindex.runtime.memory import require_memory, rows_within
from hashindex.runtime.progress import Progress
from hashindex.runtime.threads import spans
from hashindex.search.distributed import engine_for
from hashindex.search.duplicates import shared_ids
from hashindex.search.engines import Engines
from hashindex.search.hamming.scratch import zeros_within
from hashindex.search.nearness import Nearness
from hashindex.search.preference import Preference
from hashindex.search.redundancy import kept_matches
from hashindex.search.results import bytes_per_id, id_spans, ids_of, refusing_overflow
from hashindex.search.subsets import Subset
from hashindex.store import columns, masks
from hashindex.store.snapshot import Snapshot

_LEAST_HUB_DEGREE = 256  # with fewer neighbours, listing the pairs is quicker
_FIRST_SAMPLE = 16
_SAMPLES_PER_HUB = 4  # that the last sample is expected to draw from the smallest dense cluster
_MOST_NEIGHBORS = 2**21  # of a hub at one time, which keeps a scan of them short
_WHAT = "the list of groups"
_REMEDY = "stream them with iter_duplicate_groups, or filter the rows"


class Grouping(NamedTuple):
    """Group i is `positions[lims[i]:lims[i + 1]]`."""

    lims: np.ndarray
    positions: np.ndarray
    # For each row, the position of a kept row near it, or its own; and their distance.
    matches: tuple[np.ndarray, np.ndarray] | None


def find_groups(nearness: Nearness, keep: Any, progress: Progress, executor: Any) -> Grouping:
    if keep is not None:
        nearness.require_fit_to_drop()
    preference = Preference(nearness.snapshot, keep)
    lims, positions = _connected_rows(nearness, progress, executor)
    if nearness.refusal_to_drop:
        return Grouping(lims, positions, None)
    order = preference.order(lims, positions)
    kept, distances = kept_matches(nearness, lims, positions[order], executor)
    kept[order], distances[order] = kept.copy(), distances.copy()
    return Grouping(lims, positions, (kept, distances))


@refusing_overflow(_WHAT, _REMEDY)
def to_groups(nearness: Nearness, grouping: Grouping) -> Groups:
    (lims, positions, matches), snapshot = grouping, nearness.snapshot
    require_memory(len(positions) * (8 + bytes_per_id(snapshot)), _WHAT, _REMEDY)
    groups = Groups(lims, ids_of(snapshot, positions))
    if matches:
        groups._redundant = groups.ids[matches[0] != positions]
    else:
        groups._refusal = str(nearness.refusal_to_drop)
    return groups


@refusing_overflow(_WHAT, _REMEDY)
def to_redundant(snapshot: Snapshot, grouping: Grouping) -> Redundant:
    assert grouping.matches
    positions, (kept, distances) = grouping.positions, grouping.matches
    require_memory(len(positions) * (20 + bytes_per_id(snapshot)), _WHAT, _REMEDY)
    dropped = np.flatnonzero(kept != positions)
    ids = ids_of(snapshot, positions[dropped])
    return Redundant(ids, shared_ids(snapshot, kept[dropped]), distances[dropped])


def to_members(snapshot: Snapshot, grouping: Grouping, max_bytes: int) -> Iterator[Members]:
    lims, positions, matches = grouping
    for start, stop in id_spans(snapshot, len(positions), max_bytes // 2):
        groups = lims.searchsorted(np.arange(start, stop), "right") - 1
        listed = positions[start:stop]
        members = Members(groups, snapshot.ids_at(listed))
        if matches:
            kept, distances = (each[start:stop] for each in matches)
            members = Members(*members[:2], kept == listed, shared_ids(snapshot, kept), distances)
        yield members


def _connected_rows(
    nearness: Nearness, progress: Progress, executor: Any
) -> tuple[np.ndarray, np.ndarray]:
    engines = nearness.engines
    n_rows, max_bytes = nearness.snapshot.starts[-1], engines.max_bytes // 4
    parents = zeros_within(n_rows, np.int64, max_bytes)
    for start, stop in spans(n_rows, columns.BATCH_ROWS):
        parents[start:stop] = np.arange(start, stop)
    unpaired = _link_copies(nearness, parents, max_bytes)
    unpaired = _link_dense_clusters(nearness, unpaired, parents, executor)
    for pairs in nearness.pairs(unpaired.engines, None, progress, executor):
        link_pairs(parents, pairs.left, pairs.right)
    return list_groups(parents, zeros_within(n_rows, np.int64, max_bytes))


def _link_copies(nearness: Nearness, parents: np.ndarray, max_bytes: int) -> Subset:
    """Returns the first row of each code in each segment; for a true distance, every row."""
    distinct = {}
    for selected in nearness.engines.selection.segments:
        segment = selected.segment
        distinct[selected.start] = mask = masks.whole_mask(selected.mask, segment.n_rows)
        # Checked here, since none of its rows may be left for the search for pairs.
        segment.verify(segment.codes if nearness.query.is_hamming else segment.vectors)
        if nearness.query.is_hamming:
            seen = zeros_within(3 * selected.n_allowed, np.uint32, max_bytes)
            link_copies(segment.codes.packed, seen, selected.start, parents, mask)
            del seen
    return Subset(nearness.engines, distinct)


def _link_dense_clusters(
    nearness: Nearness, rows: Subset, parents: np.ndarray, executor: Any
) -> Subset:
    """Returns the rows that are still to be paired.

    The samples grow, so the largest clusters are gone before many of their rows are searched.
    """
    n_rows = rows.engines.selection.n_rows
    # A hub costs scans of all rows, which the pairs that it saves must outweigh.
    degree = max(_LEAST_HUB_DEGREE, math.isqrt(n_rows) // 4)
    if n_rows < degree:
        return rows
    shares = [_SAMPLES_PER_HUB / degree]
    while shares[-1] * n_rows > _FIRST_SAMPLE:
        shares.append(shares[-1] / 4)
    random = np.random.default_rng(0)
    for share in reversed(shares):
        for start, stop in spans(math.ceil(share * len(parents)), nearness.batch_rows):
            sample = random.integers(len(parents), size=stop - start)
            sample = sample[rows.has(sample)]
            counts = _neighbor_counts(nearness, sample, rows.engines, executor)
            for hub in sample[counts >= degree, None]:
                if rows.has(hub)[0]:
                    rows = rows.without(_link_around(nearness, hub, rows.engines, parents))
    return rows


def _neighbor_counts(
    nearness: Nearness, positions: np.ndarray, engines: Engines, executor: Any
) -> np.ndarray:
    counts, query = np.zeros(len(positions), np.int64), nearness.query
    for page in engine_for(engines, query, executor).pages(nearness.rows_at(positions), query):
        counts[page.first_query :][: len(page.lims) - 1] += np.diff(page.lims)
    return counts


def _link_around(
    nearness: Nearness, hub: np.ndarray, engines: Engines, parents: np.ndarray
) -> np.ndarray:
    """Link the hub to its neighbours, and to every row near one of those. Returns the neighbours.

    `hub` holds one position. Neighbours that do not fit in memory count among the other rows.
    """
    row, query = nearness.rows_at(hub), nearness.query._replace(strategy="scan")
    engine, n_bytes = engines.for_query(query), nearness.snapshot.manifest.n_bits // 8
    most = min(_MOST_NEIGHBORS, rows_within(engines.max_bytes // 4, 27 + 3 * n_bytes))
    neighbors = next(iter(engine.pages(row, query))).positions[:most]
    link_pairs(parents, hub.repeat(len(neighbors)), neighbors)
    for page in engine.pages(row, nearness.around(hub, neighbors)) if len(neighbors) else ():
        others = page.positions[roots_of(parents, page.positions) != roots_of(parents, hub)]
        near = nearness.near_any(others, neighbors)
        link_pairs(parents, hub.repeat(len(near)), near)
    return neighbors
