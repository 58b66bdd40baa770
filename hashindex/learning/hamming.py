"""Hamming rankings as counts of rows at each distance, which leave the order of ties open."""

import numpy as np

from hashindex.kernels.hamming.histograms import count_distances
from hashindex.learning.relevance import Classes, Labels
from hashindex.runtime.threads import run_split


def _words(codes: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(np.pad(codes, ((0, 0), (0, -codes.shape[1] % 8)))).view(np.uint64)


def distance_counts(
    queries: np.ndarray,
    codes: np.ndarray,
    n_bits: int,
    threads: int,
    labels: Labels | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """For each query and distance, the number of codes, and of those relevant by `labels`."""
    labels = labels or Classes.unlabelled(len(queries), len(codes))
    query_words, words = _words(queries), _words(codes).T.copy()
    counts = np.zeros((len(queries), 2 * (n_bits + 1)), np.int64)

    def count(start: int, stop: int) -> None:
        for share, of_queries, of_codes in labels.comparisons(start, stop):
            count_distances(query_words[share], of_queries, words, of_codes, counts[share])

    run_split(count, len(queries), threads, 1 + 2**19 // len(codes))
    return counts[:, ::2] + counts[:, 1::2], counts[:, 1::2]


def paired_distances(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.bitwise_count(left ^ right).sum(axis=-1, dtype=np.int64)


def share_ranked_within(counts: np.ndarray, depth: int) -> np.ndarray:
    """The chance that a row at each distance is among the first `depth`, over all tie orders."""
    nearer = counts.cumsum(axis=1) - counts
    return np.clip((depth - nearer) / np.maximum(counts, 1), 0, 1)
