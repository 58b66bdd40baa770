"""The space of the "clusters" objective: a diffusion map over the rows' sparse codes.

Rows that short random walks connect lie close together in the map, however far apart they are in
the input. A network learns to reproduce the map, which extends it to any vector.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from hashindex.kernels.training.lasso import solve_lassos
from hashindex.learning.descent import Adam
from hashindex.learning.graph import neighbor_graph
from hashindex.learning.job import Job
from hashindex.learning.neighbors import directions_of
from hashindex.learning.network import Network
from hashindex.learning.pca import Subspace
from hashindex.learning.rotation import random_rotation

LEAST_ROWS = 32
_GRAPH_AXES, _GRAPH_WHITENING, _NETWORK_WHITENING = 80, 0.75, 0.5
_NEIGHBORS, _PENALTY = 10, 0.002
_MAP_DIMENSIONS = 32
_LAST_WEIGHT = 0.055  # walks are long enough to leave the map's last axis this weight
_LONGEST_WALK = 48
_POWER_STEPS = 12
_BATCH_ROWS = 1024
_STEPS = 600
_RATE = 0.05


class Diffusion(NamedTuple):
    coordinates: np.ndarray  # of each row in the map
    network: Network  # gives those coordinates, up to a factor, for `vectors @ axes`
    axes: np.ndarray

    @classmethod
    def of(cls, subspace: Subspace, n_units: int, job: Job) -> Diffusion:
        """Overwrites the subspace's rows."""
        # Directions tell kinds apart better than lengths. The constant parts rows on one ray.
        leading = Subspace(*(each[..., :_GRAPH_AXES] for each in subspace))
        whitened = leading.rows * leading.stretch(_GRAPH_WHITENING)
        directions = directions_of(np.pad(whitened, ((0, 0), (0, 1)), constant_values=0.2))
        coordinates = diffusion_map(sparse_code_links(directions, job), job)
        rows, axes, _ = subspace.evened(_NETWORK_WHITENING)
        start = random_rotation(rows.shape[1], coordinates.shape[1], job)
        network = Network(start, rows[:4096], n_units, job)
        _fit_map(network, rows, coordinates, job)
        return cls(coordinates, network, axes)


def sparse_code_links(rows: np.ndarray, job: Job) -> csr_array:
    """Links each row, with equal weights, to the near rows that its lasso code adds in.

    The coefficients themselves would be worse weights: they tie near copies into islands.
    """
    neighbors = neighbor_graph(rows, min(_NEIGHBORS, len(rows) // 8), job).astype(np.int64)
    coefficients = np.empty(neighbors.shape, np.float32)

    def solve(block: slice) -> None:
        solve_lassos(rows[block], rows, neighbors[block], _PENALTY, coefficients[block])

    job.each(solve, len(rows), 4096)
    weights = (coefficients > 0) + np.float32(1e-6)  # no row is left without links
    weights /= weights.sum(axis=1, keepdims=True)
    offsets = np.arange(len(rows) + 1) * neighbors.shape[1]
    return csr_array((weights.ravel(), neighbors.ravel(), offsets), (len(rows),) * 2)


def diffusion_map(links: csr_array, job: Job) -> np.ndarray:
    """Each row's coordinates, of length 1, from the symmetrised graph's top eigenvectors."""
    n_rows, links = links.shape[0], links + links.T
    roots = np.sqrt(links.sum(axis=1))
    links = (links / roots / roots[:, None]).tocsr()
    constant = roots / np.linalg.norm(roots)

    def walk(vectors: np.ndarray) -> np.ndarray:
        moved = links @ vectors
        moved -= np.outer(constant, constant @ moved)
        return moved

    basis = job.rng.standard_normal((n_rows, min(_MAP_DIMENSIONS, n_rows // 2)), np.float32)
    for _ in job.steps("diffusing", _POWER_STEPS):
        basis = walk(walk(walk(basis)))
        sizes, turn = np.linalg.eigh(job.correlation(basis, basis).astype(np.float64))
        basis = job.product(
            basis, (turn / np.sqrt(np.maximum(sizes, 1e-6 * sizes[-1]))).astype("f4")
        )
    values, turn = np.linalg.eigh(job.correlation(basis, walk(basis)))
    decay = np.maximum(values, 1e-3) / max(values[-1], 1e-3)
    walk_length = min(_LONGEST_WALK, np.log(_LAST_WEIGHT) / min(np.log(decay[0]), -1e-3))
    return directions_of(job.product(basis, turn * decay ** float(walk_length)))


def _fit_map(network: Network, rows: np.ndarray, coordinates: np.ndarray, job: Job) -> None:
    """Least squares, by stochastic descent."""
    network.weights *= 0.1
    targets = coordinates * np.float32(coordinates.shape[1] ** 0.5)
    n_steps = int(np.clip(len(rows) // 8, 100, _STEPS))
    descent = Adam(network.parameters, [_RATE * scale for scale in network.scales], n_steps)
    for _ in job.steps("fitting the map", n_steps):
        batch = job.rng.integers(len(rows), size=min(_BATCH_ROWS, len(rows)))
        inputs = rows[batch]
        outputs, units = network.forward(inputs)
        descent.step(network.backward(inputs, units, outputs - targets[batch]))
        network.recentre(units)
