"""Chooses how each segment finds its true neighbours, and runs those steps."""

from dataclasses import replace
from functools import cached_property
from typing import Protocol

import numpy as np

from hashindex.hashers.decoder import Decoder
from hashindex.search.selection import SelectedSegment
from hashindex.search.vectors.exact import ExactSearch, measurable_rows
from hashindex.search.vectors.lists import ListSearch, PlannedSearch
from hashindex.search.vectors.places import AllowedPlaces
from hashindex.search.vectors.recall import confidence_for
from hashindex.store.arrays.inverted_file import LEAST_ROWS

_ROWS_A_HIT = 32  # with fewer, the lists would have to give most of theirs
_REPACKED_SHARE = 0.5  # a filter that keeps more is not worth lists of its own
_ROWS_A_QUERY = 1_000  # that can be repacked in the time which that saves one query
_SKIPPED_COST = 1 / 32  # of passing over a row, against repacking it


class Step(Protocol):
    def merge(
        self, queries: np.ndarray, distances: np.ndarray, positions: np.ndarray, is_first: bool
    ) -> None:
        """Merge a segment's hits into the queries' own, which `is_first` says are not set yet."""


class SegmentPlanner:
    def __init__(self, selected: SelectedSegment, decoder: Decoder, max_bytes: int) -> None:
        segment, self._decoder, self._max_bytes = selected.segment, decoder, max_bytes
        self._segment, self.n_allowed = segment, selected.n_allowed
        self._scattered, scanned = segment.for_reads(0), segment.for_reads(self.n_allowed)
        assert self._scattered.quantised and self._scattered.vectors and scanned.quantised
        arrays = self._scattered.quantised.values, self._scattered.vectors.values
        self._rows = measurable_rows(decoder, *arrays, selected.start)
        self.exact = ExactSearch(
            self._rows._replace(quantised=scanned.quantised.values),
            AllowedPlaces(selected.mask, self.n_allowed, scanned.quantised),
            segment.part.paging,
            scanned is not segment,
        )
        # The queries after which a filter's lists are repacked.
        self.repack_after = np.inf
        if LEAST_ROWS <= self.n_allowed <= _REPACKED_SHARE * segment.n_rows:
            self.repack_after = (self.n_allowed + _SKIPPED_COST * segment.n_rows) / _ROWS_A_QUERY

    @cached_property
    def lists(self) -> ListSearch:
        file, scattered = self._segment.inverted_file, self._scattered.inverted_file
        assert file and scattered
        # Opening has read the centroids, and a filter reads its rows' lists in order.
        lists = replace(scattered.lists, place_lists=file.lists.place_lists)
        file = replace(scattered, centroids=file.centroids, lists=lists)
        return ListSearch(self._rows, self.exact, file, self._decoder)

    def step(self, k: int, recall: float, n_earlier: int, n_asked: int) -> Step:
        """`n_earlier` rows are searched before these. Those take some of the k hits, just as
        a filter takes some of a row's neighbours."""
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
