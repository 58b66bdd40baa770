"""Fits the linear decoder of any codes, and the norms that rank best with it."""

from collections.abc import Callable

import numpy as np

from hashindex.learning.job import Job, block_rows
from hashindex.learning.neighbors import squared_norms
from hashindex.runtime.threads import even_spans

_JOINT_BITS = 1_024  # longer codes are decoded in parts, whose results are averaged
# A row that decodes badly has much the same error as the queries near it. If its norm held all of
# that error, it would rank last for them, so the error is capped at a usual row's squared length.
_MOST_ERROR = 1.0
_RIDGE = 0.25  # in rows
_QUERIES, _CANDIDATES, _NEIGHBORS = 512, 48, 4
_ROUNDING_SHARE = 0.15  # of the decoder's own error, what rounding the weights may add
# (α, γ) in a row's norm, ‖x̂‖² + α‖x − x̂‖² + γ x̂·(x − x̂). With γ ≤ 2α it is never negative.
_BLENDS = [(a, a * g) for a in (0.5, 0.25, 0.75, 1.0) for g in (0, 0.7, 1.4, 2)]


def least_squares(
    bits: Callable[[slice], np.ndarray], n_bits: int, rows: np.ndarray, job: Job
) -> tuple[np.ndarray, np.ndarray]:
    """The V and origin for which `origin + bits(block) @ V` is closest to `rows[block]`."""

    def moments(block: slice) -> np.ndarray:
        given = bits(block)
        given = np.hstack([given, np.ones((len(given), 1), np.float32)])
        return np.hstack([given.T @ given, given.T @ rows[block]])

    sums = job.total(moments, len(rows), block_rows(n_bits)).astype(np.float64)
    gram, products = sums[:, : n_bits + 1], sums[:, n_bits + 1 :]
    gram[range(n_bits), range(n_bits)] += _RIDGE
    solution = np.linalg.solve(gram, products).astype(np.float32)
    return solution[:-1], solution[-1]


def fit_decoder(
    codes: np.ndarray, n_bits: int, rows: np.ndarray, job: Job
) -> tuple[np.ndarray, np.ndarray]:
    def fit_part(start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        def bits(block: slice) -> np.ndarray:
            return np.unpackbits(codes[block], axis=1)[:, start:stop].astype(np.float32)

        return least_squares(bits, stop - start, rows, job)

    parts = [fit_part(*span) for span in even_spans(n_bits, -(-n_bits // _JOINT_BITS))]
    directions, origins = zip(*parts, strict=True)
    return np.vstack(directions) / np.float32(len(parts)), np.mean(origins, axis=0)


def norm_terms(decoded: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """‖x̂‖², ‖x − x̂‖² and x̂·(x − x̂), as three rows. A long error is shortened first."""
    errors = rows - decoded
    products = np.einsum("ij,ij->i", decoded, errors)
    squares = squared_norms(errors)
    kept = np.sqrt(_MOST_ERROR / np.maximum(squares, _MOST_ERROR))
    return np.stack([squared_norms(decoded), squares * kept**2, products * kept])


def tune_scoring(
    rows: np.ndarray, decoded: np.ndarray, queries: np.ndarray, n_bits: int, by_product: bool
) -> np.ndarray:
    """α, γ, what they add to the usual norm, and the unit in which scores are counted.

    `queries` stand for the first rows. Near rows share part of their error, so the best α is
    neither 0 nor 1, and depends on the data.
    """
    queries = queries[:_QUERIES]
    terms = norm_terms(decoded, rows) * np.float32(not by_product)
    products = queries @ decoded.T
    estimates = (terms[0] + terms[1] / 2) / 2 - products
    np.fill_diagonal(estimates, np.inf)
    count = min(_CANDIDATES, len(rows) - 1)
    blend, noise = _BLENDS[0], 0.0
    if count > _NEIGHBORS:
        near = np.argpartition(estimates, count - 1, axis=1)[:, :count]
        true = np.stack([rows[own] @ -query for own, query in zip(near, queries, strict=True)])
        true += 0 if by_product else squared_norms(rows)[near] / 2
        nearest = true.argsort(axis=1)[:, :_NEIGHBORS]
        products = np.take_along_axis(products, near, 1)

        def estimate(blend: tuple[float, float]) -> np.ndarray:
            return (np.array([1, *blend]) @ terms)[near] / 2 - products

        def misranking(blend: tuple[float, float]) -> float:
            ranks = estimate(blend).argsort(axis=1).argsort(axis=1)
            return np.log1p(np.take_along_axis(ranks, nearest, 1)).mean()

        blend = min(_BLENDS, key=misranking)
        noise = np.quantile((estimate(blend) - true).std(axis=1), 0.3)
    excess = np.array(blend) @ terms[1:]
    # Norms count in 15 bits, with room for longer rows than these.
    finest = max(np.quantile(terms[0] + excess, 0.999), 0.1) / 2**15
    unit = max(_ROUNDING_SHARE * noise / np.sqrt(n_bits / 48), finest)
    return np.array([*blend, excess.mean(), unit], np.float32)
