"""Finds how far the least values of an array reach, by counting, which needs no sorting.

The arrays are padded with FAR to whole lanes. `rest` is room for their values and 16 more.
"""

from typing import Any

import numpy as np

from hashindex.kernels.jit import subroutine
from hashindex.kernels.vectors.lanes import (
    FAR,
    LANES,
    append,
    counted_from,
    filled,
    if_at_most,
    lane_max,
    lane_min,
    lesser,
    load,
    store,
)

NO_BOUND = np.float32(1e38)  # every real value is under it, and FAR is not
_GROUPS_PER_VALUE = 3


@subroutine(inline=False)
def kth_least(values: np.ndarray, n: int, k: int, spare: int, bound: Any, rest: np.ndarray) -> Any:
    """A value with from k to `k + spare` values at or under it, ties apart; or `bound`, if less.

    This is quickselect with 16 pivots at once.
    """
    high, count = np.float32(bound), 0
    for at in range(0, n, LANES):
        lanes = load(values, at)
        count = append(rest, count, lanes, lanes <= high)
    while count >= k:
        store(rest, count, filled(FAR))
        pivots = load(rest, max(0, count - LANES) // 2)
        even = odd = filled(0)
        for item in range(0, count, 2):
            even = if_at_most(rest[np.uint64(item)], pivots, even + 1, even)
            odd = if_at_most(rest[np.uint64(item + 1)], pivots, odd + 1, odd)
        ranks = even + odd
        high = min(high, lane_min(if_at_most(k, ranks, pivots, FAR)))
        if count <= LANES or (ranks <= k + spare) & ~(ranks <= k - 1):
            break
        low = lane_max(if_at_most(k, ranks, -np.inf, pivots))
        k -= int(lane_max(if_at_most(k, ranks, 0, ranks)))
        n, count = count, 0
        for at in range(0, n, LANES):
            lanes = load(rest, at)
            count = append(rest, count, lanes, ~((lanes <= low) | (high <= lanes)))
    return high


@subroutine
def rough_least(values: np.ndarray, n: int, k: int, bound: float, rest: np.ndarray) -> float:
    """As `kth_least`, with some to spare. A long array is first folded into the least values of a
    few groups."""
    size = (_GROUPS_PER_VALUE * k + LANES - 1) // LANES * LANES
    if 2 * size > n:
        return kth_least(values, n, k, k // 4, bound, rest)
    for at in range(0, size, LANES):
        least = load(values, at)
        for place in range(at + size, n, size):
            least = lesser(load(values, place), least)
        store(rest, at, least)
    return kth_least(rest, size, k, k // 4, bound, rest)


@subroutine
def list_at_most(values: np.ndarray, n: int, bound: float, places: np.ndarray) -> int:
    """List the places of the values at or under a bound, and return their number."""
    count = 0
    for at in range(0, n, LANES):
        count = append(places, count, counted_from(at), load(values, at) <= bound)
    return count
