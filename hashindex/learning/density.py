"""Density-peak clustering (Rodriguez and Laio, 2014), and DPH's descent on the peaks."""

from typing import NamedTuple

import numpy as np

from hashindex.kernels.training.nearest import References
from hashindex.learning.descent import Adam
from hashindex.learning.job import Job
from hashindex.learning.neighbors import Nearest, squared_norms
from hashindex.runtime.threads import spans

_BLOCK_ROWS = 512
_SHARPNESS = 2.0  # the deviation of the first projections


class Peaks(NamedTuple):
    density: np.ndarray  # ρ: the other rows within the cutoff
    separation: np.ndarray  # δ: the distance to the nearest denser row
    centres: np.ndarray  # row numbers, by falling ρ·δ
    clusters: np.ndarray  # each row's place in `centres`


def squared_distances(rows: np.ndarray) -> np.ndarray:
    norms = squared_norms(rows)
    return np.maximum(norms[:, None] + norms - 2 * (rows @ rows.T), 0)


def density_cutoff(rows: np.ndarray, quantile: float, job: Job) -> float:
    some = job.subsample(rows, 1024)
    pairs = squared_distances(some)[np.triu_indices(len(some), 1)]
    pairs = pairs[pairs > 1e-5]  # copies of a row say nothing about the scale
    return float(np.sqrt(np.quantile(pairs, quantile))) if len(pairs) else 1.0


def find_peaks(rows: np.ndarray, n_centres: int, cutoff: float, job: Job) -> Peaks:
    """Cluster the rows. Of two equally dense rows, the earlier counts as denser."""
    density = _count_within(rows, cutoff, job)
    order = np.argsort(-density, kind="stable")
    separation, parents = _nearest_earlier(rows[order], job)
    separation[0] = np.sqrt(squared_norms(rows - rows[order[0]]).max())
    prominence = density[order] * separation
    prominence[0] = np.inf  # the densest row has nobody to join
    centres = np.argsort(-prominence, kind="stable")[:n_centres]
    parents[centres] = centres
    while not np.array_equal(ancestors := parents[parents], parents):
        parents = ancestors
    clusters = np.empty(len(rows), np.int64)
    clusters[centres] = np.arange(len(centres))
    place = np.argsort(order)
    return Peaks(density, separation[place], order[centres], clusters[parents][place])


def _count_within(rows: np.ndarray, cutoff: float, job: Job) -> np.ndarray:
    parts = [References.of(rows[start:stop]) for start, stop in spans(len(rows), 4096)]

    def count(block: slice) -> np.ndarray:
        found, bounds = Nearest(rows[block], 1), (squared_norms(rows[block]) - cutoff**2) / 2
        return np.diff([found.meet_and_list(part, bounds).offsets for part in parts]).sum(0) - 1

    return np.concatenate(list(job.map(count, len(rows), _BLOCK_ROWS, "measuring density")))


def _nearest_earlier(rows: np.ndarray, job: Job) -> tuple[np.ndarray, np.ndarray]:
    parts = [
        References.of(rows[start:stop], start) for start, stop in spans(len(rows), _BLOCK_ROWS)
    ]

    def search(block: slice) -> tuple[np.ndarray, np.ndarray]:
        found = Nearest(rows[block], 1)
        for part in parts[: block.start // _BLOCK_ROWS]:
            found.meet(part)
        distances, ids = (array[:, 0] for array in found.result())
        inside = squared_distances(rows[block])
        inside[np.triu_indices(len(inside))] = np.inf
        nearer = inside.min(axis=1) < distances
        distances[nearer] = inside.min(axis=1)[nearer]
        ids[nearer] = block.start + inside.argmin(axis=1)[nearer]
        return np.sqrt(distances), ids

    distances, ids = zip(*job.map(search, len(rows), _BLOCK_ROWS, "finding peaks"), strict=True)
    return np.concatenate(distances), np.concatenate(ids)


def target_distances(centres: np.ndarray, n_bits: int) -> np.ndarray:
    """The paper's N(D): distances scaled so that an average pair differs in half of the bits."""
    distances = np.sqrt(squared_distances(centres))
    np.fill_diagonal(distances, 0)
    mean = distances.sum() / max(1, distances.size - len(distances))
    return distances * (n_bits / (2 * mean or 1))


def distance_gradient(centres: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The gradient of the summed squared errors of relaxed Hamming distances between centres."""
    bits = np.tanh(centres @ weights)
    errors = targets - (weights.shape[1] - bits @ bits.T) / 2
    np.fill_diagonal(errors, 0)
    return centres.T @ (2 * (errors @ bits) * (1 - bits**2))


def fit_centres(
    centres: np.ndarray, start: np.ndarray, n_steps: int, rate: float, job: Job
) -> np.ndarray:
    """Hyperplanes whose Hamming distances follow the centres' Euclidean ones."""
    weights = start * (_SHARPNESS / max(float(np.sqrt(np.mean((centres @ start) ** 2))), 1e-4))
    targets = target_distances(centres, start.shape[1])
    descent = Adam([weights], [rate * float(np.sqrt(np.mean(weights**2)))], n_steps)
    for _ in job.steps("fitting centres", n_steps):
        descent.step([distance_gradient(centres, targets, weights)])
    return weights
