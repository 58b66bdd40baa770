"""Lists the rows of one segment that the decoder puts nearest to each query.

A hit is a key, `total << 40 | position`, so keys sort by estimate and then by age.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from hashindex.execution import cached_property, run_split, spans
from hashindex.hashers.decoder import Decoder, Queries
from hashindex.hashers.encoders import Affine
from hashindex.kernels.digits import TOTAL_BITS, Digits, list_digits
from hashindex.kernels.planes import BLOCK_ROWS, PLANE_WORDS, planes_shape
from hashindex.kernels.selection import NO_KEY, choose_cells
from hashindex.kernels.weighted import least_totals, slice_norms
from hashindex.store import columns, masks

POSITION_BITS = 40
COARSE = 1  # weights lose this many digits where true distances will settle the order
_SHARE_PLANES = 2**17  # the least work that is worth another thread
_EMPTIED = 0.4  # of a cell's rows; a segment with under half of its own is rewritten
_NO_NORMS = np.zeros((1, TOTAL_BITS, PLANE_WORDS), np.uint64)
_NO_NORMS.flags.writeable = False


class _Cells(NamedTuple):
    scorer: "CellScorer"
    allowed: np.ndarray  # a mask of the slots
    sizes: np.ndarray  # in allowed rows
    starts: np.ndarray  # in blocks
    is_emptied: np.ndarray


def digits_of(queries: Queries, least_shift: int) -> Digits:
    zero_plane = planes_shape(0, queries.weights.shape[1])[1] - 1
    return list_digits(queries.weights, least_shift, zero_plane)


def positions_in(keys: np.ndarray) -> np.ndarray:
    """−1 for padding."""
    return np.where(keys == NO_KEY, -1, keys & (2**POSITION_BITS - 1))


def least_of(parts: list[np.ndarray], count: int) -> np.ndarray:
    keys = parts[0] if len(parts) == 1 else np.hstack(parts)
    return keys if keys.shape[1] <= count else np.partition(keys, count - 1)[:, :count]


class CellScorer:
    def __init__(self, centres: np.ndarray, metric: str) -> None:
        self._by_product = metric == "ip"
        offsets = -np.einsum("ij,ij->i", centres, centres) / 2 * (not self._by_product)
        self._affine = Affine.of(centres.T, offsets)

    def __call__(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The cells' scores, highest for the nearest, and the unit of each query's reach.

        That is its squared distance to the nearest centre, so a query far from all looks wider.
        """
        scores = self._affine(rows)
        if self._by_product:
            return scores, np.ones(len(rows))
        squares = np.einsum("ij,ij->i", rows, rows).astype(np.float64)
        return scores, np.maximum(squares - 2 * scores.max(axis=1), 1e-6 * squares + 1e-12)


def with_norms(arrays: Mapping[str, np.ndarray], decoder: Decoder) -> Mapping[str, np.ndarray]:
    """A segment's arrays. Norms that it does not store are worked out from its codes."""
    if "norm_planes" in arrays or decoder.metric == "ip":
        return arrays
    return {**arrays, "norm_planes": slice_norms(decoder.norms(arrays["codes"]))}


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
            return self._rekeyed(keys, keys & 0xFFFFFFFF)

        least = 1 + _SHARE_PLANES // (n_queries * planes.shape[1])
        return least_of(run_split(scan_blocks, len(planes), threads, least), count)

    def visit(
        self, queries: Queries, count: int, reach: float, n_rows: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The least keys of each query's cells: those within its reach, and `n_rows` rows at least.

        Also whether deletes may have taken a query's surroundings, and left it far from any row.
        """
        digits = digits_of(queries, COARSE)
        is_stray = np.full(len(queries.rows), self._mask is not None)
        if "cell_rows" not in self._arrays or 2 * n_rows > self._n_rows or reach == np.inf:
            return self.scan(digits, count), is_stray
        scorer, allowed, sizes, starts, is_emptied = self._cells
        scores, units = scorer(queries.rows)
        if self._mask is not None:
            is_stray = is_emptied[scores.argmax(axis=1)]
        visitors = choose_cells(scores, sizes, reach * units, max(n_rows, count))
        planes, norms = self._arrays["cell_planes"], self._norms("cell_norm_planes")
        keys = least_totals(planes, norms, allowed, starts, visitors, digits, count)
        rows = self._arrays["cell_rows"].take(keys & 0xFFFFFFFF, mode="clip")
        return self._rekeyed(keys, rows.astype(np.int64)), is_stray

    def _norms(self, name: str) -> np.ndarray:
        return self._arrays[name] if self._metric != "ip" else _NO_NORMS

    def _rekeyed(self, keys: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return np.where(keys == NO_KEY, NO_KEY, (keys >> 32 << POSITION_BITS) + rows + self._start)

    @cached_property
    def _allowed(self) -> np.ndarray:
        mask = masks.full_mask(self._n_rows)
        return mask if self._mask is None else mask & self._mask

    @cached_property
    def _cells(self) -> _Cells:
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

        scorer, sizes = CellScorer(self._arrays["cell_centres"], self._metric), sizes_in(allowed)
        return _Cells(scorer, allowed, sizes, starts, sizes < _EMPTIED * sizes_in(taken))
