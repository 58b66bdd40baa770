"""Anchor graph hashing (Liu, Wang, Kumar and Chang, 2011)."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from hashindex.hashers.base import Hasher
from hashindex.hashers.encoders import Encoder, Model
from hashindex.kernels.training.nearest import NO_BOUNDS, NO_MARKS, References, keep_highest
from hashindex.kernels.vectors.projection import TILE_ROWS
from hashindex.validation import whole_number

if TYPE_CHECKING:
    from hashindex.hashers.training import Training

_NEAREST_ANCHORS = 5
_KMEANS_ROUNDS = 8


class AnchorBlend(Encoder):
    """The signs of a Gaussian-weighted sum of the nearest anchors' embeddings."""

    SHAPES: ClassVar = {
        "anchors": ("anchors", "dimensions"),
        "embeddings": ("anchors", "bits"),
        "sharpness": ("one",),  # 1 / σ²
    }

    def _lay_out(self) -> None:
        self._anchors = References.of(self.model["anchors"])

    def bits(self, rows: np.ndarray) -> np.ndarray:
        embeddings = self.model["embeddings"]
        count = min(_NEAREST_ANCHORS, len(embeddings))
        scores = np.full((len(rows), count), -np.inf, np.float32)
        nearest = np.zeros(scores.shape, np.int64)
        padded = np.pad(rows, ((0, TILE_ROWS), (0, 0)))
        keep_highest(padded, *self._anchors, scores, nearest, NO_BOUNDS, NO_MARKS)
        # Twice a score is minus the squared distance, but for the row's own squared length.
        weights = _affinities(-2 * scores, self.model["sharpness"])
        terms = (weights[:, [i]] * embeddings[nearest[:, i]] for i in range(count))
        return np.greater(sum(terms), 0)


@dataclass(eq=False, kw_only=True)
class AGH(Hasher):
    """The leading eigenvectors of a graph that links rows through their nearest k-means anchors.

    Args:
        n_bits, metric, random_state, train_size: As for `Hasher`.
        n_anchors: How many anchors; at most one for each row.
    """

    n_anchors: int = 1_000

    encoders = (AnchorBlend,)

    def _check_params(self) -> None:
        super()._check_params()
        self.n_anchors = whole_number(self.n_anchors, "n_anchors", 2, 4_096)

    def _learn(self, training: Training) -> Model:
        from hashindex.learning.kmeans import kmeans
        from hashindex.learning.neighbors import nearest
        from hashindex.learning.rotation import random_rotation
        from hashindex.learning.sparse import SparseRows

        rows, n_bits = training.rows, training.n_bits
        count = min(self.n_anchors, len(rows))
        job = training.job_within(32 * count**2 + 16 * count * rows.shape[1], 0)
        anchors = kmeans(job.subsample(rows, 32 * count), count, _KMEANS_ROUNDS, job)
        distances, ids = nearest(rows, anchors, _NEAREST_ANCHORS, job)
        sharpness = np.array([1 / max(np.sqrt(distances[:, -1]).mean() ** 2, 1e-6)], np.float32)
        weights = _affinities(distances, sharpness)
        graph = SparseRows.even(ids, weights / weights.sum(axis=1, keepdims=True))
        links = graph.gram(count).toarray()
        roots = np.sqrt(links.sum(axis=1) + 1e-9)
        # Removing the constant eigenvector first keeps it out even if the graph is in pieces.
        links = links / np.outer(roots, roots) - np.outer(roots, roots) / (roots @ roots)
        embeddings = np.linalg.eigh(links)[1][:, :0:-1][:, :n_bits] / roots[:, None]
        if embeddings.shape[1] < n_bits:  # too few anchors to give each bit an eigenvector
            embeddings = embeddings @ random_rotation(embeddings.shape[1], n_bits, job)
        return {"anchors": anchors, "embeddings": embeddings, "sharpness": sharpness}


def _affinities(squared_distances: np.ndarray, sharpness: np.ndarray) -> np.ndarray:
    return np.exp((squared_distances.min(axis=1, keepdims=True) - squared_distances) * sharpness)
