"""A hasher's ranking of every row, kept as counts of the rows at each level of distance."""

from abc import ABC, abstractmethod
from functools import partial

import numpy as np

from hashindex.evaluation.truth import TrueNeighbors
from hashindex.hashers.base import Hasher
from hashindex.hashers.decoder import float_bits
from hashindex.kernels.hamming.histograms import count_estimates
from hashindex.learning.hamming import distance_counts, paired_distances
from hashindex.learning.job import block_rows
from hashindex.learning.relevance import Labels
from hashindex.runtime.blas import inheriting_limit, serial_blas
from hashindex.runtime.threads import run_split, spans
from hashindex.search.vectors.shortlists import digits_of

_Terms = tuple[np.ndarray, np.ndarray, np.ndarray | None]  # the rows' bits, norms and scales

# Levels of asymmetric totals are one unit wide around a query's neighbours, and widen from there.
_OUTWARD = np.append(np.arange(64), 64 + 64 * np.log(np.arange(64, 2**16) / 64)).astype(np.uint16)
_LEVELS = np.concatenate([_OUTWARD[-1] - _OUTWARD[:0:-1], _OUTWARD[-1] + _OUTWARD])
ASYMMETRIC_LEVELS = int(_LEVELS[-1]) + 1
_SCALED_STEPS = 8  # to a unit of a neighbour's total, since scaled totals are not whole
_QUERY_BLOCK = 128


class Ranking(ABC):
    """By query and level: all `rows`, those `alike` in label, and the true neighbours, `near`."""

    def __init__(self, n_queries: int, n_levels: int, threads: int) -> None:
        self.rows, self.alike, self.near = np.zeros((3, n_queries, n_levels), np.int64)
        self._threads = threads

    @abstractmethod
    def add(
        self, vectors: np.ndarray, codes: np.ndarray, labels: Labels, near: TrueNeighbors
    ) -> None:
        """Count a batch of rows, which `near` numbers from 0."""


class HammingRanking(Ranking):
    def __init__(self, hasher: Hasher, queries: np.ndarray, threads: int) -> None:
        super().__init__(len(queries), hasher.n_bits_ + 1, threads)
        self._codes = hasher.encode(queries, queries=True, threads=threads)

    def add(
        self, vectors: np.ndarray, codes: np.ndarray, labels: Labels, near: TrueNeighbors
    ) -> None:
        n_bits = self.rows.shape[1] - 1
        rows, alike = distance_counts(self._codes, codes, n_bits, self._threads, labels)
        self.rows += rows
        self.alike += alike
        distances = paired_distances(self._codes[near.queries], codes[near.rows])
        np.add.at(self.near, (near.queries, distances), 1)


class AsymmetricRanking(Ranking):
    """By the totals that a search adds up. `neighbors` has one true neighbour of each query."""

    def __init__(
        self, hasher: Hasher, queries: np.ndarray, neighbors: np.ndarray, threads: int
    ) -> None:
        super().__init__(len(queries), ASYMMETRIC_LEVELS, threads)
        self._decoder, self._n_bits = hasher.decoder_, hasher.n_bits_
        prepared = self._decoder.prepare(queries)
        digits = digits_of(prepared, 0)
        self._shifts = digits.shifts
        self._weights = np.rint(np.ldexp(prepared.weights, -self._shifts[:, None]))
        bits, norms, scales = self._terms(neighbors, hasher.encode(neighbors, threads=threads))
        sums = np.einsum("ij,ij->i", bits, self._weights)
        if scales is not None:
            zeros = np.ldexp(self._decoder.origins(prepared), -self._shifts) - digits.remainders / 2
            self._zeros, self._steps = zeros.astype(np.float32), _SCALED_STEPS / scales.clip(1)
            sums = np.rint((sums - self._zeros) * self._steps * scales)
        self._centres = sums.astype(np.int64) + (norms >> self._shifts)

    def add(
        self, vectors: np.ndarray, codes: np.ndarray, labels: Labels, near: TrueNeighbors
    ) -> None:
        counts = np.zeros((len(self.rows), 2 * ASYMMETRIC_LEVELS), np.int64)

        def count(first: int, terms: _Terms, start: int, stop: int) -> None:
            bits, norms, scales = terms
            asking, found = near.between(first, first + len(bits))
            own_labels = labels.of_rows(first, first + len(bits))
            for low, high in spans(stop, _QUERY_BLOCK, start):
                block, own = slice(low, high), (asking >= low) & (asking < high)
                levels = self._weights[block] @ bits.T
                if scales is not None:
                    levels = (levels - self._zeros[block, None]) * self._steps[block, None]
                    levels = np.rint(levels * scales)
                for share, of_queries, of_rows in own_labels.comparisons(low, high):
                    sums = levels[share.start - low : share.stop - low]
                    asked = self._shifts[share], self._centres[share], of_queries
                    count_estimates(sums, *asked, norms, of_rows, _LEVELS, counts[share])
                reached = levels[asking[own] - low, found[own]].astype(np.int64)
                np.add.at(self.near, (asking[own], reached), 1)

        with serial_blas():
            for first, last in spans(len(codes), block_rows(self._n_bits)):
                terms = self._terms(vectors[first:last], codes[first:last])
                work = inheriting_limit(partial(count, first, terms))
                run_split(work, len(counts), self._threads, 16)
        self.rows += counts[:, ::2] + counts[:, 1::2]
        self.alike += counts[:, 1::2]

    def _terms(self, vectors: np.ndarray, codes: np.ndarray) -> _Terms:
        bits, norms = float_bits(codes, self._n_bits), self._decoder.norms(codes, vectors)
        if self._decoder.metric == "ip":
            return bits, np.zeros(len(codes), np.uint16), norms
        return bits, norms, None
