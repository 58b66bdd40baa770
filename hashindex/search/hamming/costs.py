"""What scanning and probing are expected to take, in nanoseconds. Only their ratio matters.

The figures were fitted on the machine that docs/performance.md names.
"""

import math

import numpy as np

from hashindex.kernels.hamming.planes import BLOCK_ROWS
from hashindex.kernels.hamming.probe import ProbeCosts
from hashindex.kernels.instructions import HAS_AVX512

_PLANE_NS = 0.33 if HAS_AVX512 else 0.9  # adding one plane of a block
_HIT_NS = 12.0
_FIRST_BLOCK_NS = 400  # without a bound yet, all of its rows match


def _by_size(n_bytes: int, costs: dict[int, float]) -> float:
    """A cost that rises as the data outgrows the caches. `costs` gives it for some sizes in MiB."""
    return float(np.interp(math.log2(1 + n_bytes / 2**20), np.log2([*costs]), [*costs.values()]))


def expected_hits(n_rows: int, k: int) -> int:
    """The rows that a scan logs on its way to the best k, if they come in random order."""
    return min(n_rows, int(k * (1 + math.log(max(1, n_rows / k)))))


class ScanCost:
    def __init__(self, n_rows: int, n_bits: int) -> None:
        n_planes = -(-n_rows // BLOCK_ROWS) * (n_bits // 2 + 8)
        self._adding = n_planes * _PLANE_NS + 20 + n_bits
        # A batch shares the cost of fetching the planes.
        self._fetching = n_planes * _by_size(
            n_rows * n_bits // 8, {1: 0.5, 9: 0.8, 16: 1.4, 32: 3.5}
        )

    def per_query(self, n_queries: int, hits: int = 0) -> float:
        return max(self._adding, self._fetching / n_queries) + (
            hits and _FIRST_BLOCK_NS + hits * _HIT_NS
        )


def probe_costs(n_rows: int, n_bits: int, n_tables: int, key_bits: int) -> ProbeCosts:
    n_bytes = 4 * n_rows * n_tables
    bucket = _by_size(n_bytes, {2: 6, 16: 10, 64: 20, 512: 30})
    entry = _by_size(n_bytes, {2: 0.08, 16: 0.1, 128: 0.18})
    candidate = _by_size(n_bytes, {2: 10, 16: 17, 128: 25}) + n_bits / 16
    buckets = np.repeat([math.comb(key_bits, flips) for flips in range(key_bits + 2)], n_tables)
    steps = np.zeros(n_bits + 2)
    steps[1 : len(buckets) + 1] = buckets[: n_bits + 1] * (bucket + entry * n_rows / 2**key_bits)
    return ProbeCosts(bucket, entry, candidate, steps.cumsum())
