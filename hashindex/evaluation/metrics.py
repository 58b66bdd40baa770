"""Ranking metrics, each as its expectation over every order of tied rows.

`rows` and `relevant` count, for each query and level of distance, all rows and the relevant ones.
Every function returns one value for each query.
"""

import numpy as np
from scipy.special import digamma

from hashindex.learning.hamming import share_ranked_within


def hits_within(rows: np.ndarray, relevant: np.ndarray, depth: int) -> np.ndarray:
    """The relevant rows among the first `depth`."""
    return np.einsum("ij,ij->i", share_ranked_within(rows, depth), relevant)


def average_precision(rows: np.ndarray, relevant: np.ndarray) -> np.ndarray:
    """Over the full ranking (McSherry and Najork, 2008). Each query needs a relevant row.

    A relevant row in place j of its tie has, on average, `(j − 1) · rate` relevant rows of the tie
    ahead of it. The sum of its precisions over j has a closed form in harmonic numbers.
    """
    rows_before = rows.cumsum(axis=1) - rows
    hits_before = relevant.cumsum(axis=1) - relevant
    rate = (relevant - 1) / np.maximum(rows - 1, 1)
    harmonic = digamma(rows_before + rows + 1) - digamma(rows_before + 1)
    precisions = rate * rows + (hits_before + 1 - rate * (rows_before + 1)) * harmonic
    return (relevant / np.maximum(rows, 1) * precisions).sum(axis=1) / relevant.sum(axis=1)


def within_radius(
    rows: np.ndarray, relevant: np.ndarray, radius: int
) -> tuple[np.ndarray, np.ndarray]:
    """Precision, which is 0 for an empty result, and recall."""
    found, hits = rows[:, : radius + 1].sum(axis=1), relevant[:, : radius + 1].sum(axis=1)
    return hits / np.maximum(found, 1), hits / relevant.sum(axis=1)
