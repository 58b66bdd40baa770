"""Finds the true neighbours among a segment's allowed rows by looking at all of them."""

import numpy as np

from hashindex.hashers.decoder import Decoder
from hashindex.kernels.bundles import Bundle
from hashindex.kernels.vectors.distances import METRIC_NUMBERS
from hashindex.kernels.vectors.exhaustive import search_rows, waiting_room
from hashindex.kernels.vectors.layout import Rows
from hashindex.runtime.paging import Paging
from hashindex.search.vectors.places import AllowedPlaces
from hashindex.search.vectors.workspace import Sizes, workspace_for

_NO_SINGLES, _NO_HALVES = np.empty((0, 0), np.float32), np.empty((0, 0), np.int16)


class UnusableQuery(Exception):
    """A query is not finite, or has no direction under the cosine metric. It names the query."""


def measurable_rows(
    decoder: Decoder, quantised: np.ndarray, vectors: np.ndarray, first_position: int = 0
) -> Rows:
    singles, halves = vectors, _NO_HALVES
    if vectors.itemsize == 2:
        singles, halves = _NO_SINGLES, vectors.view(np.int16)
    space, metric = decoder.space, METRIC_NUMBERS[decoder.metric]
    return Rows(metric, space.mean, space.scale, quantised, singles, halves, first_position)


def without_vectors(rows: Rows) -> Rows:
    """A search of these gives keys and places, and reads no vector."""
    return rows._replace(singles=_NO_SINGLES, halves=_NO_HALVES)


def no_hits(n_queries: int, k: int) -> tuple[np.ndarray, np.ndarray]:
    return np.full((n_queries, k), np.inf, np.float32), np.full((n_queries, k), -1)


class ExactSearch:
    """`rows.quantised` should be mapped for reads at random if the allowed rows are `sparse`."""

    def __init__(self, rows: Rows, allowed: AllowedPlaces, paging: Paging, is_sparse: bool) -> None:
        self.rows, self.allowed, self.paging = rows, allowed, paging
        self._bundle, self._is_sparse = Bundle(rows), is_sparse

    def merge(
        self, queries: np.ndarray, distances: np.ndarray, positions: np.ndarray, is_first: bool
    ) -> None:
        """Merge these rows into the queries' sorted hits, which `is_first` says are not set yet."""
        if is_first:
            distances.fill(np.inf)
            positions.fill(-1)
        k, paging = distances.shape[1], self.paging
        waiting = np.empty((len(queries), waiting_room(k)), np.uint32)
        work = workspace_for(Sizes(queries.shape[1], k, waiting.shape[1]))
        watched = paging.start(len(queries))
        for chosen in self.allowed.batches():
            words, hits = (self._bundle.words, work.words), (distances, positions, waiting)
            if fault := search_rows(
                *words, chosen, queries, *hits, paging.is_cold, self._is_sparse
            ):
                raise UnusableQuery(-1 - fault)
        if watched is not None:
            paging.finish(watched, k * len(queries) + self.allowed.count * self._is_sparse)
