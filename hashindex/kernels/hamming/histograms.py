"""Counts rows by their distance from each query, which is all that ranking metrics need."""

import numpy as np

from hashindex.kernels.instructions import popcount
from hashindex.kernels.jit import kernel

_TILE = 1024


@kernel
def count_distances(
    queries: np.ndarray,
    query_labels: np.ndarray,
    words: np.ndarray,
    labels: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Add each row to `counts[query, 2 * distance + (whether their labels are equal)]`.

    `queries` is queries × words and `words` is words × rows, both uint64.
    """
    slots = np.empty(_TILE, np.uint32)
    for start in range(0, len(labels), _TILE):
        tile_labels = labels[start : start + _TILE]
        size = len(tile_labels)
        for query in range(len(queries)):
            label = query_labels[query]
            for row in range(size):
                slots[row] = tile_labels[row] == label
            for place in range(len(words)):
                word, column = queries[query, place], words[place, start:]
                for row in range(size):
                    slots[row] += 2 * popcount(word ^ column[row])
            histogram = counts[query]
            for row in range(size):
                histogram[slots[row]] += 1


@kernel
def count_estimates(
    sums: np.ndarray,
    shifts: np.ndarray,
    centres: np.ndarray,
    query_labels: np.ndarray,
    norms: np.ndarray,
    labels: np.ndarray,
    levels: np.ndarray,
    counts: np.ndarray,
) -> None:
    """As `count_distances`, by level, which also replaces each of the queries × rows `sums`.

    A row's total is its sum and its shifted norm. The middle of `levels` is for a query's centre.
    """
    for query in range(len(sums)):
        own, histogram, label = sums[query], counts[query], query_labels[query]
        first, shift = len(levels) // 2 - centres[query], min(shifts[query], 16)
        for row in range(len(own)):
            place = first + np.int64(own[row]) + (norms[row] >> shift)
            own[row] = level = levels[np.uint64(min(max(place, 0), len(levels) - 1))]
            histogram[np.uint64(2 * level + (labels[row] == label))] += 1
