"""Turns float queries into the weights of the general scan."""

import numpy as np

from hashindex.kernels.jit import kernel
from hashindex.kernels.vectors.distances import COSINE, INNER_PRODUCT
from hashindex.kernels.vectors.projection import FARTHEST, project, squared_norm, standardise

COARSE = 1  # weights lose this many digits where true distances will settle the order
_FARTHEST = np.float32(FARTHEST)


@kernel
def clamp(rows: np.ndarray) -> None:
    values = rows.reshape(-1)
    for slot in range(len(values)):
        values[slot] = min(max(values[slot], -_FARTHEST), _FARTHEST)


@kernel(fastmath={"reassoc", "contract"})
def prepare_queries(
    vectors: np.ndarray,
    metric: int,
    mean: np.ndarray,
    scale: float,
    origin: np.ndarray,
    unit: float,
    panels: np.ndarray,
    offsets: np.ndarray,
    n_bits: int,
) -> tuple[int, np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The first row that has no direction or -1, and then the arrays of a decoder's `Queries`."""
    n_queries, width = vectors.shape
    wide, rows = np.empty((n_queries, width)), np.empty((n_queries, width), np.float32)
    weights = np.empty((n_queries, n_bits), np.float32)
    bases, factors = np.empty(n_queries), np.empty(n_queries)
    if metric != INNER_PRODUCT:
        zero_row = standardise(vectors, metric == COSINE, mean, scale, rows)
        if zero_row >= 0:
            return zero_row, wide, rows, weights, bases, factors
        clamp(rows)
    for query in range(n_queries):
        vector, own, row = vectors[query], wide[query], rows[query]
        squares, base = squared_norm(vector), 0.0
        shrink = 1 / np.sqrt(squares) if squares else 1.0
        for dimension in range(width):
            own[dimension] = vector[dimension] * (shrink if metric == COSINE else 1.0)
        if metric == INNER_PRODUCT:
            for dimension in range(width):
                row[dimension] = own[dimension] * shrink
                base -= own[dimension] * (mean[dimension] + origin[dimension] / scale)
            bases[query], factors[query] = base, np.sqrt(squares) * unit / scale
        else:
            for dimension in range(width):
                base += row[dimension] * (row[dimension] - 2.0 * origin[dimension])
            to_distance = (0.5 if metric == COSINE else 1.0) / scale**2
            bases[query], factors[query] = base * to_distance, 2 * unit * to_distance
    project(rows, panels, offsets, weights)
    return -1, wide, rows, weights, bases, factors
