"""Lloyd's k-means."""

import numpy as np

from hashindex.learning.job import Job
from hashindex.learning.neighbors import nearest
from hashindex.learning.sparse import SparseRows


def cluster_sums(
    rows: np.ndarray, clusters: np.ndarray, n_clusters: int
) -> tuple[np.ndarray, np.ndarray]:
    """The sum and the number of the rows in each cluster."""
    sums = SparseRows.even(clusters[:, None]).transposed_times(rows, n_clusters)
    return sums, np.bincount(clusters, minlength=n_clusters)


def kmeans(rows: np.ndarray, count: int, rounds: int, job: Job) -> np.ndarray:
    """At most `count` centres, from random rows. A centre that loses all its rows stays put."""
    centres = rows[job.choose(len(rows), count)]
    for _ in job.steps("clustering", rounds):
        sums, sizes = cluster_sums(rows, nearest(rows, centres, 1, job)[1][:, 0], len(centres))
        np.divide(sums, sizes[:, None], out=centres, where=sizes[:, None] > 0)
    return centres
