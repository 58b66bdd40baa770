"""The "neighbors" objective that ASH and DPH share: refine a method's hyperplanes for recall."""

from collections.abc import Callable
from copy import deepcopy

import numpy as np

from hashindex.learning.graph import neighbor_graph
from hashindex.learning.hamming import distance_counts, paired_distances, share_ranked_within
from hashindex.learning.job import Job
from hashindex.learning.neighbors import nearest
from hashindex.learning.network import Network
from hashindex.learning.pca import Subspace
from hashindex.learning.ranking import train_to_rank

MOST_BITS = 1024  # longer codes have little left to gain, at a cost that grows with their square
_LEAST_ROWS = 128
_HELD_OUT_ROWS = 1024
_NEIGHBORS = 16
_ROWS_A_STEP = 128
_LEAST_STEPS = 300  # except on samples so small that they would be overfitted


def refine(
    subspace: Subspace, start: np.ndarray, fallback: np.ndarray, n_units: int, job: Job
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """A model refined from the hyperplanes `start`, and the numbers of the rows that it held out.

    Where held-out rows find their neighbours better by the hyperplanes `fallback`, as on data with
    no structure to learn, those are the model. Overwrites the subspace's rows.
    """
    rows, axes, _ = subspace
    plain = {"weights": axes @ fallback, "offsets": np.zeros(fallback.shape[1])}
    if len(rows) < _LEAST_ROWS:
        return plain, np.empty(0, np.int64)
    held_out = deepcopy(job.rng).permutation(len(rows))[: min(_HELD_OUT_ROWS, len(rows) // 8)]
    job.rng.shuffle(rows.view(f"V{rows[0].nbytes}")[:, 0])  # the same permutation, in place
    queries, known = np.split(rows, [len(held_out)])
    _, truth = nearest(queries, known, 10, job)
    neighbors = neighbor_graph(known, min(_NEIGHBORS, len(known) // 24), job)

    stretch = subspace.stretch()
    axes = subspace.evened().axes
    network = Network(start / stretch[:, None], known[:4096], n_units, job)
    n_steps = max(len(rows) // _ROWS_A_STEP, min(_LEAST_STEPS, 50 + len(rows) // 32))
    train_to_rank(network, known, neighbors, n_steps, job)

    def recall(project: Callable[[np.ndarray], np.ndarray]) -> float:
        parts = job.map(lambda block: np.packbits(project(rows[block]) > 0, 1), len(rows), 2048)
        query_codes, codes = np.split(np.concatenate(list(parts)), [len(queries)])
        counts, _ = distance_counts(query_codes, codes, start.shape[1], job.threads)
        distances = paired_distances(query_codes[:, None], codes[truth])
        # The shallow depth tells the two apart where both find nearly everything.
        shares = share_ranked_within(counts, 100) + share_ranked_within(counts, 25) / 4
        return float(np.take_along_axis(shares, distances, 1).mean())

    hyperplanes = fallback / stretch[:, None]
    if recall(lambda rows: network.forward(rows)[0]) > recall(lambda rows: rows @ hyperplanes):
        return network.arrays(axes), held_out
    return plain, held_out
