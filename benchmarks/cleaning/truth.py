"""The true neighbours and pairs of a sample of the rows, by brute force."""

from typing import NamedTuple

import numpy as np

from benchmarks import datasets

K, DISTANCE = 15, 0.1
N_SAMPLED, N_PAIRED = 2_000, 12_000  # rows; few have a pair
ROUNDING = 1e-5  # of a float32 product; a pair this near to the limit may be on either side
_BATCH = 500


class Truth(NamedTuple):
    sample: np.ndarray
    kth: np.ndarray  # the distance of each sampled row's k-th other row
    pairs: np.ndarray  # [pair, 2]: a sampled row, and another within the distance


def sample_of(rows, count=N_SAMPLED):
    return np.random.default_rng(0).permutation(len(rows))[:count]


def truth_of(rows):
    """The phrases have length 1. Computed once for each number of them."""
    file = datasets.CACHE / f"cleaning-{len(rows)}-{K}-{N_SAMPLED}-{DISTANCE}-{N_PAIRED}.npz"
    if not file.exists():
        paired, kth, pairs = sample_of(rows, N_PAIRED), [], []
        for start in range(0, len(paired), _BATCH):
            own = paired[start : start + _BATCH]
            products = rows[own] @ rows.T
            products[np.arange(len(own)), own] = -np.inf
            slots, others = divmod(np.flatnonzero(products >= 1 - DISTANCE + ROUNDING), len(rows))
            pairs.append(np.c_[own[slots], others])
            kth += [
                1 - np.partition(each, -K)[-K] for each in products[: max(0, N_SAMPLED - start)]
            ]
        np.savez(file, sample=sample_of(rows), kth=kth, pairs=np.concatenate(pairs))
    return Truth(**np.load(file))


def distances(rows, left, right):
    return 1 - np.einsum("...j,...j->...", rows[left], rows[right])


def graph_recall(rows, truth, neighbors):
    """`neighbors` has K others for each sampled row. A tie with the k-th counts, and only once."""
    listed, own = np.sort(neighbors), truth.sample[:, None]
    is_other = (np.diff(listed, prepend=-1) > 0) & (listed != own)
    return np.mean(is_other & (distances(rows, own, listed) <= truth.kth[:, None] + ROUNDING))


def pair_recall(rows, truth, left, right):
    found = np.minimum(left, right) * len(rows) + np.maximum(left, right)
    return np.isin(truth.pairs.min(axis=1) * len(rows) + truth.pairs.max(axis=1), found).mean()
