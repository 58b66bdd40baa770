"""Selects the best of many values, mostly by bisecting and counting, which vectorises."""

import numpy as np

from hashindex.kernels.jit import kernel, subroutine

NO_KEY = np.iinfo(np.int64).max
_FIRST_REACH = 0.06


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
def _lowest_needed(scores: np.ndarray, sizes: np.ndarray, reach: float, n_rows: int) -> float:
    """A score such that the cells that attain it take up `reach`, and hold `n_rows` rows."""
    low = best = scores[0]
    for cell in range(len(scores)):
        low, best = min(low, scores[cell]), max(best, scores[cell])
    high = best
    for _ in range(12):
        middle, total = (low + high) * np.float32(0.5), np.int32(0)
        for cell in range(len(scores)):
            total = np.int32(total + (sizes[cell] if scores[cell] >= middle else np.int32(0)))
        is_enough = (total >= n_rows) & ((best - middle) * np.sqrt(np.float32(total)) >= reach)
        low, high = (middle, high) if is_enough else (low, middle)
    return low


@kernel(fastmath={"nnan", "nsz"})
def choose_cells(
    scores: np.ndarray, sizes: np.ndarray, reaches: np.ndarray, n_rows: int
) -> np.ndarray:
    """For each of two rounds and each cell, a bit for each query that visits the cell then.

    A query visits a cell if its score's gap to the best, times the root of the rows in better
    cells, is within the query's reach. So one that lies between many cells visits more of them.
    The first round takes only the best few, which gives the second a tight bound.
    """
    n_queries, n_cells = scores.shape
    visitors = np.zeros((2, (n_queries + 63) // 64, n_cells), np.uint64)
    for query in range(n_queries):
        own, bit, above = scores[query], np.uint64(1) << np.uint64(query & 63), np.float32(3e38)
        for turn in range(2):
            reach = reaches[query] * (1 if turn else _FIRST_REACH)
            lowest, words = _lowest_needed(own, sizes, reach, n_rows), visitors[turn, query >> 6]
            for cell in range(n_cells):
                is_due = (own[cell] >= lowest) & (own[cell] < above)
                words[cell] |= bit if is_due else np.uint64(0)
            above = lowest
    return visitors


@kernel
def cheapest_choices(
    costs: np.ndarray, choices: np.ndarray, prices: np.ndarray, chosen: np.ndarray
) -> np.ndarray:
    """Give each row the choice whose cost and price are least. Returns how many took each."""
    counts = np.zeros(len(prices), np.int64)
    for row in range(len(choices)):
        best, least = choices[row, 0], np.float32(np.inf)
        for slot in range(choices.shape[1]):
            choice = choices[row, slot]
            cost = costs[row, slot] + prices[choice]
            best, least = (choice, cost) if cost < least else (best, least)
        chosen[row] = best
        counts[best] += 1
    return counts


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
