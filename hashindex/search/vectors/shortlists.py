"""Lists the rows of one segment that the decoder puts nearest to each query.

A hit is a key, `total << 40 | position`, so keys sort by estimate and then by age. Where rows
have scales, it has a grade in place of the total.
"""

from weakref import finalize

import numpy as np

from hashindex.hashers.decoder import Decoder, Queries
from hashindex.kernels.hamming.planes import PLANE_WORDS, planes_shape
from hashindex.kernels.vectors.digits import TOTAL_BITS, Digits, list_digits
from hashindex.kernels.vectors.selection import NO_KEY
from hashindex.kernels.vectors.weighted import least_totals, slice_norms
from hashindex.runtime.threads import run_split
from hashindex.search.selection import SelectedSegment
from hashindex.store import masks

POSITION_BITS = 40
_SHARE_PLANES = 2**17  # the least work that is worth another thread
_NO_NORMS = np.zeros((1, TOTAL_BITS, PLANE_WORDS), np.uint64)
_NO_SCALES = np.empty(0, np.float32)
_NO_NORMS.flags.writeable = _NO_SCALES.flags.writeable = False

_norm_cache: dict[int, np.ndarray] = {}  # by the `id` of a segment's codes


def digits_of(queries: Queries, least_shift: int) -> Digits:
    zero_plane = planes_shape(0, queries.weights.shape[1])[1] - 1
    return list_digits(queries.weights, least_shift, zero_plane)


def positions_in(keys: np.ndarray) -> np.ndarray:
    """−1 for padding."""
    return np.where(keys == NO_KEY, -1, keys & (2**POSITION_BITS - 1))


def least_of(parts: list[np.ndarray], count: int) -> np.ndarray:
    keys = parts[0] if len(parts) == 1 else np.hstack(parts)
    return keys if keys.shape[1] <= count else np.partition(keys, count - 1)[:, :count]


class Shortlister:
    def __init__(self, selected: SelectedSegment, decoder: Decoder) -> None:
        segment, self._start = selected.segment, selected.start
        self._planes, self._n_rows = segment.codes.planes, segment.n_rows
        self._allowed = masks.whole_mask(selected.mask, segment.n_rows)
        self._norms, self.scales = _NO_NORMS, _NO_SCALES
        if decoder.metric == "ip":
            self.scales = segment.norms.values if segment.norms else _NO_SCALES
        elif segment.norms and segment.norms.planes is not None:
            self._norms = segment.norms.planes
        else:
            self._norms = _norm_planes(segment.codes.packed, decoder)

    def scan(self, digits: Digits, zeros: np.ndarray, count: int, threads: int) -> np.ndarray:
        """The least keys of all the rows. Scales multiply what a total has over a query's zero."""
        planes, count = self._planes, min(count, self._n_rows)

        def scan_blocks(first: int, stop: int) -> np.ndarray:
            rows = planes, self._norms, self.scales, self._allowed
            keys = least_totals(*rows, first, stop, digits, zeros, count)
            rekeyed = (keys >> 32 << POSITION_BITS) + (keys & 0xFFFFFFFF) + self._start
            return np.where(keys == NO_KEY, NO_KEY, rekeyed)

        least = 1 + _SHARE_PLANES // (len(digits.starts) * planes.shape[1])
        return least_of(run_split(scan_blocks, len(planes), threads, least), count)


def _norm_planes(codes: np.ndarray, decoder: Decoder) -> np.ndarray:
    """For a segment that stores none. They are kept for as long as its codes are mapped."""
    if id(codes) not in _norm_cache:
        _norm_cache[id(codes)] = slice_norms(decoder.norms(codes))
        finalize(codes, _norm_cache.pop, id(codes), None)
    return _norm_cache[id(codes)]
