"""Sorts entries into inverted lists, and rows into each other's links."""

import numpy as np

from hashindex.kernels.bundles import unbundler
from hashindex.kernels.hamming.planes import mask_has
from hashindex.kernels.jit import kernel
from hashindex.kernels.vectors.blocks import TERM_BYTES
from hashindex.kernels.vectors.lanes import LANES
from hashindex.kernels.vectors.layout import NO_ROW, Lists

RANK_SHIFT = 29  # a link's rank lies above the place that it leads from
_lists_in = unbundler(Lists)


@kernel
def deal_slots(numbers: np.ndarray, cursors: np.ndarray) -> np.ndarray:
    """The slot of each entry, given its list. `cursors` has each list's next slot, and moves on."""
    slots = np.empty(len(numbers), np.int64)
    for entry, number in enumerate(numbers):
        slots[entry] = cursors[number]
        cursors[number] += 1
    return slots


@kernel
def count_entries(places: np.ndarray, place_lists: np.ndarray, sizes: np.ndarray) -> None:
    """Add the entries of the rows at some places to their lists' sizes."""
    for place in places:
        for number in place_lists[place]:
            sizes[min(number, len(sizes) - 1)] += 1


@kernel
def copy_allowed(source_words: np.ndarray, target_words: np.ndarray) -> None:
    """Fill each list of the target with the source's allowed entries, as far as it has room."""
    source, target = _lists_in(source_words), _lists_in(target_words)
    n_bytes, n_places = source.blocks.shape[1] // LANES - TERM_BYTES, 64 * len(source.allowed)
    for number in range(len(target.sizes)):
        slot, end = (
            np.int64(target.starts[number]) * LANES,
            np.int64(target.starts[number + 1]) * LANES,
        )
        stop = min(int(source.starts[number + 1]), len(source.blocks)) * LANES
        for old in range(np.int64(source.starts[number]) * LANES, stop if slot < end else 0):
            place = np.int64(source.entry_places[old])
            if place < n_places and mask_has(source.allowed, place) and slot < end:
                block, copy = source.blocks[old // LANES], target.blocks[slot // LANES]
                lane, new_lane = np.uint64(old % LANES), np.uint64(slot % LANES)
                for at in range(np.uint64(0), np.uint64(n_bytes * LANES), np.uint64(LANES)):
                    copy[at + new_lane] = block[at + lane]
                for at in (n_bytes * LANES, (n_bytes + 4) * LANES):
                    for byte in range(at, at + 4):
                        copy[byte + 4 * (slot % LANES)] = block[byte + 4 * (old % LANES)]
                target.entry_places[slot], slot = place, slot + 1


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
    found: np.ndarray, ranks: tuple[int, int], first: int, links: np.ndarray
) -> None:
    """Let the rows of `links`, from place `first`, link to those that have them at these ranks.

    `found` pairs where a link leads with its rank and where it leads from. A back link takes the
    first free slot, if the row is not linked yet.
    """
    for item in range(len(found)):
        target, rank = np.int64(found[item, 0]) - first, found[item, 1] >> RANK_SHIFT
        place = found[item, 1] & (1 << RANK_SHIFT) - 1
        if 0 <= target < len(links) and ranks[0] <= rank < ranks[1]:
            for slot in range(links.shape[1]):
                if links[target, slot] == place or links[target, slot] == NO_ROW:
                    links[target, slot] = place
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
