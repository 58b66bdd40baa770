"""The arithmetic of each stage of the vector engine, against NumPy."""

import numba
import numpy as np
import oracle
import pytest

from hashindex.kernels.jit import read_only
from hashindex.kernels.vectors.blocks import (
    empty_blocks,
    entry_bytes,
    fill_entries,
    fill_tables,
    score_block,
)
from hashindex.kernels.vectors.inverted import add_back_links, choose_two_lists, deal_slots
from hashindex.kernels.vectors.lanes import FAR, store
from hashindex.kernels.vectors.quantised import multiply_rows, quantise, rounded_vectors
from hashindex.kernels.vectors.thresholds import NO_BOUND, kth_least, list_at_most, rough_least


@numba.njit
def thresholds(values, n, k, spare, bound, places):
    rest = np.empty(len(values) + 16, np.float32)
    least = kth_least(values, n, k, spare, bound, rest)
    return least, rough_least(values, n, k, bound, rest), list_at_most(values, n, least, places)


@numba.njit
def multiply(rows, chosen, query, width, total, products):
    for at in range(0, len(chosen), 8):
        multiply_rows(rows, chosen, at, query, width, total, products, 0)


@numba.njit
def score(blocks, weights, tables, estimates, scales, errors):
    unit, base = fill_tables(weights, tables)
    for block in range(len(blocks)):
        estimate, scale, error = score_block(blocks, block, 0, tables, unit, base)
        store(estimates, 16 * block, estimate)
        store(scales, 16 * block, scale)
        store(errors, 16 * block, error)
    return unit


VALUES = {
    "normal": lambda rng, n: rng.normal(size=n),
    "tied": lambda rng, n: rng.integers(3, size=n),
    "equal": lambda rng, n: np.full(n, 0.25),
    "adjacent": lambda rng, n: 1 + rng.integers(9, size=n) * 2.0**-23,
    "of every size": lambda rng, n: rng.choice([-1, 1], n) * 10 ** rng.uniform(-44, 37, n),
    "sparse": lambda rng, n: np.where(rng.random(n) < 0.9, FAR, rng.random(n)),
}


