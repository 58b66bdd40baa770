"""Selects the best of many values, mostly by bisecting and counting, which vectorises."""

import numpy as np

from hashindex.kernels.jit import kernel, subroutine

NO_KEY = np.iinfo(np.int64).max


@subroutine
def keep_least(keys: np.ndarray, least: int, most: int) -> tuple[int, int]:
    """Move between `least` and `most` of the smallest keys to the front.

    The keys are distinct, not negative and more than `most`. Returns how many are kept, and a
    bound that they meet and the others exceed.
    """
    low, high = NO_KEY, 0
    for slot in range(len(keys)):
        low, high = min(low, keys[slot]), max(high, keys[slot])
    bound = high
    while low <= high:
        bound, count = low + (high - low) // 2, 0
        for slot in range(len(keys)):
            count += keys[slot] <= bound
        if count < least:
            low = bound + 1
        elif count > most:
            high = bound - 1
        else:
            break
    kept = 0
    for slot in range(len(keys)):
        key = keys[slot]
        keys[np.uint64(kept)] = key
        kept += key <= bound
    return kept, bound


@subroutine
def is_farther(distances: np.ndarray, positions: np.ndarray, a: int, b: int) -> bool:
    same = distances[a] == distances[b]
    return (distances[a] > distances[b]) | (
        same & (np.uint64(positions[a]) > np.uint64(positions[b]))
    )


@subroutine
def sink(distances: np.ndarray, positions: np.ndarray, place: int, size: int) -> None:
    """Restore a heap that has its farthest hit first."""
    while 2 * place + 1 < size:
        child = 2 * place + 1
        child += is_farther(distances, positions, min(child + 1, size - 1), child)
        if not is_farther(distances, positions, child, place):
            break
        distances[place], distances[child] = distances[child], distances[place]
        positions[place], positions[child] = positions[child], positions[place]
        place = child


@kernel
def nearest_first(
    distances: np.ndarray, positions: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """The first k hits of each row, by distance and then position. Position −1 comes last."""
    best = np.empty((len(distances), k), np.float32), np.empty((len(distances), k), np.int64)
    near, places = np.empty(k + 1, np.float32), np.empty(k + 1, np.int64)
    for query in range(len(distances)):
        for slot in range(k):
            near[slot], places[slot] = distances[query, slot], positions[query, slot]
        for slot in range(k // 2, -1, -1):
            sink(near, places, slot, k)
        for slot in range(k, distances.shape[1]):
            if distances[query, slot] <= near[0]:
                near[k], places[k] = distances[query, slot], positions[query, slot]
                if is_farther(near, places, 0, k):
                    near[0], places[0] = near[k], places[k]
                    sink(near, places, 0, k)
        for slot in range(k - 1, -1, -1):
            best[0][query, slot], best[1][query, slot] = near[0], places[0]
            near[0], places[0] = near[slot], places[slot]
            sink(near, places, 0, slot)
    return best
