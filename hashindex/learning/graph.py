"""Every row's nearest neighbours, approximately, in far less than quadratic time."""

from itertools import pairwise

import numpy as np

from hashindex.kernels.training.nearest import References
from hashindex.learning.job import Job, block_rows
from hashindex.learning.kmeans import kmeans
from hashindex.learning.neighbors import Nearest, nearest, without_self

_EXACT_ROWS = 12_000
_CLUSTER_ROWS = 256
_PROBED_CLUSTERS = 16


def neighbor_graph(rows: np.ndarray, k: int, job: Job) -> np.ndarray:
    """The numbers of k near rows for each row, nearest first, and never the row itself."""
    if len(rows) <= _EXACT_ROWS:
        found = nearest(rows, rows, k + 1, job, "finding neighbours")[1]
    else:
        found = _search_nearby_clusters(rows, k + 1, job)
    return without_self(found, found == np.arange(len(rows))[:, None]).astype(np.int32)


def _search_nearby_clusters(rows: np.ndarray, k: int, job: Job) -> np.ndarray:
    n_clusters = min(len(rows) // _CLUSTER_ROWS, 4096)
    centres = kmeans(job.subsample(rows, 64 * n_clusters), n_clusters, 4, job)
    probes = nearest(rows, centres, _PROBED_CLUSTERS, job)[1].astype(np.uint16)
    order = np.argsort(probes[:, 0], kind="stable")
    bounds = np.searchsorted(probes[order, 0], np.arange(n_clusters + 1))
    # Copies of one row fill one cluster, and searching all of it would be quadratic.
    most = 8 * len(rows) // n_clusters
    clusters = [References.of(rows[order[a:b][:most]], a) for a, b in pairwise(bounds.tolist())]
    neighbors = np.empty((len(rows), k), np.int32)

    def search(block: slice) -> None:
        members = order[block]
        found, probed = Nearest(rows[members], k), probes[members].ravel()
        visits = np.argsort(probed, kind="stable")
        visited, firsts = np.unique(probed[visits], return_index=True)
        for cluster, visitors in zip(visited, np.split(visits, firsts[1:]), strict=True):
            found.meet_some(clusters[cluster], visitors // _PROBED_CLUSTERS)
        neighbors[members] = order[found.result()[1]]

    job.each(search, len(rows), block_rows(rows.shape[1]), "finding neighbours")
    return neighbors
