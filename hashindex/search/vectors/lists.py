"""Prepares the search of a segment's inverted file under one row mask."""

import math

import numpy as np

from hashindex.hashers.decoder import Decoder
from hashindex.kernels.bundles import Bundle
from hashindex.kernels.jit import read_only
from hashindex.kernels.vectors.blocks import empty_blocks
from hashindex.kernels.vectors.inverted import copy_allowed, count_entries
from hashindex.kernels.vectors.lanes import FAR, LANES
from hashindex.kernels.vectors.layout import (
    MOST_ROUNDS,
    NO_ROW,
    Effort,
    Lists,
    Routes,
    Rows,
    Search,
)
from hashindex.kernels.vectors.quantised import steps_of
from hashindex.kernels.vectors.rounds import GROWTH, search_lists
from hashindex.search.vectors.exact import ExactSearch, UnusableQuery
from hashindex.search.vectors.workspace import Sizes, workspace_for
from hashindex.store.arrays.inverted_file import Centroids, InvertedFile, list_starts

LEAST_DEPTH = 10  # a smaller k takes this much work too, since fewer hits would not set a bound
NO_LISTS = Lists(
    radii=np.empty(0, np.float32),
    sizes=np.empty(0, np.float32),
    n_entries=0.0,
    starts=np.empty(0, np.uint32),
    blocks=np.empty((0, 0), np.uint8),
    entry_places=np.empty(0, np.uint32),
    links=np.empty((0, 0), np.uint32),
    allowed=np.empty(0, np.uint64),
    has_only_allowed=0,
)
_FIRST_PROBES = 4
_LEAST_ROOM, _MOST_ROOM = 2**14, 2**17
_OPTIMISM = 0.3  # under ip: the cosine with the query that a list's best row is expected to have
_USUAL_PAGES = 256  # that a query touches


def routes_to(
    centroids: Centroids[np.ndarray], decoder: Decoder, is_listed: np.ndarray, shifts: np.ndarray
) -> Routes:
    shifts = np.where(is_listed, shifts, FAR).astype(np.float32)
    group_shifts = np.full(len(centroids.group_blocks) * LANES, FAR)
    group_shifts[: len(centroids.blocks)] = shifts.reshape(-1, LANES).T.copy().min(axis=0)
    directions, origin = decoder.quantised_directions
    return Routes(
        directions,
        steps_of(directions),
        origin,
        centroids.group_blocks,
        np.arange(len(centroids.group_blocks), dtype=np.uint32),
        group_shifts,
        centroids.blocks,
        centroids.quantised,
        shifts,
    )


class ListSearch:
    """The stages up to the links. `exact` gives the allowed rows, and is the last resort."""

    def __init__(
        self, rows: Rows, exact: ExactSearch, file: InvertedFile, decoder: Decoder
    ) -> None:
        self.rows, self.exact, self._stored = rows, exact, file.lists
        stored, mask = file.lists, exact.allowed.mask
        starts, sizes = list_starts(stored.sizes), stored.sizes.astype(np.float32)
        calibration = file.calibration
        self.usual_remoteness = float(calibration.remoteness[0]) if calibration else 0.0
        self.allowed_sizes = stored.sizes if mask is None else self._count_allowed(mask)
        allowed = self.allowed_sizes.astype(np.float32)
        # What the mask leaves of the lists in which it leaves anything. A filter that follows the
        # data keeps some lists whole, and needs no wider rounds.
        self._density = float((allowed * allowed).sum() / max(1, (allowed * sizes).sum())) or 1.0
        shifts = stored.radii * np.float32(-2 * _OPTIMISM * (decoder.metric == "ip"))
        self.routes = routes_to(file.centroids, decoder, allowed > 0, shifts)
        self.lists = NO_LISTS._replace(
            radii=stored.radii,
            sizes=allowed,
            n_entries=max(1.0, float(allowed.sum())),
            starts=starts,
            blocks=stored.blocks,
            entry_places=stored.entry_places,
            links=file.links.places if file.links else NO_LISTS.links,
            allowed=NO_LISTS.allowed if mask is None else mask,
        )

    def effort(self, k: int, confidence: float) -> Effort:
        depth, n_lists = max(k, LEAST_DEPTH), len(self.lists.sizes)
        probes = min(n_lists, _FIRST_PROBES * math.sqrt(depth / LEAST_DEPTH / self._density))
        # A query that half of the lists would not satisfy is one that the codes do not serve.
        n_rounds = min(MOST_ROUNDS, max(1, math.ceil(math.log(n_lists / 2 / probes, GROWTH))))
        room = max(min(len(self._stored.blocks), _MOST_ROOM), _LEAST_ROOM, 64 * depth)
        return Effort(depth, probes, confidence, n_rounds, room, True, self.usual_remoteness)

    def repack(self) -> None:
        """Copy the allowed entries into lists of their own, which give the same hits sooner."""
        starts = list_starts(self.allowed_sizes)
        blocks = empty_blocks(int(starts[-1]), self._stored.blocks.shape[1] // LANES)
        places = np.full(len(blocks) * LANES, NO_ROW)
        packed = self.lists._replace(
            starts=starts, blocks=blocks, entry_places=places, has_only_allowed=True
        )
        copy_allowed(Bundle(self.lists).words, Bundle(packed).words)
        self.lists = packed

    @property
    def repacked_bytes(self) -> int:
        n_blocks = int(self.lists.n_entries) // LANES + len(self.lists.sizes) // 2
        return n_blocks * (self._stored.blocks.shape[1] + 4 * LANES)

    def _count_allowed(self, mask: np.ndarray) -> np.ndarray:
        allowed, stored = self.exact.allowed, self._stored
        counts = np.zeros(len(stored.sizes), np.int64)
        for places in allowed.fewer_of(mask):
            count_entries(places, stored.place_lists, counts)
        return (stored.sizes - counts).clip(0) if allowed.is_dense else counts


class PlannedSearch:
    """A list search at one effort, ready to be called."""

    def __init__(self, search: ListSearch, effort: Effort) -> None:
        rows, routes, lists = search.rows, search.routes, search.lists
        self._exact, self._bundle = search.exact, Bundle(Search(rows, routes, lists, effort))
        self.sizes = Sizes(
            *(len(rows.mean), effort.depth, effort.room, len(rows.quantised)),
            *(len(routes.directions), len(routes.shifts), len(lists.blocks), 4 * effort.room),
        )

    def run(
        self, queries: np.ndarray, distances: np.ndarray, positions: np.ndarray, is_first: bool
    ) -> np.ndarray | None:
        """Returns the numbers of any queries that got no hits, since they outran the effort."""
        work, paging = workspace_for(self.sizes), self._exact.paging
        watched = paging.start(len(queries))
        count = search_lists(
            self._bundle.words, work.words, queries, distances, positions, is_first, paging.is_cold
        )
        if watched is not None:
            paging.finish(watched, _USUAL_PAGES * len(queries))
        if count < 0:
            raise UnusableQuery(-1 - count)
        return work.fields.unfinished[:count].copy() if count else None

    def merge(
        self, queries: np.ndarray, distances: np.ndarray, positions: np.ndarray, is_first: bool
    ) -> None:
        """As `ExactSearch.merge`."""
        if (left := self.run(queries, distances, positions, is_first)) is not None:
            hits = distances[left], positions[left]
            self._exact.merge(read_only(queries[left]), *hits, False)
            distances[left], positions[left] = hits
