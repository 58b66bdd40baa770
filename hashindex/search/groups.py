"""Finds the groups of rows that chains of pairs within a radius connect.

A cluster of n rows has n² pairs, of which a union-find forest needs only n. So rows are taken out
of the search for pairs as soon as all of their links are known:

1. A copy of a code is linked to its first row.
2. A hub, which is a row with very many neighbours, is linked to them. Any other row that is near
   one of those lies within twice the radius of the hub, so only such rows are compared with them.
   Random samples find the hubs. They decide how long the work takes, and never its result.
3. The rows that are left are paired.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from hashindex.kernels.hamming.groups import link_copies, link_pairs, list_groups, roots_of
from hashindex.kernels.hamming.planes import BLOCK_ROWS, EVERY_ROW, slice_into_planes
from hashindex.kernels.hamming.scan import scan
from hashindex.results import Groups, Members
from hashindex.runtime.memory import require_memory, rows_within
from hashindex.runtime.progress import Progress
from hashindex.runtime.threads import spans
from hashindex.search.distributed import find_pairs, hamming_engine
from hashindex.search.engines import Engines
from hashindex.search.hamming.scratch import zeros_within
from hashindex.search.query import Query
from hashindex.search.redundancy import kept_matches
from hashindex.search.results import bytes_per_id, id_spans, ids_of, refusing_overflow
from hashindex.search.subsets import Subset, codes_at
from hashindex.store import columns, masks
from hashindex.store.snapshot import Snapshot

_LEAST_HUB_DEGREE = 256  # with fewer neighbours, listing the pairs is quicker
_FIRST_SAMPLE = 16
_SAMPLES_PER_HUB = 4  # that the last sample is expected to draw from the smallest dense cluster
_MOST_NEIGHBORS = 2**21  # of a hub at one time, which keeps a scan of them short
_SCAN_QUERIES = 256
_REMEDY = "stream them with iter_duplicate_groups, or filter the rows"


class Grouping(NamedTuple):
    """Group i is `positions[lims[i]:lims[i + 1]]`."""

    lims: np.ndarray
    positions: np.ndarray
    kept: np.ndarray  # for each row, the position of a kept row within the radius, or its own


def find_groups(engines: Engines, radius: int, progress: Progress, executor: Any) -> Grouping:
    lims, positions = _connected_rows(engines, radius, progress, executor)
    return Grouping(lims, positions, kept_matches(engines, lims, positions, radius, executor))


@refusing_overflow("the list of groups", _REMEDY)
def to_groups(snapshot: Snapshot, grouping: Grouping) -> Groups:
    lims, positions, kept = grouping
    require_memory(len(positions) * (8 + bytes_per_id(snapshot)), "the list of groups", _REMEDY)
    groups = Groups(lims, ids_of(snapshot, positions))
    groups.redundant = groups.ids[kept != positions]
    return groups


def to_members(snapshot: Snapshot, grouping: Grouping, max_bytes: int) -> Iterator[Members]:
    lims, positions, kept = grouping
    for start, stop in id_spans(snapshot, len(positions), max_bytes):
        groups = lims.searchsorted(np.arange(start, stop), "right") - 1
        listed = positions[start:stop]
        yield Members(groups, snapshot.ids_at(listed), kept[start:stop] == listed)


def _connected_rows(
    engines: Engines, radius: int, progress: Progress, executor: Any
) -> tuple[np.ndarray, np.ndarray]:
    n_rows, max_bytes = engines.selection.snapshot.starts[-1], engines.max_bytes // 4
    parents = zeros_within(n_rows, np.int64, max_bytes)
    for start, stop in spans(n_rows, columns.BATCH_ROWS):
        parents[start:stop] = np.arange(start, stop)
    unpaired = _link_copies(engines, parents, max_bytes)
    unpaired = _link_dense_clusters(unpaired, parents, radius, executor)
    for pairs in find_pairs(unpaired.engines, None, radius, progress, executor):
        link_pairs(parents, pairs.left, pairs.right)
    return list_groups(parents, zeros_within(n_rows, np.int64, max_bytes))


def _link_copies(engines: Engines, parents: np.ndarray, max_bytes: int) -> Subset:
    """Returns the first row of each code in each segment."""
    distinct = {}
    for selected in engines.selection.segments:
        segment = selected.segment
        distinct[selected.start] = mask = masks.whole_mask(selected.mask, segment.n_rows)
        seen = zeros_within(3 * selected.n_allowed, np.uint32, max_bytes)
        segment.verify(segment.codes)  # none of its rows may be left for the search for pairs
        link_copies(segment.codes.packed, seen, selected.start, parents, mask)
        del seen
    return Subset(engines, distinct)


def _link_dense_clusters(rows: Subset, parents: np.ndarray, radius: int, executor: Any) -> Subset:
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
        for start, stop in spans(math.ceil(share * len(parents)), columns.BATCH_ROWS):
            sample = random.integers(len(parents), size=stop - start)
            hubs = _hubs_among(sample[rows.has(sample)], rows.engines, radius, degree, executor)
            for hub in hubs[:, None]:
                if rows.has(hub)[0]:
                    rows = rows.without(_link_around(hub, rows.engines, parents, radius))
    return rows


def _hubs_among(
    positions: np.ndarray, engines: Engines, radius: int, degree: int, executor: Any
) -> np.ndarray:
    codes = codes_at(engines.selection.snapshot, positions)
    counts = np.zeros(len(positions), np.int64)
    for page in hamming_engine(engines, executor).pages(codes, Query.within(radius)):
        counts[page.first_query :][: len(page.lims) - 1] += np.diff(page.lims)
    return positions[counts >= degree]


def _link_around(hub: np.ndarray, engines: Engines, parents: np.ndarray, radius: int) -> np.ndarray:
    """Link the hub to its neighbours, and to every row near one of those. Returns the neighbours.

    `hub` holds one position. Neighbours that do not fit in memory count among the other rows.
    """
    snapshot = engines.selection.snapshot
    code, n_bits = codes_at(snapshot, hub), snapshot.manifest.n_bits
    most = min(_MOST_NEIGHBORS, rows_within(engines.max_bytes // 4, 24 + 3 * code.size))
    nearest = next(iter(engines.hamming.pages(code, Query.within(radius, "scan"))))
    neighbors, farthest = nearest.positions[:most], int(nearest.distances[:most].max(initial=0))
    link_pairs(parents, hub.repeat(len(neighbors)), neighbors)
    planes = slice_into_planes(codes_at(snapshot, neighbors), n_bits)
    for page in engines.hamming.pages(code, Query.within(farthest + radius, "scan")):
        others = page.positions[roots_of(parents, page.positions) != roots_of(parents, hub)]
        for start, stop in spans(len(others), _SCAN_QUERIES):
            batch = others[start:stop]
            near = batch[
                _are_near(codes_at(snapshot, batch), planes, len(neighbors), n_bits, radius)
            ]
            link_pairs(parents, hub.repeat(len(near)), near)
    return neighbors


def _are_near(
    codes: np.ndarray, planes: np.ndarray, n_rows: int, n_bits: int, radius: int
) -> np.ndarray:
    """Whether each code is within the radius of any row of the planes."""
    bound = min(radius, n_bits)
    # With k = 1 every hit that is logged lowers its query's bound.
    log = np.empty(len(codes) * (bound + 1) + BLOCK_ROWS, np.int64)
    bounds = np.full(len(codes), bound, np.int64)
    lims, _, _ = scan(planes, n_bits, EVERY_ROW, 0, n_rows, 0, codes, bounds, 1, 0, log)
    return np.diff(lims) > 0
