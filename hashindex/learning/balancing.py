"""Cells of nearly equal size: a crowded cell charges a price, which sends its edge elsewhere."""

import numpy as np

from hashindex.kernels.vectors.selection import cheapest_choices
from hashindex.learning.job import Job
from hashindex.learning.kmeans import cell_sums, kmeans
from hashindex.learning.neighbors import nearest

CHOICES = 6  # of cells, for each row
_PLAIN_ROUNDS, _BALANCED_ROUNDS, _PRICE_STEPS = 4, 6, 12


def level_cells(
    distances: np.ndarray, choices: np.ndarray, n_cells: int, capacity: float, steps: int
) -> np.ndarray:
    """A cell for each row, among its uint16 `choices`, which are nearest first."""
    prices, cells = np.zeros(n_cells, np.float32), np.empty(len(choices), np.uint16)
    step = np.median(np.ptp(distances[:: 1 + len(distances) // 4096, :2], axis=1))
    for _ in range(steps):
        sizes = cheapest_choices(distances, choices, prices, cells)
        prices[:] = np.maximum(0, prices + step * np.clip(sizes / capacity - 1, -0.5, 1))
    return cells


def balanced_kmeans(rows: np.ndarray, count: int, job: Job) -> np.ndarray:
    centres = kmeans(rows, count, _PLAIN_ROUNDS, job)
    for _ in job.steps("balancing", _BALANCED_ROUNDS):
        distances, choices = nearest(rows, centres, CHOICES, job)
        capacity = 1.04 * len(rows) / count
        cells = level_cells(distances, choices.astype(np.uint16), count, capacity, _PRICE_STEPS)
        sums, sizes = cell_sums(rows, cells.astype(np.int64), count)
        np.divide(sums, sizes[:, None], out=centres, where=sizes[:, None] > 0)
    return centres
