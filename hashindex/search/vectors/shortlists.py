"""Lists the rows of one segment that the decoder puts nearest to each query.

A hit is a key, `total << 40 | position`, so keys sort by estimate and then by age.
"""

from collections.abc import Mapping
from typing import NamedTuple
from weakref import WeakKeyDictionary, finalize

import numpy as np

from hashindex.hashers.decoder import Decoder, Queries
from hashindex.hashers.encoders import Affine
from hashindex.kernels.hamming.planes import BLOCK_ROWS, PLANE_WORDS, planes_shape
from hashindex.kernels.vectors.digits import TOTAL_BITS, Digits, list_digits
from hashindex.kernels.vectors.queries import COARSE, visit_cells
from hashindex.kernels.vectors.selection import NO_KEY
from hashindex.kernels.vectors.weighted import least_totals, slice_norms
from hashindex.runtime.threads import cached_property, run_split, spans
from hashindex.search.selection import SelectedSegment
from hashindex.store import columns, masks

POSITION_BITS = 40
_SHARE_PLANES = 2**17  # the least work that is worth another thread
_EMPTIED = 0.4  # of a cell's rows; a segment with under half of its own is rewritten
_NO_NORMS = np.zeros((1, TOTAL_BITS, PLANE_WORDS), np.uint64)
_NO_NORMS.flags.writeable = False

_worked_out: dict[int, np.ndarray] = {}


class _Cells(NamedTuple):
    """As `visit_cells` takes them."""

    centre_panels: np.ndarray
    centre_offsets: np.ndarray
    by_product: bool
    sizes: np.ndarray  # in allowed rows
    starts: np.ndarray  # in blocks
    planes: np.ndarray
    norms: np.ndarray
    allowed: np.ndarray  # a mask of the slots
    slot_rows: np.ndarray


def digits_of(queries: Queries, least_shift: int) -> Digits:
    zero_plane = planes_shape(0, queries.weights.shape[1])[1] - 1
    return list_digits(queries.weights, least_shift, zero_plane)


def positions_in(keys: np.ndarray) -> np.ndarray:
    """−1 for padding."""
    return np.where(keys == NO_KEY, -1, keys & (2**POSITION_BITS - 1))


def least_of(parts: list[np.ndarray], count: int) -> np.ndarray:
    keys = parts[0] if len(parts) == 1 else np.hstack(parts)
    return keys if keys.shape[1] <= count else np.partition(keys, count - 1)[:, :count]


def centre_scores(centres: np.ndarray, metric: str) -> Affine:
    """Scores cells, highest for the nearest."""
    return Affine.of(centres.T, -np.einsum("ij,ij->i", centres, centres) / 2 * (metric != "ip"))


class Shortlister:
    """`arrays` are a segment's, and `mask` its allowed rows or None for all."""

    def __init__(
        self, arrays: Mapping[str, np.ndarray], mask: np.ndarray | None, start: int, metric: str
    ) -> None:
        self._arrays, self._mask, self._start, self._metric = arrays, mask, start, metric
        self._n_rows = len(arrays["codes"])

    def scan(self, digits: Digits, count: int, threads: int = 1) -> np.ndarray:
        """The least keys of all the rows."""
        planes, norms = self._arrays["planes"], self._norms("norm_planes")
        n_queries, count = len(digits.starts), min(count, self._n_rows)
        everyone = masks.full_mask(n_queries)[: -(-n_queries // 64)].reshape(1, -1, 1)

        def scan_blocks(first: int, stop: int) -> np.ndarray:
            blocks = np.array([first, stop])
            keys = least_totals(planes, norms, self._allowed, blocks, everyone, digits, count)
            rekeyed = (keys >> 32 << POSITION_BITS) + (keys & 0xFFFFFFFF) + self._start
            return np.where(keys == NO_KEY, NO_KEY, rekeyed)

        least = 1 + _SHARE_PLANES // (n_queries * planes.shape[1])
        return least_of(run_split(scan_blocks, len(planes), threads, least), count)

    def visit(
        self, queries: Queries, count: int, reach: float, n_rows: int
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """The positions of the best rows in each query's cells, which hold `n_rows` at least.

        After deletes, also whether they may have taken a query's surroundings, and left it far
        from any row.
        """
        if "cell_rows" not in self._arrays or 2 * n_rows > self._n_rows or reach == np.inf:
            positions = positions_in(self.scan(digits_of(queries, COARSE), count))
            return positions, None if self._mask is None else np.ones(len(positions), bool)
        cells, is_emptied = self._cells
        positions, nearest = visit_cells(
            queries.rows, queries.weights, *cells, self._start, reach, n_rows, count
        )
        return positions, None if self._mask is None else is_emptied[nearest]

    def _norms(self, name: str) -> np.ndarray:
        return self._arrays[name] if self._metric != "ip" else _NO_NORMS

    @cached_property
    def _allowed(self) -> np.ndarray:
        return masks.whole_mask(self._mask, self._n_rows)

    @cached_property
    def _cells(self) -> tuple[_Cells, np.ndarray]:
        """The cells, and whether each has lost most of its rows."""
        rows = self._arrays["cell_rows"]
        taken, allowed = masks.empty_mask(len(rows)), masks.empty_mask(len(rows))
        for first, stop in spans(len(rows), columns.BATCH_ROWS):
            listed = rows[first:stop].astype(np.int64)
            flags = listed < self._n_rows
            masks.put_flags(taken, first, flags)
            if self._mask is not None:
                flags &= masks.has_rows(self._mask, listed * flags)
            masks.put_flags(allowed, first, flags)
        starts = self._arrays["cell_starts"].astype(np.int64).clip(0, len(rows) // BLOCK_ROWS)

        def sizes_in(mask: np.ndarray) -> np.ndarray:
            before = np.append(0, np.bitwise_count(mask).cumsum(dtype=np.int64))
            return np.diff(before[starts * PLANE_WORDS]).astype(np.int32)

        panels, offsets, _ = centre_scores(self._arrays["cell_centres"], self._metric)
        planes, norms = self._arrays["cell_planes"], self._norms("cell_norm_planes")
        sizes, by_product = sizes_in(allowed), self._metric == "ip"
        cells = _Cells(panels, offsets, by_product, sizes, starts, planes, norms, allowed, rows)
        return cells, sizes < _EMPTIED * sizes_in(taken)


def _norm_planes(codes: np.ndarray, decoder: Decoder) -> np.ndarray:
    """Kept for as long as the codes are mapped, through any filters and commits."""
    if id(codes) not in _worked_out:
        _worked_out[id(codes)] = slice_norms(decoder.norms(codes))
        finalize(codes, _worked_out.pop, id(codes), None)
    return _worked_out[id(codes)]


class Shortlisters:
    """Makes each search's `Shortlister` once.

    Norms that a segment does not store are worked out from its codes, once.
    """

    def __init__(self, decoder: Decoder) -> None:
        self._decoder = decoder
        self._made: WeakKeyDictionary[SelectedSegment, Shortlister] = WeakKeyDictionary()

    def __call__(self, search: SelectedSegment) -> Shortlister:
        if (lister := self._made.get(search)) is None:
            arrays: Mapping[str, np.ndarray] = search.segment.part
            metric = self._decoder.metric
            if "norm_planes" not in arrays and metric != "ip":
                arrays = {**arrays, "norm_planes": _norm_planes(arrays["codes"], self._decoder)}
            lister = self._made[search] = Shortlister(arrays, search.mask, search.start, metric)
        return lister
