"""The "clusters" objective: codes from a diffusion map of the neighbour graph.

Rows that short random walks connect lie close together in the map, however far apart they are in
the input. A network learns to reproduce the map, which extends it to any vector.
"""

import numpy as np
from scipy.sparse import csr_array

from hashindex.learning.descent import Adam
from hashindex.learning.graph import neighbor_graph
from hashindex.learning.job import Job
from hashindex.learning.neighbors import directions_of
from hashindex.learning.network import Network
from hashindex.learning.pca import Subspace
from hashindex.learning.rotation import itq_hyperplanes, itq_rotation, random_rotation

_LEAST_ROWS = 32
_GRAPH_AXES = 128
_NEIGHBORS = 16
_MAP_DIMENSIONS = 32
_LAST_WEIGHT = 0.07  # walks are long enough to leave the map's last axis this weight
_LONGEST_WALK = 48
_POWER_STEPS = 12
_BATCH_ROWS = 1024
_STEPS = 600
_RATE = 0.05


def learn_clusters(
    subspace: Subspace, n_bits: int, n_units: int, job: Job
) -> dict[str, np.ndarray]:
    """A model under which rows of one cluster share most bits. Overwrites the subspace's rows."""
    if len(subspace.rows) < _LEAST_ROWS:
        weights = subspace.axes @ itq_hyperplanes(subspace, n_bits, job)
        return {"weights": weights, "offsets": np.zeros(n_bits)}
    rows, axes, _ = subspace.evened()
    # Directions tell kinds apart better than lengths do. The constant keeps rows on one ray apart.
    directions = directions_of(np.pad(rows[:, :_GRAPH_AXES], ((0, 0), (0, 1)), constant_values=0.2))
    places = diffusion_map(neighbor_graph(directions, min(_NEIGHBORS, len(rows) // 8), job), job)
    start = random_rotation(rows.shape[1], places.shape[1], job)
    network = Network(start, rows[:4096], n_units, job)
    _fit_places(network, rows, places, job)
    network.mix_outputs(itq_rotation(places, n_bits, job))
    return network.arrays(axes)


def diffusion_map(neighbors: np.ndarray, job: Job) -> np.ndarray:
    """Each row's place, of length 1, from the leading eigenvectors of the symmetrised graph."""
    n_rows, k = neighbors.shape
    offsets = np.arange(n_rows + 1) * k
    links = csr_array((np.ones(n_rows * k, np.float32), neighbors.ravel(), offsets), (n_rows,) * 2)
    links = links + links.T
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


def _fit_places(network: Network, rows: np.ndarray, places: np.ndarray, job: Job) -> None:
    """Least squares, by stochastic descent."""
    network.weights *= 0.1
    targets = places * np.float32(places.shape[1] ** 0.5)
    n_steps = int(np.clip(len(rows) // 8, 100, _STEPS))
    descent = Adam(network.parameters, [_RATE * scale for scale in network.scales], n_steps)
    for step in job.steps("fitting the map", n_steps):
        batch = job.rng.integers(len(rows), size=min(_BATCH_ROWS, len(rows)))
        inputs = rows[batch]
        outputs, units = network.forward(inputs)
        descent.step(network.backward(inputs, units, outputs - targets[batch]))
        network.recentre(units, step)
