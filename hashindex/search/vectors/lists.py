"""Prepares the search of a segment's inverted file under one row mask."""

import math
from functools import cached_property

import numpy as np

from hashindex.hashers.decoder import Decoder
from hashindex.kernels.bundles import Bundle
from hashindex.kernels.jit import read_only
from hashindex.kernels.vectors.blocks import empty_blocks, entry_bytes, fill_entries, terms_at
from hashindex.kernels.vectors.inverted import count_entries, deal_slots
from hashindex.kernels.vectors.lanes import FAR, LANES
from hashindex.kernels.vectors.layout import MOST_ROUNDS, NO_ROW, Effort, Lists, Routes, Search
from hashindex.kernels.vectors.quantised import steps_of
from hashindex.kernels.vectors.rounds import GROWTH, search_lists
from hashindex.runtime.threads import spans
from hashindex.search.vectors.exact import ExactSearch, UnusableQuery
from hashindex.search.vectors.workspace import Sizes, workspace_for
from hashindex.store import masks
from hashindex.store.arrays.inverted_file import Centroids, InvertedFile, list_starts

LEAST_DEPTH = 10  # a smaller k takes this much work too, since fewer hits would not set a bound
NO_LISTS = Lists(
    radii=np.empty(0, np.float32),
    sizes=np.empty(0, np.float32),
    n_entries=0.0,
    starts=np.empty(0, np.uint32),
    blocks=np.empty((0, 0), np.uint8),
    entry_rows=np.empty(0, np.uint32),
    links=np.empty((0, 0), np.uint32),
    allowed=np.empty(0, np.uint64),
    has_only_allowed=0,
)
_FIRST_PROBES = 4
_LEAST_ROOM, _MOST_ROOM = 2**14, 2**17
_OPTIMISM = 0.3  # under ip: the cosine with the query that a list's best row is expected to have
_ROWS_AT_ONCE = 2**16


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
        group_shifts,
        centroids.blocks,
        centroids.quantised,
        shifts,
    )


class ListSearch:
    """The stages up to the links. `exact` gives the rows and the mask, and is the last resort."""

    def __init__(
        self, exact: ExactSearch, file: InvertedFile, codes: np.ndarray, decoder: Decoder
    ) -> None:
        self.exact, self._stored, self._codes = exact, file.lists, codes
        stored, mask = file.lists, exact.mask
        starts, sizes = list_starts(stored.sizes), stored.sizes.astype(np.float32)
        self._starts, self.share = starts, exact.n_allowed / len(codes)
        calibration = file.calibration
        self.usual_remoteness = float(calibration.remoteness[0]) if calibration else 0.0
        allowed = sizes if mask is None else self._allowed_sizes(mask, sizes)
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
            entry_rows=stored.entry_rows,
            links=file.links.rows if file.links else NO_LISTS.links,
            allowed=NO_LISTS.allowed if mask is None else mask,
        )

    def effort(self, k: int, confidence: float) -> Effort:
        depth, n_lists = max(k, LEAST_DEPTH), len(self.lists.sizes)
        probes = min(n_lists, _FIRST_PROBES * math.sqrt(depth / LEAST_DEPTH / self._density))
        # A query that half of the lists would not satisfy is one that the codes do not serve.
        n_rounds = min(MOST_ROUNDS, max(1, math.ceil(math.log(n_lists / 2 / probes, GROWTH))))
        room = max(min(len(self._stored.blocks), _MOST_ROOM), _LEAST_ROOM, 64 * depth)
        usual, none_wanted = self.usual_remoteness, NO_LISTS.entry_rows
        return Effort(depth, probes, confidence, n_rounds, room, True, usual, none_wanted)

    def repack(self) -> None:
        """Copy the allowed entries into lists of their own, which give the same hits sooner."""
        assert self.exact.mask is not None
        rows = masks.rows_of(self.exact.mask, 0, len(self._codes))
        self.pack(rows, self._stored.row_slots[rows])

    def pack(self, rows: np.ndarray, row_slots: np.ndarray) -> None:
        """Search only these entries of these rows."""
        old_slots = row_slots.clip(max=len(self._stored.entry_rows) - 1).ravel()
        numbers = self._block_lists.take(old_slots // LANES, mode="clip")
        starts = list_starts(np.bincount(numbers, minlength=len(self.lists.sizes)))
        slots, rows = deal_slots(numbers, starts), rows.repeat(len(old_slots) // len(rows))
        blocks = empty_blocks(int(starts[-1]), self._stored.blocks.shape[1] // LANES)
        for span in (slice(*span) for span in spans(len(rows), _ROWS_AT_ONCE)):
            terms = terms_at(self._stored.blocks, old_slots[span].astype(np.int64))
            fill_entries(blocks, slots[span], self._codes.take(rows[span], axis=0), terms)
        entry_rows = np.full(len(blocks) * LANES, NO_ROW)
        entry_rows[slots] = rows
        self.lists = self.lists._replace(
            starts=starts, blocks=blocks, entry_rows=entry_rows, has_only_allowed=True
        )

    @property
    def repacked_bytes(self) -> int:
        n_entries = self.exact.n_allowed * self._stored.row_slots.shape[1]
        each = entry_bytes(8 * self._codes.shape[1]) + 24
        return (n_entries + LANES * len(self.lists.sizes) // 2) * each

    @cached_property
    def _block_lists(self) -> np.ndarray:
        numbers = np.arange(len(self._starts) - 1, dtype=np.uint32)
        return numbers.repeat(np.diff(self._starts.clip(max=len(self._stored.blocks))))

    def _allowed_sizes(self, mask: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Counts the allowed rows' entries, or the others' if those are fewer."""
        is_dense = self.share > 0.5
        counted = masks.full_mask(len(self._codes)) & ~mask if is_dense else mask
        rows, slots = masks.rows_of(counted, 0, len(self._codes)), self._stored.row_slots
        counts = count_entries(rows, slots, self._block_lists, len(sizes))
        return sizes - counts if is_dense else counts


class PlannedSearch:
    """A list search at one effort, ready to be called."""

    def __init__(self, search: ListSearch, effort: Effort) -> None:
        rows, routes, lists = search.exact.rows, search.routes, search.lists
        self._exact, self._bundle = search.exact, Bundle(Search(rows, routes, lists, effort))
        self.sizes = Sizes(
            *(len(rows.mean), effort.depth, effort.room, len(rows.quantised)),
            *(len(routes.directions), len(routes.shifts), len(lists.blocks), 4 * effort.room),
        )

    def run(
        self, queries: np.ndarray, distances: np.ndarray, positions: np.ndarray, is_first: bool
    ) -> np.ndarray | None:
        """Returns the numbers of any queries that got no hits, since they outran the effort."""
        work = workspace_for(self.sizes)
        count = search_lists(
            self._bundle.words, work.words, queries, distances, positions, is_first
        )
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
