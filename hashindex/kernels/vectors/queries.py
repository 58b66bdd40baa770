"""Takes float queries to their shortlists, in few calls, since each costs a lone query dearly."""

import numpy as np

from hashindex.kernels.jit import kernel
from hashindex.kernels.vectors.digits import list_digits
from hashindex.kernels.vectors.distances import COSINE, INNER_PRODUCT
from hashindex.kernels.vectors.projection import project, squared_norm, standardise
from hashindex.kernels.vectors.selection import NO_KEY, choose_cells
from hashindex.kernels.vectors.weighted import least_totals

COARSE = 1  # weights lose this many digits where true distances will settle the order
_OUTLYING = 4.0  # a standardised length; that of the usual row is 1
_FARTHEST = np.float32(1e12)  # standardised; beyond it, float32 products could overflow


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
) -> tuple[int, np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The first row that has no direction or -1, and then the arrays of a decoder's `Queries`."""
    n_queries, width = vectors.shape
    wide, rows = np.empty((n_queries, width)), np.empty((n_queries, width), np.float32)
    weights = np.empty((n_queries, n_bits), np.float32)
    bases, factors = np.empty(n_queries), np.empty(n_queries)
    is_outlier = np.zeros(n_queries, np.bool_)
    if metric != INNER_PRODUCT:
        zero_row = standardise(vectors, metric == COSINE, mean, scale, rows)
        if zero_row >= 0:
            return zero_row, wide, rows, weights, bases, factors, is_outlier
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
            is_outlier[query] = squared_norm(row) > _OUTLYING**2
            to_distance = (0.5 if metric == COSINE else 1.0) / scale**2
            bases[query], factors[query] = base * to_distance, 2 * unit * to_distance
    project(rows, panels, offsets, weights)
    return -1, wide, rows, weights, bases, factors, is_outlier


@kernel(fastmath={"reassoc", "contract", "nnan", "nsz"})
def score_cells(
    rows: np.ndarray, panels: np.ndarray, offsets: np.ndarray, n_cells: int, by_product: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The cells' scores, highest for the nearest; that cell; and the unit of a query's reach.

    The unit is its squared distance to the nearest centre, so a query far from all looks wider.
    """
    scores = np.empty((len(rows), n_cells), np.float32)
    nearest, units = np.empty(len(rows), np.int64), np.empty(len(rows))
    project(rows, panels, offsets, scores)
    for query in range(len(rows)):
        own, best, squares = scores[query], scores[query, 0], squared_norm(rows[query])
        for cell in range(n_cells):
            best = max(best, own[cell])
        cell = 0
        while cell + 1 < n_cells and own[cell] < best:
            cell += 1
        nearest[query] = cell
        units[query] = 1.0 if by_product else max(squares - 2 * best, 1e-6 * squares + 1e-12)
    return scores, nearest, units


@kernel
def visit_cells(
    rows: np.ndarray,
    weights: np.ndarray,
    centre_panels: np.ndarray,
    centre_offsets: np.ndarray,
    by_product: bool,
    sizes: np.ndarray,
    starts: np.ndarray,
    planes: np.ndarray,
    norms: np.ndarray,
    allowed: np.ndarray,
    slot_rows: np.ndarray,
    first_position: int,
    reach: float,
    n_rows: int,
    count: int,
) -> tuple[np.ndarray, np.ndarray]:
    """The positions of each query's best `count` rows, padded with -1, and its nearest cell.

    A query visits the cells within its reach, and those of `n_rows` rows at least.
    """
    scores, nearest, reaches = score_cells(
        rows, centre_panels, centre_offsets, len(sizes), by_product
    )
    for query in range(len(reaches)):
        reaches[query] *= reach
    visitors = choose_cells(scores, sizes, reaches, max(n_rows, count))
    digits = list_digits(weights, np.int64(COARSE), planes.shape[1] - 1)
    found = least_totals(planes, norms, allowed, starts, visitors, digits, count)
    flat = found.reshape(-1)
    for item, key in enumerate(flat):
        slot = min(key & 0xFFFFFFFF, len(slot_rows) - 1)
        flat[item] = -1 if key == NO_KEY else first_position + slot_rows[slot]
    return found, nearest
