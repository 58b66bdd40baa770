"""Chooses how each segment finds its true neighbours, and runs those steps."""

from functools import cached_property
from typing import Protocol

import numpy as np

from hashindex.hashers.decoder import Decoder
from hashindex.search.selection import SelectedSegment
from hashindex.search.vectors.exact import ExactSearch, measurable_rows
from hashindex.search.vectors.lists import ListSearch, PlannedSearch
from hashindex.search.vectors.recall import confidence_for
from hashindex.store.arrays.inverted_file import LEAST_ROWS

_ROWS_A_HIT = 32  # with fewer, the lists would have to give most of theirs
_REPACKED_SHARE = 0.5  # a filter that keeps more is not worth lists of its own
_ROWS_A_QUERY = 1_000  # that can be repacked in the time which that saves one query


class Step(Protocol):
    def merge(
        self, queries: np.ndarray, distances: np.ndarray, positions: np.ndarray, is_first: bool
    ) -> None:
        """Merge a segment's hits into the queries' own, which `is_first` says are not set yet."""


class SegmentPlanner:
    def __init__(self, selected: SelectedSegment, decoder: Decoder, max_bytes: int) -> None:
        segment, self._decoder, self._max_bytes = selected.segment, decoder, max_bytes
        assert segment.quantised and segment.vectors
        self._segment, self.n_allowed = segment, selected.n_allowed
        arrays = segment.quantised.values, segment.vectors.values
        rows = measurable_rows(decoder, *arrays, selected.start)
        self.exact = ExactSearch(rows, selected.mask, selected.n_allowed)
        # The queries after which a filter's lists are repacked.
        self.repack_after = np.inf
        if LEAST_ROWS <= self.n_allowed <= _REPACKED_SHARE * segment.n_rows:
            self.repack_after = self.n_allowed / _ROWS_A_QUERY

    @cached_property
    def lists(self) -> ListSearch:
        segment = self._segment
        assert segment.inverted_file
        return ListSearch(self.exact, segment.inverted_file, segment.codes.packed, self._decoder)

    def step(self, k: int, recall: float, n_earlier: int, n_asked: int) -> Step:
        """`n_earlier` rows are searched before these. Those take some of the places among the hits,
        just as a filter takes some of a row's neighbours."""
        file, count = self._segment.inverted_file, self.n_allowed
        if not (file and file.calibration) or count < max(LEAST_ROWS, _ROWS_A_HIT * k):
            return self.exact
        share = count / self._segment.n_rows * count / (count + n_earlier)
        if (confidence := confidence_for(file.calibration, share, k, recall)) is None:
            return self.exact
        if n_asked >= self.repack_after:
            self.repack_after = np.inf
            if self.lists.repacked_bytes <= self._max_bytes:
                self.lists.repack()
        return PlannedSearch(self.lists, self.lists.effort(k, confidence))
