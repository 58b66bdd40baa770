"""The maths of training, against dense NumPy."""

import numpy as np
import pytest

from hashindex.learning import density
from hashindex.learning.alternation import Alternation, Rounds
from hashindex.learning.anchors import Anchors, Neighborhoods
from hashindex.learning.graph import neighbor_graph
from hashindex.learning.job import Job
from hashindex.learning.neighbors import nearest
from hashindex.learning.network import Network
from hashindex.learning.pca import principal_axes
from hashindex.learning.ranking import NORM_POWER, POSITIVES, logit_scale, ranking_gradients
from hashindex.learning.rotation import random_rotation


@pytest.fixture
def job():
    return Job(np.random.default_rng(0), threads=2)


def sample(n_rows, width):
    rng = np.random.default_rng(1)
    rows = rng.normal(size=(6, width))[rng.integers(6, size=n_rows)]
    rows += 0.5 * rng.normal(size=rows.shape)
    rows -= rows.mean(axis=0)
    return (rows / np.sqrt((rows**2).sum(axis=1).mean())).astype(np.float32)


def distances(left, right):
    return np.linalg.norm(left[:, None].astype(np.float64) - right, axis=2)


def dense(sparse, n_columns):
    matrix = np.zeros((len(sparse.offsets) - 1, n_columns))
    rows = np.repeat(np.arange(len(matrix)), np.diff(sparse.offsets))
    matrix[rows, sparse.columns] = sparse.values if len(sparse.values) else 1
    return matrix


@pytest.mark.parametrize(("n_references", "width", "k"), [(1, 1, 3), (33, 7, 33), (500, 40, 10)])
def test_nearest_equals_a_sort(n_references, width, k, job):
    references, rows = np.split(sample(n_references + 101, width), [n_references])
    squared, ids = nearest(rows, references, k, job)
    expected = distances(rows, references)
    assert np.array_equal(ids, expected.argsort()[:, :k])
    assert np.allclose(squared, np.sort(expected)[:, :k] ** 2, atol=1e-5)


def test_the_graph_of_many_rows_finds_most_neighbours_and_never_the_row(job):
    rows = sample(13_000, 10)
    rows[-3000:] = rows[-1]
    graph = neighbor_graph(rows, 8, job)
    assert not (graph == np.arange(13_000)[:, None]).any()
    expected = distances(rows[:60], rows).argsort()[:, 1:9]
    assert np.mean([np.isin(a, b) for a, b in zip(graph, expected, strict=False)]) > 0.95


@pytest.mark.parametrize("width", [20, 1100])  # exact, and by subspace iteration
def test_principal_axes_equal_the_singular_vectors(width, job):
    rows = sample(200, width)
    axes, variances = principal_axes(rows, 4, job)
    _, values, vectors = np.linalg.svd(rows, full_matrices=False)
    assert np.allclose(np.abs(vectors[:4] @ axes), np.eye(4), atol=1e-2)
    assert np.allclose(variances, values[:4] ** 2 / 200, rtol=1e-3)


@pytest.mark.parametrize("width", [2, 9, 40])  # the first two have more atoms than dimensions
@pytest.mark.parametrize(("size", "share"), [(16, 0.05), (1, 0.5), (64, 0.01)])
def test_sparse_codes_meet_the_lassos_optimality_conditions(width, size, share, job):
    rows = sample(400, width)
    rows[:40] = rows[40:80]
    anchors = Anchors(rows, np.arange(400), Neighborhoods(150, 0.01, size, share), job)
    coefficients = anchors.tie(rows, np.arange(400)).coefficients
    chosen, values = coefficients.columns.reshape(400, -1), coefficients.values.reshape(400, -1)
    gaps = distances(rows, anchors.rows)
    gaps[anchors.row_numbers, np.arange(150)] = np.inf  # a row never codes itself
    assert np.allclose(np.take_along_axis(gaps, chosen, 1), np.sort(gaps)[:, :size], atol=1e-3)
    for row, atoms, code in zip(rows, anchors.rows[chosen].astype(float), values, strict=True):
        penalty = share * np.abs(atoms @ row).max()
        pull = atoms @ (row - code @ atoms) / penalty
        assert np.abs(pull).max() <= 1.005
        assert np.allclose(pull[code != 0], np.sign(code[code != 0]), atol=1e-3)


@pytest.mark.parametrize(("share", "least", "most"), [(1 / 120, 0.005, 0.03), (0.5, 0.4, 0.6)])
def test_similarity_is_the_thresholded_distance(share, least, most, job):
    rows = sample(700, 9)
    anchors = Anchors(rows, np.arange(700), Neighborhoods(333, share, 16, 0.05), job)
    similar = dense(anchors.tie(rows, np.arange(700)).similar, 333)
    assert np.array_equal(similar, distances(rows, anchors.rows) < anchors.threshold)
    assert least < similar.mean() < most


