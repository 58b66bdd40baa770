"""Lays out a segment's centroids for routing, and mends the borders between its coarse clusters."""

from functools import partial

import numpy as np

from hashindex.hashers.base import Hasher
from hashindex.kernels.bundles import Bundle
from hashindex.kernels.jit import read_only
from hashindex.kernels.vectors.distances import L2
from hashindex.kernels.vectors.lanes import LANES
from hashindex.kernels.vectors.layout import NO_ROW, Effort, Search
from hashindex.kernels.vectors.quantised import numbers_of, rounded_vectors
from hashindex.kernels.vectors.rounds import nearest_lists
from hashindex.learning.kmeans import cluster_sums
from hashindex.runtime.memory import rows_within
from hashindex.runtime.threads import even_spans, spans
from hashindex.search.vectors.exact import measurable_rows
from hashindex.search.vectors.lists import NO_LISTS, routes_to
from hashindex.search.vectors.workspace import Sizes, workspace_for
from hashindex.store.arrays.declaration import Declare
from hashindex.store.arrays.inverted_file import Centroids
from hashindex.store.files import BATCH_BYTES, ArrayFile
from hashindex.store.output import Output
from hashindex.writing import tasks
from hashindex.writing.ivf.clustering import ROWS_A_CENTROID, Clustering
from hashindex.writing.ivf.entries import lay_out_centroids
from hashindex.writing.ivf.files import Files, mapped, span_tasks
from hashindex.writing.new_segment import NewSegment

_MANY_BLOCKS = 192  # of groups: those of about 17 million rows
_NEAR_ROWS, _SCOUTS, _SCOUTED_LISTS = 1_024, 48, 24


