"""What makes two rows duplicates: a radius in bits, or a true distance.

Pairs, groups and the choice of rows to keep are written once, over this.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from hashindex.errors import InputError
from hashindex.kernels.hamming.planes import BLOCK_ROWS, EVERY_ROW, slice_into_planes
from hashindex.kernels.hamming.scan import scan
from hashindex.results import Pairs
from hashindex.runtime.memory import rows_within
from hashindex.runtime.progress import Progress
from hashindex.runtime.threads import spans
from hashindex.search.distributed import find_pairs
from hashindex.search.duplicates import pairs_of_page
from hashindex.search.engines import Engines
from hashindex.search.query import Query
from hashindex.search.self_search import pages_of_rows
from hashindex.search.subsets import Subset, rows_at
from hashindex.sources.images.hashing import require_same_kind
from hashindex.store.columns import BATCH_ROWS

_SCAN_QUERIES = 256
_FIRST_TRIED, _GROWTH = 64, 32  # of a hub's neighbours, against which other rows are searched
_ROUNDING = 1e-5  # more than float32 distances can be wrong by, as a share


class Nearness(ABC):
    limit: float
    half: float  # rows this near to one row are all within the limit of each other

    def __init__(self, engines: Engines, query: Query) -> None:
        self.engines, self.query, self.snapshot = engines, query, engines.selection.snapshot

    @staticmethod
    def of(engines: Engines, query: Query) -> Nearness:
        return (_Radius if query.is_hamming else _Distance)(engines, query)

    @property
    def refusal_to_drop(self) -> str | None:
        """Why no row should be dropped by this measure, if that is so."""
        hasher = self.engines.hasher
        if not (self.query.is_hamming and hasher and hasher.default_scoring != "hamming"):
            return None
        return (
            "this index's codes are not made for Hamming distance, so rows within a radius in bits "
            "need not be alike, and none is chosen to drop; give a true distance with --distance "
            "(distance=)" + ("" if self.snapshot.manifest.vectors else ", after --store-vectors")
        )

    def require_fit_to_drop(self) -> None:
        if self.refusal_to_drop:
            raise InputError(self.refusal_to_drop)

    @property
    def batch_rows(self) -> int:
        """How many stored rows may be read at a time."""
        manifest = self.snapshot.manifest
        n_bytes = manifest.n_bits // 2 if self.query.is_hamming else 32 * manifest.n_dimensions
        return min(BATCH_ROWS, rows_within(self.engines.max_bytes // 4, 48 + n_bytes))

    def rows_at(self, positions: np.ndarray) -> np.ndarray:
        return rows_at(self.snapshot, positions, self.query)

    def between(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """The distance of each pair of positions."""
        distances = np.empty(len(left), self.query.distance_type)
        for span in (slice(*span) for span in spans(len(left), self.batch_rows)):
            distances[span] = self._measure(self.rows_at(left[span]), self.rows_at(right[span]))
        return distances

    @abstractmethod
    def _measure(self, left: np.ndarray, right: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def require_comparable(self, right: Engines) -> None:
        """Refuse another index, unless its rows can be measured against these."""

    @abstractmethod
    def pairs(
        self, left: Engines, right: Engines | None, progress: Progress, executor: Any
    ) -> Iterator[Pairs]:
        """Each pair of positions once. `right` is None within one index."""

    @abstractmethod
    def around(self, hub: np.ndarray, neighbors: np.ndarray) -> Query:
        """The search from a hub that finds every row near any of its neighbours."""

    @abstractmethod
    def near_any(self, others: np.ndarray, neighbors: np.ndarray) -> np.ndarray:
        """Those of the other positions that are near any of the neighbours."""


class _Radius(Nearness):
    def __init__(self, engines: Engines, query: Query) -> None:
        super().__init__(engines, query)
        self.limit, self.half = query.radius, query.radius // 2

    def _measure(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return np.bitwise_count(left ^ right).sum(axis=1)

    def pairs(
        self, left: Engines, right: Engines | None, progress: Progress, executor: Any
    ) -> Iterator[Pairs]:
        return find_pairs(left, right, self.query.radius, progress, executor)

    def around(self, hub: np.ndarray, neighbors: np.ndarray) -> Query:
        farthest = int(self.between(hub.repeat(len(neighbors)), neighbors).max())
        return Query.within(farthest + self.query.radius, "scan")

    def near_any(self, others: np.ndarray, neighbors: np.ndarray) -> np.ndarray:
        n_bits, is_near = self.snapshot.manifest.n_bits, np.empty(len(others), bool)
        planes = slice_into_planes(self.rows_at(neighbors), n_bits)
        bound = min(self.query.radius, n_bits)
        for start, stop in spans(len(others), _SCAN_QUERIES):
            codes = self.rows_at(others[start:stop])
            # With k = 1 every hit that is logged lowers its query's bound.
            log = np.empty(len(codes) * (bound + 1) + BLOCK_ROWS, np.int64)
            bounds = np.full(len(codes), bound, np.int64)
            lims, *_ = scan(
                planes, n_bits, EVERY_ROW, 0, len(neighbors), 0, codes, bounds, 1, 0, log
            )
            is_near[start:stop] = np.diff(lims) > 0
        return others[is_near]

    def require_comparable(self, right: Engines) -> None:
        mine, theirs = self.snapshot, right.selection.snapshot
        if mine.manifest.n_bits != theirs.manifest.n_bits:
            raise InputError(
                f"one index has codes of {mine.manifest.n_bits} bits and the other of "
                f"{theirs.manifest.n_bits}, so they cannot be compared"
            )
        require_same_kind(mine.manifest.image_hash, theirs.manifest.image_hash)
        if mine.model and theirs.model and not mine.model.holds_the_same(theirs.model):
            raise InputError(
                "the two indexes learned different codes, so their bits cannot be compared; build "
                "one with the other's hasher, as --hasher OTHER (hasher=other.hasher), or give a "
                "true distance with --distance (distance=)"
            )


class _Distance(Nearness):
    def __init__(self, engines: Engines, query: Query) -> None:
        super().__init__(engines, query)
        assert engines.hasher
        self._metric, self.limit = engines.hasher.metric_, query.distance
        self.half = {"l2": self.limit / 2, "cosine": self.limit / 4, "ip": -math.inf}[self._metric]

    def _measure(
        self, left: np.ndarray, right: np.ndarray, metric: str | None = None
    ) -> np.ndarray:
        from hashindex.search.vectors.rerank import measure_rows

        metric, queries = metric or self._metric, left.astype(np.float64)
        if metric == "cosine":
            queries /= np.linalg.norm(queries, axis=1, keepdims=True)
        distances = np.empty((len(left), 1), np.float32)
        measure_rows(right, np.arange(len(right)), queries, metric, distances)
        return distances[:, 0]

    def pairs(
        self, left: Engines, right: Engines | None, progress: Progress, executor: Any
    ) -> Iterator[Pairs]:
        for positions, page in pages_of_rows(left, right or left, self.query, progress, executor):
            if len((pairs := pairs_of_page(page, positions, right is None)).left):
                yield pairs

    def around(self, hub: np.ndarray, neighbors: np.ndarray) -> Query:
        centre, farthest = self.rows_at(hub), 0.0
        for start, stop in spans(len(neighbors), self.batch_rows):
            rows = self.rows_at(neighbors[start:stop])
            metric = "cosine" if self._metric == "cosine" else "l2"
            gaps = self._measure(centre.repeat(len(rows), axis=0), rows, metric)
            farthest = max(farthest, float(gaps.max()))
        if self._metric == "cosine":  # its root is a chord, for which the triangle inequality holds
            limit = (math.sqrt(farthest) + math.sqrt(self.limit)) ** 2
        else:
            limit = self.limit + farthest * (self._longest if self._metric == "ip" else 1)
        return self.query._replace(distance=limit + _ROUNDING * (abs(limit) + abs(self.limit)))

    def near_any(self, others: np.ndarray, neighbors: np.ndarray) -> np.ndarray:
        """In a dense cluster nearly any neighbour will do, so a few are tried first."""
        near, query = [others[:0]], self.query._replace(k=1)
        untried, size = np.random.default_rng(0).permutation(neighbors), _FIRST_TRIED
        while len(untried) and len(others):
            engine = Subset.at(self.engines, untried[:size]).engines.vectors
            is_near = np.empty(len(others), bool)
            for start, stop in spans(len(others), self.batch_rows):
                pages = engine.pages(self.rows_at(others[start:stop]), query)
                is_near[start:stop] = np.hstack([page.distances for page in pages]) <= self.limit
            near.append(others[is_near])
            others, untried, size = others[~is_near], untried[size:], size * _GROWTH
        return np.concatenate(near)

    @cached_property
    def _longest(self) -> float:
        """The greatest length of a row, which bounds how an inner product can change."""
        batches = spans(self.snapshot.starts[-1], self.batch_rows)
        rows = (self.rows_at(np.arange(*span)).astype(np.float64) for span in batches)
        return max(float(np.linalg.norm(each, axis=1).max()) for each in rows)

    def require_comparable(self, right: Engines) -> None:
        assert self.engines.hasher
        if not (right.hasher and right.selection.snapshot.manifest.vectors):
            raise InputError(
                "the other index stores no vectors; build it with --store-vectors "
                "(store_vectors=True)"
            )
        spaces = [
            (each.n_features_in_, each.metric_) for each in (self.engines.hasher, right.hasher)
        ]
        if spaces[0] != spaces[1]:
            one, other = (f"{width:,} dimensions under {metric}" for width, metric in spaces)
            raise InputError(
                f"one index has {one} and the other {other}, so they cannot be compared"
            )