@pytest.mark.parametrize(
    ("n_bits", "rounds"),
    [
        *((n_bits, Rounds(10, 100, 100, True)) for n_bits in (5, 12, 35)),
        (5, Rounds(10, 100, 100, False)),
        (5, Rounds(4, 0.5, 1e5, True)),
        (5, Rounds(4, 1e4, 0, True)),
    ],
)
def test_ashs_objective_never_rises(n_bits, rounds, job):
    rows, numbers = sample(2500, 12), np.arange(2500)
    anchors = Anchors(rows, numbers, Neighborhoods(240, 1 / 120, 16, 0.05), job)
    similar, coefficients = (dense(tie, 240) for tie in anchors.tie(rows, numbers))
    state = Alternation(anchors, random_rotation(12, n_bits, job), rounds, job)

    def objective(bits):
        anchor_bits = state.anchor_bits.astype(np.float64)
        return (
            np.sum((bits @ anchor_bits.T - n_bits * similar) ** 2)
            + np.sum((bits - coefficients @ anchor_bits) ** 2)
            + rounds.row_weight * np.sum((bits - rows @ state.weights) ** 2)
            + rounds.anchor_weight
            * np.sum((anchor_bits - anchors.rows @ state.anchor_weights) ** 2)
        )

    values = [objective(np.sign(rows @ state.weights).astype(np.float64))]
    for codes in state.rounds_in_memory(rows, numbers, 2**30):
        values.append(objective(np.unpackbits(codes, axis=1, count=n_bits) * 2.0 - 1))
    assert np.diff(values).max() <= 1e-8 * values[0]
    assert values[-1] < values[1] < values[0]
    assert len(values) == 1 + rounds.n_rounds
    if rounds.orthogonal:
        assert np.allclose(np.linalg.svd(state.weights, compute_uv=False), 1, atol=1e-4)


def finite_differences(loss, parameter, step):
    gradient = np.empty(parameter.shape)
    for place in np.ndindex(parameter.shape):
        value = parameter[place]
        parameter[place] = value + step
        above = loss()
        parameter[place] = value - step
        gradient[place] = (above - loss()) / (2 * step)
        parameter[place] = value
    return gradient


def test_dphs_gradient_matches_finite_differences_and_its_descent_lowers_the_loss(job):
    centres, weights = sample(15, 6).astype(np.float64), job.rng.normal(size=(6, 9))
    gaps, pairs = distances(centres, centres), ~np.eye(15, dtype=bool)
    targets = 9 * gaps / (2 * gaps[pairs].mean())
    assert np.allclose(density.target_distances(centres, 9), targets)

    def loss(weights=weights):
        bits = np.tanh(centres @ weights)
        return np.sum((targets - (9 - bits @ bits.T) / 2)[pairs] ** 2)

    expected = finite_differences(loss, weights, 1e-6)
    assert np.allclose(density.distance_gradient(centres, targets, weights), expected, atol=1e-5)
    assert loss(density.fit_centres(centres, weights, 200, 0.02, job)) < 0.6 * loss()


def test_the_ranking_gradient_matches_finite_differences(job):
    rows, n_queries = sample(900, 3), 200  # the last 100 are only negatives
    network = Network(random_rotation(3, 4, job), rows, 2, job)
    network.output += job.rng.normal(size=(2, 4))
    network.centre += 0.3
    gradients, _ = ranking_gradients(network, rows, n_queries, 1.5)
    parameters = [parameter.astype(np.float64) for parameter in network.parameters]
    weights, offsets, hidden, hidden_offsets, output = parameters
    own = (np.arange(900) % n_queries == np.arange(n_queries)[:, None]) & (np.arange(900) < 800)

    def loss():
        units = np.maximum(rows @ hidden + hidden_offsets, 0) - network.centre
        codes = np.tanh(1.5 * (rows @ weights + offsets + units @ output))
        codes /= 2 * (np.linalg.norm(codes, axis=1)[:, None] / 2) ** NORM_POWER
        odds = np.exp(logit_scale(4) * codes[:n_queries] @ codes.T)
        wanted = odds[own].reshape(-1, 1 + POSITIVES)[:, 1:]
        return np.log1p((odds * ~own).sum(axis=1)[:, None] / wanted).sum()

    for parameter, gradient in zip(parameters, gradients, strict=True):
        expected = finite_differences(loss, parameter, 1e-6)
        assert np.allclose(gradient, expected, atol=1e-2 * np.abs(expected).max())


def test_density_and_separation_equal_their_definitions(job):
    rows = np.rint(sample(1300, 4) * 64) / 64  # exact products, and many ties
    gaps, order = distances(rows, rows), np.arange(1300)
    peaks = density.find_peaks(rows, 5, 0.2, job)
    counts = (gaps < 0.2).sum(axis=1) - 1
    denser = (counts > counts[:, None]) | ((counts == counts[:, None]) & (order < order[:, None]))
    separation = np.where(denser.any(axis=1), np.where(denser, gaps, 9).min(axis=1), gaps.max(1))
    assert np.array_equal(peaks.density, counts)
    assert np.allclose(peaks.separation, separation, atol=1e-5)
    assert np.array_equal(peaks.centres, np.argsort(-counts * separation)[:5])
    joins = (
        denser & np.isclose(gaps, separation[:, None]) & (peaks.clusters == peaks.clusters[:, None])
    )
    assert np.array_equal(np.flatnonzero(~joins.any(axis=1)), np.sort(peaks.centres))


def test_density_peaks_separate_two_interleaved_arcs(job):
    arc, angles = np.arange(1200) % 2, np.pi * job.rng.beta(2, 2, 1200)
    points = np.c_[np.cos(angles), np.sin(angles)]
    points = np.where(arc[:, None], [1, 0.5] - points, points) + job.rng.normal(0, 0.04, (1200, 2))
    points = points.astype(np.float32)
    peaks = density.find_peaks(points, 2, density.density_cutoff(points, 0.02, job), job)
    assert np.array_equal(arc[peaks.centres][peaks.clusters], arc)
    nearest_centre = distances(points, points[peaks.centres]).argmin(axis=1)
    assert not np.array_equal(nearest_centre, peaks.clusters)  # which k-means could not do
