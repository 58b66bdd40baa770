"""Naive answers that the fast paths are checked against. Imports nothing from the package."""

import numpy as np


def random_codes(rng, n_rows, n_bits):
    return np.packbits(rng.integers(0, 2, (n_rows, n_bits), dtype=np.uint8), axis=1)


def clustered_codes(rng, n_rows, n_bits, n_centres=20, flips=3):
    """Codes near a few centres, many of them equal."""
    centres = rng.integers(0, 2, (n_centres, n_bits), dtype=np.uint8)
    bits = centres[rng.integers(n_centres, size=n_rows)]
    for _ in range(flips):
        bits[np.arange(n_rows), rng.integers(n_bits, size=n_rows)] ^= rng.random(n_rows) < 0.5
    return np.packbits(bits, axis=1)


def distances_to(query, codes):
    return np.unpackbits(codes ^ query, axis=1).sum(axis=1, dtype=np.int64)


def ranking(query, codes, ids):
    """(distance, id) for every row, nearest and then oldest first."""
    distances = distances_to(query, codes)
    order = np.argsort(distances, kind="stable")
    return list(zip(distances[order].tolist(), [ids[row] for row in order.tolist()], strict=True))


def pairs_within(codes, radius):
    """(left row, distance, right row), sorted."""
    pairs = []
    for left, code in enumerate(codes):
        distances = distances_to(code, codes)
        near = np.flatnonzero(distances <= radius).tolist()
        pairs += [(left, int(distances[right]), right) for right in near if right > left]
    return sorted(pairs)


def groups_within(codes, radius):
    group_of = np.arange(len(codes))
    for code in codes:
        touched = group_of[distances_to(code, codes) <= radius]
        if touched.min() != touched.max():
            group_of[np.isin(group_of, touched)] = touched.min()
    groups = [np.flatnonzero(group_of == group).tolist() for group in np.unique(group_of)]
    return [rows for rows in groups if len(rows) > 1]


def redundant_within(codes, radius):
    """The rows that have an earlier, kept row within the radius."""
    is_dropped = np.zeros(len(codes), bool)
    for row, code in enumerate(codes):
        if not is_dropped[row]:
            is_dropped[row + 1 :] |= distances_to(code, codes[row + 1 :]) <= radius
    return np.flatnonzero(is_dropped).tolist()


def listed_neighbors(result):
    """The hits of `search` as lists of (distance, id), without padding."""
    return [
        [hit for hit in zip(distances, ids, strict=True) if hit[1] not in (-1, None)]
        for distances, ids in zip(result.distances.tolist(), result.ids.tolist(), strict=True)
    ]


def listed_matches(result):
    hits = list(zip(result.distances.tolist(), result.ids.tolist(), strict=True))
    return [hits[start:stop] for start, stop in zip(result.lims[:-1], result.lims[1:], strict=True)]


def assert_exact(index, queries, codes, ids=None, ks=(1, 10), radii=(0, 3), **options):
    """Every strategy of both searches gives the naive answer."""
    ids = range(len(codes)) if ids is None else ids
    rankings = [ranking(query, codes, ids) for query in queries]
    for strategy in ("scan", "probe", "auto"):
        for k in ks:
            found = index.search(queries, k, strategy=strategy, **options)
            assert listed_neighbors(found) == [hits[:k] for hits in rankings], (strategy, k)
        for radius in radii:
            found = index.radius_search(queries, radius, strategy=strategy, **options)
            expected = [[hit for hit in hits if hit[0] <= radius] for hits in rankings]
            assert listed_matches(found) == expected, (strategy, radius)


def true_distances(queries, rows, metric):
    queries, rows = queries.astype(np.float64), rows.astype(np.float64)
    products = queries @ rows.T
    left, right = (queries**2).sum(axis=1)[:, None], (rows**2).sum(axis=1)
    if metric == "l2":
        return np.sqrt((left + right - 2 * products).clip(0))
    return -products if metric == "ip" else 1 - products / np.sqrt(left * right)


def recall_of(ids, distances):
    k = ids.shape[1]
    limits = np.partition(distances, k - 1)[:, k - 1 : k]
    return np.mean(np.take_along_axis(distances, ids, 1) <= limits)


def measured_distances(queries, rows, metric):
    """As `true_distances`, from the differences, which stay accurate far from the origin."""
    if metric != "l2":
        return true_distances(queries, rows, metric)
    rows = rows.astype(np.float64)
    return np.array([np.sqrt(((rows - query) ** 2).sum(axis=1)) for query in queries])


def quantised_parts(rows, width):
    """The whole numbers of quantised rows, and their steps, squared lengths, errors and rows."""
    squares = rows[:, -12:-8].copy().view(np.float32).ravel().astype(np.float64)
    halves = rows[:, -8:-4].copy().view(np.uint16).astype(np.uint32) << 16
    errors, steps = halves.view(np.float32).T.astype(np.float64)
    numbers = rows[:, -4:].copy().view(np.uint32).ravel()
    return rows[:, :width].astype(np.int64) - 128, steps, squares, errors, numbers


def block_entries(blocks):
    """Each slot's code, offset, scale and error, read as docs/format.md says."""
    codes = blocks[:, :-128].reshape(len(blocks), -1, 16).swapaxes(1, 2)
    offsets = blocks[:, -128:-64].copy().view(np.float32).ravel()
    halves = blocks[:, -64:].copy().view(np.uint16).reshape(-1, 2)
    errors, scales = (halves.astype(np.uint32) << 16).view(np.float32).T
    return codes.reshape(len(offsets), -1), offsets, scales, errors
