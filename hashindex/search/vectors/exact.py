"""Finds the true neighbours among a segment's allowed rows by looking at all of them."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from hashindex.hashers.decoder import Decoder
from hashindex.kernels.bundles import Bundle
from hashindex.kernels.vectors.distances import METRIC_NUMBERS
from hashindex.kernels.vectors.exhaustive import search_rows, waiting_room
from hashindex.kernels.vectors.layout import Rows
from hashindex.runtime.threads import spans
from hashindex.search.vectors.workspace import Sizes, workspace_for
from hashindex.store import masks

_NO_SINGLES, _NO_HALVES = np.empty((0, 0), np.float32), np.empty((0, 0), np.int16)
_ROWS_A_CALL = 2**18  # kernels cannot be interrupted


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


def no_hits(n_queries: int, k: int) -> tuple[np.ndarray, np.ndarray]:
    return np.full((n_queries, k), np.inf, np.float32), np.full((n_queries, k), -1)


class ExactSearch:
    def __init__(self, rows: Rows, mask: np.ndarray | None, n_allowed: int) -> None:
        self.rows, self.mask, self.n_allowed = rows, mask, n_allowed
        self._bundle = Bundle(rows)

    def merge(
        self, queries: np.ndarray, distances: np.ndarray, positions: np.ndarray, is_first: bool
    ) -> None:
        """Merge these rows into the queries' sorted hits, which `is_first` says are not set yet."""
        if is_first:
            distances.fill(np.inf)
            positions.fill(-1)
        k = distances.shape[1]
        waiting = np.empty((len(queries), waiting_room(k)), np.uint32)
        work = workspace_for(Sizes(queries.shape[1], k, waiting.shape[1]))
        for chosen in self._few or self._batches():
            words = self._bundle.words, work.words
            if fault := search_rows(*words, chosen, queries, distances, positions, waiting):
                raise UnusableQuery(-1 - fault)

    @cached_property
    def _few(self) -> list[np.ndarray]:
        """The allowed rows, if they are few enough to keep."""
        n_rows = len(self.rows.quantised)
        return [masks.rows_of(self.mask, 0, n_rows)] if self.n_allowed <= _ROWS_A_CALL else []

    def _batches(self) -> Iterable[np.ndarray]:
        for span in spans(len(self.rows.quantised), _ROWS_A_CALL):
            yield masks.rows_of(self.mask, *span)
