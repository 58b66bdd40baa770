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
def _lowest_needed(scores: np.ndarray, sizes: np.ndarray, n_rows: int) -> float:
    """A score such that the cells that reach it hold `n_rows` rows, with few to spare."""
    low = high = scores[0]
    for cell in range(len(scores)):
        low, high = min(low, scores[cell]), max(high, scores[cell])
    for _ in range(14):
        middle, total = (low + high) * np.float32(0.5), np.int32(0)
        for cell in range(len(scores)):
            total = np.int32(total + (sizes[cell] if scores[cell] >= middle else np.int32(0)))
        low, high = (middle, high) if total >= n_rows else (low, middle)
    return low


@kernel(fastmath={"nnan", "nsz"})
def choose_cells(scores: np.ndarray, sizes: np.ndarray, budgets: np.ndarray) -> np.ndarray:
    """For each round and cell, a bit for each query that visits the cell in that round.

    By the end of a round, a query has visited its best cells up to that round's budget of rows.
    """
    n_queries, n_cells = scores.shape
    visitors = np.zeros((len(budgets), (n_queries + 63) // 64, n_cells), np.uint64)
    for query in range(n_queries):
        own, bit, above = scores[query], np.uint64(1) << np.uint64(query & 63), np.float32(3e38)
        for turn in range(len(budgets)):
            lowest, words = _lowest_needed(own, sizes, budgets[turn]), visitors[turn, query >> 6]
            for cell in range(n_cells):
                is_due = (own[cell] >= lowest) & (own[cell] < above)
                words[cell] |= bit if is_due else np.uint64(0)
            above = lowest
    return visitors


@subroutine
def _is_farther(distances: np.ndarray, positions: np.ndarray, a: int, b: int) -> bool:
    same = distances[a] == distances[b]
    return (distances[a] > distances[b]) | (
        same & (np.uint64(positions[a]) > np.uint64(positions[b]))
    )


@subroutine
def _sink(distances: np.ndarray, positions: np.ndarray, place: int, size: int) -> None:
    """Restore a heap that has its farthest hit first."""
    while 2 * place + 1 < size:
        child = 2 * place + 1
        child += _is_farther(distances, positions, min(child + 1, size - 1), child)
        if not _is_farther(distances, positions, child, place):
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
            _sink(near, places, slot, k)
        for slot in range(k, distances.shape[1]):
            if distances[query, slot] <= near[0]:
                near[k], places[k] = distances[query, slot], positions[query, slot]
                if _is_farther(near, places, 0, k):
                    near[0], places[0] = near[k], places[k]
                    _sink(near, places, 0, k)
        for slot in range(k - 1, -1, -1):
            best[0][query, slot], best[1][query, slot] = near[0], places[0]
            near[0], places[0] = near[slot], places[slot]
            _sink(near, places, 0, slot)
    return best