@pytest.mark.parametrize("kind", VALUES)
def test_a_threshold_lets_the_k_least_through(kind):
    rng = np.random.default_rng(0)
    for n in np.repeat([0, 1, 15, 16, 17, 100, 3000], 30).tolist():
        values = np.full(-(-n // 16) * 16, FAR)
        values[:n] = VALUES[kind](rng, n)
        k, spare = int(2 ** rng.uniform(0, np.log2(n + 3))), int(rng.choice([0, 5]))
        bound = min(rng.choice(values), NO_BOUND) if n and rng.random() < 0.3 else NO_BOUND
        places = np.empty(len(values), np.uint32)
        least, rough, count = thresholds(values, n, k, spare, bound, places)
        ordered = np.append(np.sort(values), np.full(k + spare, FAR)).clip(max=bound)
        assert ordered[k - 1] <= least <= ordered[k + spare - 1]
        assert ordered[k - 1] <= rough <= bound
        assert places[:count].tolist() == np.flatnonzero(values <= least).tolist()


@pytest.mark.parametrize("width", [1, 3, 52, 53, 63, 64, 65, 3001, 65_536])
def test_quantised_rows_know_their_error_and_multiply_exactly(width):
    rng = np.random.default_rng(width)
    vectors = rng.normal(size=(20, width)) * 10 ** rng.uniform(-9, 5, (20, 1))
    vectors[0], vectors[1], vectors[2], vectors[3, 0] = 0, 1, -1, 1e6
    vectors = vectors.astype(np.float32)
    rows = quantise(vectors, 7)
    assert rows.shape[1] % 64 == 0
    whole, steps, squares, errors, numbers = oracle.quantised_parts(rows, width)
    assert numbers.tolist() == list(range(7, 27))
    rounded = whole * steps[:, None]
    assert (abs(rounded - vectors) <= 0.5001 * steps[:, None]).all()
    assert (abs(whole[1:]).max(axis=1) >= 126).all() and abs(whole).max() <= 127
    np.testing.assert_allclose(rounded_vectors(rows, width), rounded, rtol=1e-6)
    np.testing.assert_allclose(squares, (rounded**2).sum(axis=1), rtol=2e-4)
    moved = np.linalg.norm(rounded - vectors, axis=1)
    least = np.maximum(moved, 1e-3 * np.sqrt(squares))
    assert ((0.999 * least <= errors) & (errors <= 1.01 * least)).all()
    chosen = np.append(rng.permutation(20), [1, 1, 2, 19]).astype(np.uint32)
    for values in (rng.integers(-127, 128, width), np.full(width, 127), np.full(width, -127)):
        query = np.pad(values, (0, -width % 64)).astype(np.int8).view(np.uint8)
        products = np.empty(len(chosen), np.float32)
        multiply(rows, chosen, query, width, values.sum(), products)
        np.testing.assert_array_equal(products, (whole[chosen] @ values).astype(np.float32))


@pytest.mark.parametrize("n_bits", [1, 7, 32, 45, 256, 1100, 2080, 8192])
def test_a_block_estimates_to_within_the_rounding_of_its_tables(n_bits):
    rng, n_padded = np.random.default_rng(n_bits), -(-n_bits // 32) * 32
    bits = rng.integers(0, 2, (40, n_bits), dtype=np.uint8)
    bits[0], bits[1] = 0, 1
    offsets = rng.normal(size=40).astype(np.float32)
    scales, errors = rng.integers(1, 128, (2, 40)).astype(np.float32) / 64  # as bfloat16 holds
    halves = scales.view(np.uint32) | errors.view(np.uint32) >> 16
    terms, slots = np.column_stack([offsets.view(np.uint32), halves]), rng.permutation(48)[:40]
    blocks = empty_blocks(3, entry_bytes(n_bits))
    fill_entries(blocks, slots.astype(np.uint32), np.packbits(bits, axis=1), terms)
    expected = np.packbits(np.pad(bits, ((0, 0), (0, n_padded - n_bits))), axis=1)
    written = expected, offsets, scales, errors
    for read, values in zip(oracle.block_entries(blocks), written, strict=True):
        np.testing.assert_array_equal(read[slots], values)
    # Equal weights give the greatest sums, which must not overflow.
    for weights in (rng.normal(size=n_bits), *np.outer([1, -1, 0], np.ones(n_bits))):
        found, tables = np.empty((3, 48), np.float32), np.empty(4 * n_padded, np.uint8)
        unit = score(blocks, np.pad(weights, (0, n_padded - n_bits)).astype("f4"), tables, *found)
        assert unit <= 1e-30 + abs(weights).max() / 7
        misses = abs(found[0, slots] - (offsets - 2 * scales * (bits @ weights))) / (2 * scales)
        # Each lookup is within half a unit. Those of unequal weights mostly cancel.
        n_units = min(n_padded / 8, np.sqrt(n_padded)) if np.ptp(weights) else n_padded / 8
        assert misses.max() <= 1e-4 + unit * n_units
        np.testing.assert_array_equal(found[1:, slots], [scales, errors])
        assert (np.delete(found[0], slots) > NO_BOUND).all()


def test_a_list_takes_its_entries_in_order():
    numbers = np.random.default_rng(0).choice([0, 2, 3], 90).astype(np.uint32)
    starts = np.array([0, 6, 6, 12, 18])
    ranks = [np.sum(numbers[:entry] == number) for entry, number in enumerate(numbers)]
    cursors = 16 * starts
    slots = np.concatenate([deal_slots(part, cursors) for part in np.split(numbers, 2)])
    np.testing.assert_array_equal(slots, 16 * starts[numbers] + ranks)


def test_the_second_list_lies_in_another_direction():
    rng = np.random.default_rng(0)
    rows, centroids = (rng.normal(size=(n, 5)).astype(np.float32) for n in (200, 30))
    choices = np.array([rng.permutation(30)[:6] for _ in rows])
    lists, squares = choose_two_lists(rows, read_only(centroids), choices, 1.5)
    for row, own, pair, found in zip(rows, choices, lists, squares, strict=True):
        offsets = row - centroids[own].astype(np.float64)
        near = (offsets**2).sum(axis=1)
        costs = near + 1.5 * (offsets @ offsets[near.argmin()]) ** 2 / near.min()
        costs[near.argmin()] = np.inf
        assert pair.tolist() == own[[near.argmin(), costs.argmin()]].tolist()
        np.testing.assert_allclose(found, near[[near.argmin(), costs.argmin()]], rtol=1e-5)


def test_back_links_fill_the_free_places_once():
    rng, nothing = np.random.default_rng(0), 2**32 - 1
    rows = rng.permutation(50).astype(np.uint32)
    neighbors = rng.choice([*range(50), nothing], (50, 6)).astype(np.uint32)
    links = np.full((20, 4), nothing, np.uint32)
    origins = rows[:, None] | np.arange(6, dtype=np.uint32) << 29
    add_back_links(np.column_stack([neighbors.ravel(), origins.ravel()]), (1, 5), 10, links)
    for target, own in enumerate(links.tolist(), 10):
        expected = rows[(neighbors[:, 1:5] == target).any(axis=1)].tolist()
        assert own == (expected + [nothing] * 4)[:4]
