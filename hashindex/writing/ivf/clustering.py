"""The stages that cluster a segment's rows by k-means in two levels, and give each its place.

The rows are shuffled into coarse clusters. Each of those then gets centroids in proportion to its
rows, which keeps the lists even, and its rows are written in the order of their centroids.
"""

import math
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hashindex.kernels.vectors.inverted import fill_groups
from hashindex.kernels.vectors.lanes import LANES
from hashindex.kernels.vectors.quantised import numbers_of, quantise, rounded_vectors
from hashindex.learning.job import Job
from hashindex.learning.kmeans import cluster_sums, kmeans
from hashindex.learning.neighbors import nearest
from hashindex.runtime.memory import returnable_zeros, rows_within
from hashindex.runtime.threads import spans
from hashindex.store.files import BATCH_BYTES, ArrayFile
from hashindex.store.output import Output
from hashindex.writing.ivf.files import SPARE_BYTES, Files, span_tasks
from hashindex.writing.new_segment import NewSegment
from hashindex.writing.shuffle import Shuffle
from hashindex.writing.tasks import Task

ROWS_A_CENTROID = 128  # that place it; more would hardly move it
_SAMPLE_BYTES = 48 * 2**20  # that one k-means works on
_MOST_SORTED_BYTES = 128 * 2**20  # a larger coarse cluster is put in order a share at a time
_ROUNDS, _GROUPING_ROUNDS = 6, 4
_USUAL_GROUP = 15  # centroids at most; the spare lists let each join a group that is near
_CHOICES = 8
_LIST_ROWS = 32, 400  # the least and the most, on average
_MOST_SHARES = 16  # of the centroids, for one coarse cluster; a larger one is a mass of copies


class Clustering(NamedTuple):
    centroids: ArrayFile  # [list, dimension], standardised
    is_real: ArrayFile  # [list]


class _Cluster(NamedTuple):
    number: int
    places: range
    n_centroids: int
    groups: range


