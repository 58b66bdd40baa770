"""Sorts entries into inverted lists, and rows into each other's links."""

import numpy as np

from hashindex.kernels.jit import kernel
from hashindex.kernels.vectors.lanes import LANES
from hashindex.kernels.vectors.layout import NO_ROW


@kernel
def deal_slots(numbers: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """The slot of each entry, given its list. A list fills its blocks in order, from its start."""
    cursors, slots = starts.astype(np.int64) * LANES, np.empty(len(numbers), np.uint32)
    for entry, number in enumerate(numbers):
        slots[entry] = cursors[number]
        cursors[number] += 1
    return slots


@kernel
def count_entries(
    rows: np.ndarray, row_slots: np.ndarray, block_lists: np.ndarray, n_lists: int
) -> np.ndarray:
    """How many entries of each list are of the given rows."""
    sizes = np.zeros(n_lists, np.float32)
    for row in rows:
        for slot in row_slots[row]:
            if slot // LANES < len(block_lists):
                sizes[block_lists[slot // LANES]] += 1
    return sizes


@kernel(fastmath={"reassoc", "contract"})
def choose_two_lists(
    rows: np.ndarray, centroids: np.ndarray, choices: np.ndarray, weight: float
) -> tuple[np.ndarray, np.ndarray]:
    """Two of each row's choices, and its squared distances to them. For the second, the part of
    the distance that lies along the offset from the first counts `weight` times more."""
    lists, squares = np.empty((len(rows), 2), np.uint32), np.empty((len(rows), 2), np.float32)
    offset = np.empty(rows.shape[1], np.float32)
    for item, row in enumerate(rows):
        offset[:] = 0
        for turn in range(2):
            least = np.inf
            for choice in choices[item]:
                centroid, square, along = centroids[choice], np.float32(0), np.float32(0)
                for dimension in range(len(row)):
                    square += (row[dimension] - centroid[dimension]) ** 2
                    along += (row[dimension] - centroid[dimension]) * offset[dimension]
                cost = np.float64(square)
                if turn:
                    cost += weight * np.float64(along) ** 2 / (squares[item, 0] + 1e-30)
                    cost += 1e300 * (choice == lists[item, 0])
                if cost < least:
                    least, lists[item, turn], squares[item, turn] = cost, choice, square
            for dimension in range(len(row)):
                offset[dimension] = row[dimension] - centroids[lists[item, 0], dimension]
    return lists, squares


@kernel
def add_back_links(
    rows: np.ndarray, neighbors: np.ndarray, ranks: tuple[int, int], first: int, links: np.ndarray
) -> None:
    """Let the rows of `links`, from `first`, link to those that have them at these ranks.

    Each takes the first free place, if the row is not linked yet.
    """
    for item, row in enumerate(rows):
        for rank in range(ranks[0], ranks[1]):
            target = np.int64(neighbors[item, rank]) - first
            if 0 <= target < len(links):
                for slot in range(links.shape[1]):
                    if links[target, slot] == row or links[target, slot] == NO_ROW:
                        links[target, slot] = row
                        break


@kernel
def fill_groups(order: np.ndarray, choices: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Give each centroid a slot in a group of 16: the first with room among its flattened
    `choices`, taken in `order`; or else −1. `sizes` counts the taken slots."""
    slots = np.full(len(choices), -1)
    for place in order:
        item, rank = divmod(place, choices.shape[1])
        group = choices[item, rank]
        if slots[item] < 0 and sizes[group] < LANES:
            slots[item] = group * LANES + sizes[group]
            sizes[group] += 1
    return slots
