"""The stage that places a segment's centroids, by k-means in two levels, and puts them in groups.

Each coarse cluster gets centroids in proportion to its rows, which keeps the lists even. Only one
cluster's rows are in memory at a time.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from hashindex.hashers.base import Hasher
from hashindex.kernels.bundles import Bundle
from hashindex.kernels.jit import read_only
from hashindex.kernels.vectors.distances import L2
from hashindex.kernels.vectors.inverted import fill_groups
from hashindex.kernels.vectors.lanes import LANES
from hashindex.kernels.vectors.layout import Effort, Search
from hashindex.kernels.vectors.rounds import nearest_lists
from hashindex.learning.job import THREAD_BYTES, Job, block_rows
from hashindex.learning.kmeans import cluster_sums, kmeans
from hashindex.learning.neighbors import nearest
from hashindex.runtime.memory import rows_within
from hashindex.search.vectors.exact import measurable_rows
from hashindex.search.vectors.lists import NO_LISTS, routes_to
from hashindex.search.vectors.workspace import Sizes, workspace_for
from hashindex.store.arrays.inverted_file import Centroids
from hashindex.store.files import ArrayFile
from hashindex.store.output import Output
from hashindex.writing.ivf.entries import lay_out_centroids
from hashindex.writing.ivf.files import Files, gathered, run_alone
from hashindex.writing.new_segment import NewSegment

_SAMPLE_BYTES = 48 * 2**20  # that one k-means works on
_CENTROID_BYTES = 64 * 2**20
_ROUNDS, _GROUPING_ROUNDS = 6, 4
_USUAL_GROUP = 14  # centroids; the spare places let each join a group that is near
_CHOICES = 8


class Clustering(NamedTuple):
    centroids: ArrayFile  # [list, dimension], standardised
    is_real: ArrayFile  # [list]


class Router:
    """Finds the centroids that are nearest to standardised rows, as a search does."""

    def __init__(
        self, centroids: Centroids[np.ndarray], is_real: np.ndarray, hasher: Hasher
    ) -> None:
        decoder, width = hasher.decoder_, hasher.n_features_in_
        rows = measurable_rows(decoder, centroids.quantised, np.empty((0, width), np.float32))
        rows = rows._replace(metric=L2, mean=np.zeros(width), scale=1.0)
        routes = routes_to(centroids, decoder, is_real, np.zeros(len(is_real)))
        effort = Effort(0, 0.0, 0.0, 0, 0, False, 0.0, NO_LISTS.entry_rows)
        self._bundle = Bundle(Search(rows, routes, NO_LISTS, effort))
        self._sizes = Sizes(width, 0, 0, n_bits=len(routes.directions), n_lists=len(is_real))

    def __call__(self, rows: np.ndarray, count: int) -> np.ndarray:
        """[row, count] lists, in no order."""
        chosen, work = np.empty((len(rows), count), np.int64), workspace_for(self._sizes)
        nearest_lists(self._bundle.words, work.words, read_only(rows), chosen)
        return chosen


def cluster(segment: NewSegment, files: Files) -> Clustering:
    n_rows, width = files.vectors.shape
    # Longer lists waste the scan, and shorter ones the choosing: 48 rows at 100,000, 120 at 1M.
    n_centroids = min(int(n_rows / max(32, n_rows**0.4 / 2.1)), _CENTROID_BYTES // (4 * width))
    n_lists = -(-n_centroids // _USUAL_GROUP) * LANES
    clustering = Clustering(
        segment.draft.scratch("centroids", "float32", (n_lists, width)),
        segment.draft.scratch("is_real", "bool", (n_lists,)),
    )
    # A thread holds a coarse cluster, which may be twice the usual size.
    thread_bytes = min(_SAMPLE_BYTES, 2 * 4 * width * n_rows // math.isqrt(n_centroids))
    work = partial(_place_centroids, files, n_centroids, clustering)
    run_alone(segment, "clustering", work, thread_bytes + THREAD_BYTES)
    return clustering


def _place_centroids(
    files: Files, count: int, target: Clustering, threads: int, output: Output
) -> None:
    vectors, job = files.vectors.read(), Job(np.random.default_rng(0), threads)
    rows = np.delete(np.arange(len(vectors), dtype=np.uint32), files.held_out())
    n_groups = target.is_real.shape[0] // LANES
    centroids, is_real = _grouped(
        _two_level_kmeans(files, vectors, rows, count, job), n_groups, job
    )
    # One round over all the centroids mends the borders between the coarse clusters.
    router = Router(
        lay_out_centroids(centroids, is_real, files.hasher, False), is_real, files.hasher
    )
    sums, sizes = np.zeros_like(centroids), np.zeros(len(centroids))

    def assign(block: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        own = files.standardised(vectors[rows[block]])
        numbers, places = np.unique(router(own, 1), return_inverse=True)
        return numbers, *cluster_sums(own, places.ravel(), len(numbers))

    for numbers, totals, counts in job.map(assign, len(rows), block_rows(4 * vectors.shape[1])):
        sums[numbers] += totals
        sizes[numbers] += counts
    np.divide(sums, sizes[:, None], out=centroids, where=sizes[:, None] > 0)
    output.write(target.centroids, 0, centroids)
    output.write(target.is_real, 0, is_real)


def _two_level_kmeans(
    files: Files, vectors: np.ndarray, rows: np.ndarray, count: int, job: Job
) -> np.ndarray:
    most = rows_within(_SAMPLE_BYTES, 4 * vectors.shape[1])

    def centroids_of(members: np.ndarray, count: int, size: int, job: Job) -> np.ndarray:
        chosen = job.subsample(members, max(size, count))

        def standardised(start: int, stop: int) -> np.ndarray:
            return files.standardised(vectors[chosen[start:stop]])

        sample = gathered(standardised, len(chosen), vectors.shape[1], "float32")
        middle = sample[len(sample) // 2].copy()  # float32 needs it taken off a far cluster
        sample -= middle
        return kmeans(sample, count, _ROUNDS, job) + middle

    n_coarse = math.isqrt(count)
    coarse = centroids_of(rows, n_coarse, min(most, 256 * n_coarse), job)

    def nearest_coarse(block: slice) -> np.ndarray:
        own = files.standardised(vectors[rows[block]])
        return nearest(own, coarse, 1, Job(job.rng))[1][:, 0].astype(np.uint16)

    labels = np.concatenate(list(job.map(nearest_coarse, len(rows), block_rows(vectors.shape[1]))))
    sizes = np.bincount(labels, minlength=len(coarse))
    counts = (sizes > 0) + sizes * (count - len(coarse)) // len(rows)

    def fine_centroids(block: slice) -> np.ndarray:
        number = np.flatnonzero(sizes)[block.start]
        own_job = Job(np.random.default_rng(number))
        return centroids_of(rows[labels == number], counts[number], most, own_job)

    return np.vstack(list(job.map(fine_centroids, int(np.count_nonzero(sizes)), 1)))


def _grouped(centroids: np.ndarray, n_groups: int, job: Job) -> tuple[np.ndarray, np.ndarray]:
    """The centroids in the places of their groups, and which places they take."""
    means = kmeans(centroids, n_groups, _GROUPING_ROUNDS, job)
    for _ in range(_GROUPING_ROUNDS):
        slots, sizes = np.full(len(centroids), -1), np.zeros(len(means), np.int64)
        while len(left := np.flatnonzero(slots < 0)):
            roomy = np.flatnonzero(sizes < LANES)
            distances, choices = nearest(centroids[left], means[roomy], _CHOICES, job)
            slots[left] = fill_groups(distances.argsort(None, "stable"), roomy[choices], sizes)
        sums, _ = cluster_sums(centroids, slots // LANES, len(means))
        np.divide(sums, sizes[:, None], out=means, where=sizes[:, None] > 0)
    placed = np.zeros((n_groups * LANES, centroids.shape[1]), np.float32)
    placed[slots] = centroids
    return placed, np.isin(np.arange(len(placed)), slots)
