"""Finds how far the least values of an array reach, by counting, which needs no sorting.

The arrays are padded with FAR to whole lanes.
"""

from typing import Any

import numpy as np

from hashindex.kernels.instructions import lowest_bit, popcount
from hashindex.kernels.jit import subroutine
from hashindex.kernels.vectors.lanes import (
    FAR,
    LANES,
    filled,
    greater,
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
def kth_least(values: np.ndarray, n: int, k: int, spare: int, bound: Any) -> Any:
    """A value with from k to `k + spare` values at or under it, ties apart; or `bound`, if less."""
    low, high, middle = -FAR, np.float32(bound), np.float32(bound)
    for _ in range(300):
        count, least, below, above = 0, filled(FAR), filled(-FAR), filled(FAR)
        for at in range(0, n, LANES):
            lanes = load(values, at)
            count += popcount(lanes <= middle)
            least = lesser(lanes, least)
            below = greater(if_at_most(lanes, middle, lanes, -FAR), below)
            above = lesser(if_at_most(lanes, middle, FAR, lanes), above)
        if count >= k:
            low, high = max(low, lane_min(least)), lane_max(below)
            if count <= k + spare:
                break
        else:
            low = lane_min(above)
        if not low < high:
            break
        middle = low + (high - low) * np.float32(0.5)
        middle = middle if middle < high else low
    return high


@subroutine
def rough_least(values: np.ndarray, n: int, k: int, bound: float, minima: np.ndarray) -> float:
    """As `kth_least`, with some to spare. A long array is first folded into the least values of a
    few groups, for which `minima` has room."""
    size = (_GROUPS_PER_VALUE * k + LANES - 1) // LANES * LANES
    if 2 * size > n:
        return kth_least(values, n, k, k // 4, bound)
    for at in range(0, size, LANES):
        least = load(values, at)
        for place in range(at + size, n, size):
            least = lesser(load(values, place), least)
        store(minima, at, least)
    return kth_least(minima, size, k, k // 4, bound)


@subroutine
def list_at_most(values: np.ndarray, n: int, bound: float, places: np.ndarray, most: int) -> int:
    """List the places of the values at or under a bound, up to `most`. Returns their number."""
    count = 0
    for at in range(0, n, LANES):
        lanes = load(values, at) <= bound
        while lanes and count < most:
            places[np.uint64(count)] = at + lowest_bit(lanes)
            lanes &= lanes - 1
            count += 1
    return count
