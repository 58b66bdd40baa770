"""What scanning and probing are expected to take, in nanoseconds. Only their ratio matters."""

import math

import numpy as np

from hashindex.kernels.instructions import HAS_AVX512
from hashindex.kernels.planes import BLOCK_ROWS
from hashindex.kernels.probe import Prices

_CACHE_BYTES = 24 * 2**20
_PLANE_NS = 0.35 if HAS_AVX512 else 0.9  # adding one plane of a block
_CACHED_LINE_NS, _MEMORY_LINE_NS = 1.2, 6.0  # fetching one plane, which a batch shares
_HIT_NS = 12.0


def expected_hits(n_rows: int, k: int) -> int:
    """The rows that a scan logs on its way to the best k, if they come in random order."""
    return min(n_rows, int(k * (1 + math.log(max(1, n_rows / k)))))


class ScanPrice:
    def __init__(self, n_rows: int, n_bits: int) -> None:
        n_planes = -(-n_rows // BLOCK_ROWS) * (n_bits // 2 + 8)
        is_cached = n_rows * n_bits // 8 <= _CACHE_BYTES
        self._adding = n_planes * _PLANE_NS + 20 + n_bits
        self._fetching = n_planes * (_CACHED_LINE_NS if is_cached else _MEMORY_LINE_NS)

    def per_query(self, n_queries: int, hits: int = 0) -> float:
        return max(self._adding, self._fetching / n_queries) + hits * _HIT_NS


def probe_prices(n_rows: int, n_bits: int, n_tables: int, key_bits: int) -> Prices:
    is_cached = n_rows * n_tables * 4 <= _CACHE_BYTES
    bucket, entry = (5.0, 0.08) if is_cached else (14.0, 0.2)
    candidate = (10.0 if is_cached else 20.0) + n_bits / 16
    buckets = np.repeat([math.comb(key_bits, flips) for flips in range(key_bits + 2)], n_tables)
    steps = np.zeros(n_bits + 2)
    steps[1 : len(buckets) + 1] = buckets[: n_bits + 1] * (bucket + entry * n_rows / 2**key_bits)
    return Prices(bucket, entry, candidate, steps.cumsum())