class Router:
    """Finds the centroids that are nearest to standardised rows, as a search does."""

    def __init__(
        self, centroids: Centroids[np.ndarray], is_real: np.ndarray, hasher: Hasher
    ) -> None:
        decoder, width = hasher.decoder_, hasher.n_features_in_
        rows = measurable_rows(decoder, centroids.quantised, np.empty((0, width), np.float32))
        rows = rows._replace(metric=L2, mean=np.zeros(width), scale=1.0)
        routes = routes_to(centroids, decoder, is_real, np.zeros(len(is_real)))
        effort = Effort(0, 0.0, 0.0, 0, 0, False, 0.0)
        self._search = Search(rows, routes, NO_LISTS, effort)
        self._sizes = Sizes(width, 0, 0, n_bits=len(routes.directions), n_lists=len(is_real))

    def __call__(self, rows: np.ndarray, count: int) -> np.ndarray:
        """[row, count] lists, the nearest first."""
        return self._route(self._search, rows, count)

    def of_near_rows(self, rows: np.ndarray, count: int) -> np.ndarray:
        """The same for rows in neighbouring places. Among many lists, a few of the rows first find
        the groups that are worth ranking for all."""
        routes = self._search.routes
        if len(routes.group_blocks) < _MANY_BLOCKS:
            return self(rows, count)
        parts = []
        for start, stop in even_spans(len(rows), -(-len(rows) // _NEAR_ROWS)):
            scouted = self(
                rows[start : stop : 1 + (stop - start) // _SCOUTS].copy(), _SCOUTED_LISTS
            )
            near = routes._replace(ranked_blocks=np.unique(scouted // LANES**2).astype(np.uint32))
            parts.append(self._route(self._search._replace(routes=near), rows[start:stop], count))
        return np.concatenate(parts)

    def _route(self, search: Search, rows: np.ndarray, count: int) -> np.ndarray:
        chosen, work = np.empty((len(rows), count), np.int64), workspace_for(self._sizes)
        nearest_lists(Bundle(search).words, work.words, read_only(rows), chosen)
        return chosen


def write_centroids(
    segment: NewSegment, clustering: Clustering, declare: Declare[ArrayFile], by_product: bool
) -> Centroids[ArrayFile]:
    n_lists = clustering.is_real.shape[0]
    target = Centroids.declare(declare, segment.manifest, n_lists // LANES)
    for start, stop in spans(n_lists, _lists_at_once(clustering)):
        points, is_real = (file.read_rows(start, stop) for file in clustering)
        laid_out = vars(lay_out_centroids(points, is_real, segment.hasher, by_product)).values()
        for file, values, size in zip(
            vars(target).values(), laid_out, (1, LANES, LANES**2), strict=True
        ):
            segment.draft.write(file, start // size, values)
    return target


def write_routing(segment: NewSegment, clustering: Clustering, name: str) -> Centroids[ArrayFile]:
    """The centroids for a `Router`, which goes by distance whatever the metric."""
    return write_centroids(
        segment,
        clustering,
        lambda own, dtype, shape, steers=False: segment.draft.scratch(
            f"{name}_{own}", dtype, shape
        ),
        False,
    )


def refine(segment: NewSegment, files: Files, rough: Clustering) -> Clustering:
    """One round of k-means over all the centroids, on every `stride`-th place."""
    draft, n_lists = segment.draft, rough.is_real.shape[0]
    stride = max(1, round(files.n_rows / (ROWS_A_CENTROID * n_lists)))
    n_labels = -(-files.n_rows // stride)
    labels = draft.scratch("labels", "uint32", (n_labels,))
    work = partial(
        _label_rows, files, write_routing(segment, rough, "rough"), rough, stride, labels
    )
    size = tasks.task_rows(n_labels, 4 * files.width * stride, 1)
    segment.run("refining", span_tasks(work, spans(n_labels, size), 4 * size, maps_files=True))
    refined = draft.scratch("refined", "float32", rough.centroids.shape)
    work = partial(_average_rows, files, rough.centroids, stride, labels, refined)
    lists = spans(n_lists, _lists_at_once(rough))
    segment.run("centring", span_tasks(work, lists, 3 * BATCH_BYTES, maps_files=True))
    return rough._replace(centroids=refined)


def _lists_at_once(clustering: Clustering) -> int:
    """In whole blocks of groups."""
    return LANES**2 * min(
        128, rows_within(BATCH_BYTES, LANES**2 * 4 * clustering.centroids.shape[1])
    )


def _label_rows(
    files: Files,
    routing: Centroids[ArrayFile],
    rough: Clustering,
    stride: int,
    target: ArrayFile,
    start: int,
    stop: int,
    output: Output,
) -> None:
    router, held_out = Router(mapped(routing), rough.is_real.read(), files.hasher), files.held_out()
    sampled = files.quantised.values.read()[::stride]
    for first, last in spans(stop, rows_within(BATCH_BYTES, 4 * files.width), start):
        labels = router.of_near_rows(rounded_vectors(sampled[first:last], files.width), 1)[:, 0]
        labels[np.isin(numbers_of(sampled[first:last]), held_out)] = NO_ROW
        output.write(target, first, labels)


def _average_rows(
    files: Files,
    rough: ArrayFile,
    stride: int,
    labels: ArrayFile,
    target: ArrayFile,
    start: int,
    stop: int,
    output: Output,
) -> None:
    centroids = rough.read_rows(start, stop).copy()
    sampled = files.quantised.values.read()[::stride]
    sums, sizes = np.zeros_like(centroids), np.zeros(len(centroids))
    for first, last in spans(labels.shape[0], BATCH_BYTES // 4):
        numbers = labels.read_rows(first, last)
        own = np.flatnonzero((numbers >= start) & (numbers < stop))
        for span in spans(len(own), rows_within(BATCH_BYTES, 4 * files.width)):
            chosen = own[slice(*span)]
            lists, order = np.unique(numbers[chosen] - start, return_inverse=True)
            rows = rounded_vectors(sampled[first + chosen], files.width)
            totals, counts = cluster_sums(rows, order, len(lists))
            sums[lists] += totals
            sizes[lists] += counts
    np.divide(sums, sizes[:, None], out=centroids, where=sizes[:, None] > 0)
    output.write(target, start, centroids)
