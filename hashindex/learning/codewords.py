"""K-means hashing's subspaces and its affinity-preserving k-means."""

import numpy as np

from hashindex.learning.job import Job
from hashindex.learning.kmeans import cluster_sums
from hashindex.learning.pca import principal_axes
from hashindex.learning.rotation import random_rotation

_AFFINITY_WEIGHT = 10  # the paper's λ
_ROUNDS = 30
_INNER_STEPS = 5


def balanced_subspaces(rows: np.ndarray, count: int, least: int, job: Job) -> list[np.ndarray]:
    """Bases of `least` or more principal axes each, with similar products of variances."""
    axes, variances = principal_axes(rows, max(512, count * least), job)
    if len(variances) < count * least:  # too few axes to share out: use overlapping directions
        return np.hsplit(axes @ random_rotation(len(variances), count * least, job), count)
    sizes = np.log(variances + 1e-12)
    totals, members = np.zeros(count), []
    for first in range(0, len(sizes) - count + 1, count):
        # The largest of the next axes goes to the subspace with the least variance so far.
        members.append(first + np.argsort(np.argsort(totals, kind="stable")))
        totals += sizes[members[-1]]
    return [axes[:, chosen] for chosen in np.transpose(members)]


def affine_codewords(rows: np.ndarray, patterns: np.ndarray) -> np.ndarray:
    """A codeword for each pattern of bits, trading quantisation error against distortion.

    Distortion is the squared gap between two codewords' distance and a scale times the root of
    their patterns' Hamming distance, weighted by both codewords' shares of the rows.
    """
    n_codewords, n_bits = patterns.shape
    side = 2 * np.abs(rows[:, :n_bits]).mean()  # of the best cube on the leading axes
    targets = side * np.sqrt((patterns[:, None] != patterns).sum(axis=2))
    codewords = np.zeros((n_codewords, rows.shape[1]), np.float32)
    codewords[:, :n_bits] = side * (patterns - 0.5)
    for _ in range(_ROUNDS):
        nearest = (rows @ codewords.T - np.square(codewords).sum(axis=1) / 2).argmax(axis=1)
        sums, sizes = cluster_sums(rows, nearest, n_codewords)
        shares = (sizes + 1e-3) / len(rows)
        weights = 2 * _AFFINITY_WEIGHT * np.outer(shares, shares)
        system = np.linalg.inv(np.diag(shares + weights.sum(axis=1)) - weights)
        for _ in range(_INNER_STEPS):  # stress majorisation, which never raises the cost
            gaps = codewords[:, None] - codewords
            pulls = weights * targets / np.maximum(np.linalg.norm(gaps, axis=2), 1e-9)
            right_side = sums / len(rows) + np.einsum("ij,ijk->ik", pulls, gaps)
            codewords = (system @ right_side).astype(np.float32)
    return codewords
