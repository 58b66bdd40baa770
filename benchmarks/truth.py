"""True neighbours by float64 brute force, which shares no code with hashindex."""

import numpy as np

_BLOCK_ROWS = 4_096
_TIE = 1e-6  # of a distance; float32 cannot tell closer ones apart


def _prepared(vectors, metric, dtype=np.float64):
    vectors = np.asarray(vectors, dtype)
    if metric == "cosine":
        return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
    return vectors


def _distances(queries, found, metric):
    """To [query, hit] vectors, in an order-keeping form of the metric."""
    queries, found = _prepared(queries, metric)[:, None], _prepared(found, metric)
    return -(queries * found).sum(2) if metric == "ip" else ((queries - found) ** 2).sum(2)


def true_neighbors(rows, numbers, queries, k, metric, dtype=np.float64):
    """The k of the rows with these `numbers` that are nearest to each query, in no order."""
    queries = -_prepared(queries, metric, dtype)
    keys, best = np.empty((len(queries), 0), dtype), np.empty((len(queries), 0), int)
    for start in range(0, len(numbers), _BLOCK_ROWS):
        own = np.asarray(numbers[start : start + _BLOCK_ROWS])
        block = _prepared(rows[own], metric, dtype)
        more = queries @ block.T
        if metric == "l2":
            more += (block * block).sum(1) / 2
        if keys.shape[1] == k:
            is_useful = (more < keys.max(1, keepdims=True)).any(0)
            more, own = more[:, is_useful], own[is_useful]
        keys, best = np.hstack([keys, more]), np.hstack([best, np.broadcast_to(own, more.shape)])
        kept = keys.argpartition(min(k, keys.shape[1]) - 1)[:, :k]
        keys, best = np.take_along_axis(keys, kept, 1), np.take_along_axis(best, kept, 1)
    return best


def true_bounds(rows, numbers, queries, k, metric):
    """[query, 1]: how far the k-th true neighbour is."""
    found = rows[true_neighbors(rows, numbers, queries, k, metric)]
    return _distances(queries, found, metric).max(1, keepdims=True)


def recall_of(ids, rows, queries, bounds, metric):
    """A hit that ties with the k-th true neighbour counts, and no hit counts twice. −1 is none."""
    ids = np.sort(ids.astype(np.int64))
    is_near = _distances(queries, rows[ids], metric) <= bounds + _TIE * np.abs(bounds)
    return float((is_near & (np.diff(ids, prepend=-1) > 0)).mean())