def cluster(segment: NewSegment, files: Files) -> tuple[Clustering, ArrayFile]:
    """Writes the quantised rows. Also returns the codes by place, padded to whole words."""
    draft, n_rows, code_words = segment.draft, files.n_rows, -(-files.codes.shape[1] // 4)
    # Longer lists waste the scan, and shorter ones the choosing: 48 rows at 100,000, 120 at 1M.
    n_centroids = int(n_rows / np.clip(n_rows**0.4 / 2.1, *_LIST_ROWS))
    coarse = draft.scratch("coarse", "float32", (n_coarse := math.isqrt(n_centroids), files.width))
    segment.run("partitioning", [Task("all", n_rows, partial(_place_coarse, files, coarse), True)])
    # A record is a quantised row and its code.
    n_words = files.quantised.values.shape[1] // 4 + code_words
    size = files.run_rows(4 * n_words)
    rows = Shuffle.create(draft, "rows", (n_rows, n_words), size, n_coarse)
    work = partial(_quantise_run, files, coarse, rows)
    segment.run("quantising", span_tasks(work, spans(n_rows, size), 4 * n_words * size))
    clusters = _clusters_of(rows.bucket_sizes(), n_centroids)
    n_lists = clusters[-1].groups.stop * LANES
    clustering = Clustering(
        draft.scratch("centroids", "float32", (n_lists, files.width)),
        draft.scratch("is_real", "bool", (n_lists,)),
    )
    codes = draft.scratch("codes", "uint32", (n_rows, code_words))
    sorted_bytes = min(_MOST_SORTED_BYTES, max(BATCH_BYTES, 3 * rows.records.size // n_coarse))
    n_bytes = sorted_bytes + min(_SAMPLE_BYTES, 4 * sorted_bytes) + SPARE_BYTES
    work = partial(_place_clusters, files, rows, sorted_bytes, clustering, codes)
    cuts = np.flatnonzero(np.diff([each.places.start // size for each in clusters])) + 1
    shares = (clusters[a:b] for a, b in pairwise([0, *cuts.tolist(), len(clusters)]))
    tasks = [
        Task(
            str(own[0].number),
            sum(len(each.places) for each in own),
            partial(work, own),
            False,
            n_bytes,
        )
        for own in shares
    ]
    segment.run("clustering", tasks)
    segment.release(rows.records)
    return clustering, codes


def _place_coarse(files: Files, target: ArrayFile, output: Output) -> None:
    job, (count, width) = Job(np.random.default_rng(0)), target.shape
    size = min(rows_within(_SAMPLE_BYTES, 4 * width), 2 * ROWS_A_CENTROID * count)
    chosen, vectors = job.choose(files.n_rows, max(size, count)), files.vectors.read(scattered=True)
    sample = returnable_zeros((len(chosen), width), np.float32)
    for start, stop in spans(len(chosen), _batch_rows(files)):
        sample[start:stop] = files.standardised(vectors[chosen[start:stop]])
    output.write(target, 0, _kmeans_of(sample, count, job))


def _quantise_run(
    files: Files, coarse: ArrayFile, target: Shuffle, start: int, stop: int, output: Output
) -> None:
    centroids, row_bytes = coarse.read(), files.quantised.values.shape[1]
    records = returnable_zeros((stop - start, target.records.shape[1]), np.uint32)
    octets, labels = records.view(np.uint8), np.empty(stop - start, np.uint16)
    for first, last in spans(stop, _batch_rows(files), start):
        rows = files.standardised(files.vectors.read_rows(first, last))
        own = slice(first - start, last - start)
        octets[own, :row_bytes] = quantise(rows, first)
        octets[own, row_bytes:][:, : files.codes.shape[1]] = files.codes.read_rows(first, last)
        labels[own] = _labels_of(rows, centroids)
    target.write(output, start, labels, records)


def _clusters_of(sizes: np.ndarray, n_centroids: int) -> list[_Cluster]:
    """Those that have rows."""
    clusters, place, group, total = [], 0, 0, int(sizes.sum())
    for number in np.flatnonzero(sizes).tolist():
        size = int(sizes[number])
        count = max(1, round(min(size / total, _MOST_SHARES / len(sizes)) * n_centroids))
        groups = range(group, group := group + -(-count // _USUAL_GROUP))
        clusters.append(_Cluster(number, range(place, place := place + size), count, groups))
    return clusters


def _place_clusters(
    files: Files,
    rows: Shuffle,
    sorted_bytes: int,
    target: Clustering,
    codes: ArrayFile,
    clusters: list[_Cluster],
    output: Output,
) -> None:
    for each in clusters:
        job = Job(np.random.default_rng(each.number))
        batches = partial(rows.batches, each.number, each.number + 1)
        points = _kmeans_of(_sample_of(files, each, batches(), job), each.n_centroids, job)
        slots, first_list = _grouped(points, len(each.groups), job), each.groups.start * LANES
        placed = np.zeros((len(each.groups) * LANES, files.width), np.float32)
        placed[slots] = points
        output.write(target.centroids, first_list, placed)
        output.write(target.is_real, first_list, np.isin(np.arange(len(placed)), slots))
        place = each.places.start
        for records in batches(sorted_bytes):
            order = slots[_nearest_points(files, records, points)].argsort(kind="stable")
            for start, stop in spans(len(order), rows_within(BATCH_BYTES, records[0].nbytes)):
                own = records.take(order[start:stop], axis=0)
                output.write(files.quantised.values, place + start, _rows_in(files, own))
                output.write(codes, place + start, own[:, -codes.shape[1] :])
            place += len(records)


def _rows_in(files: Files, records: np.ndarray) -> np.ndarray:
    return records.view(np.uint8)[:, : files.quantised.values.shape[1]]


def _nearest_points(files: Files, records: np.ndarray, points: np.ndarray) -> np.ndarray:
    rows, middle = _rows_in(files, records), points[0]
    parts = (
        rounded_vectors(rows[a:b], files.width) for a, b in spans(len(rows), _batch_rows(files))
    )
    return np.concatenate([_labels_of(part - middle, points - middle) for part in parts])


def _sample_of(
    files: Files, cluster: _Cluster, batches: Iterator[np.ndarray], job: Job
) -> np.ndarray:
    most = min(rows_within(_SAMPLE_BYTES, 4 * files.width), ROWS_A_CENTROID * cluster.n_centroids)
    chosen = job.choose(len(cluster.places), max(most, cluster.n_centroids))
    sample, held_out = returnable_zeros((len(chosen), files.width), np.float32), files.held_out()
    first = count = 0
    for records in batches:
        own = chosen[slice(*chosen.searchsorted([first, first + len(records)]))] - first
        octets = _rows_in(files, records.take(own, axis=0))
        is_used = ~np.isin(numbers_of(octets), held_out)
        # Held-out rows are left past the end, in case the cluster has no others.
        vectors = rounded_vectors(octets[np.argsort(~is_used, kind="stable")], files.width)
        sample[count : count + len(own)] = vectors
        first, count = first + len(records), count + int(is_used.sum())
    return sample[: max(1, count)]


def _kmeans_of(sample: np.ndarray, count: int, job: Job) -> np.ndarray:
    middle = sample[len(sample) // 2].copy()  # float32 needs it taken off a far cluster
    sample -= middle
    return kmeans(sample, count, _ROUNDS, job) + middle


def _labels_of(rows: np.ndarray, centroids: np.ndarray) -> np.ndarray:
    return nearest(rows, centroids, 1, Job(np.random.default_rng(0)))[1][:, 0]


def _batch_rows(files: Files) -> int:
    return max(64, rows_within(BATCH_BYTES // 2, 4 * files.width))


def _grouped(centroids: np.ndarray, n_groups: int, job: Job) -> np.ndarray:
    """Each centroid's slot among those of the groups."""
    means = kmeans(centroids, n_groups, _GROUPING_ROUNDS, job)
    for _ in range(_GROUPING_ROUNDS):
        slots, sizes = np.full(len(centroids), -1), np.zeros(len(means), np.int64)
        while len(left := np.flatnonzero(slots < 0)):
            roomy = np.flatnonzero(sizes < LANES)
            distances, choices = nearest(centroids[left], means[roomy], _CHOICES, job)
            slots[left] = fill_groups(distances.argsort(None, "stable"), roomy[choices], sizes)
        sums, _ = cluster_sums(centroids, slots // LANES, len(means))
        np.divide(sums, sizes[:, None], out=means, where=sizes[:, None] > 0)
    return slots
