"""One set of rows, queries and truth, against which any number of hashers are scored."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hashindex.budget import rows_within
from hashindex.evaluation import metrics
from hashindex.evaluation.results import Score
from hashindex.evaluation.truth import Pairs
from hashindex.execution import spans
from hashindex.hashers.base import Hasher
from hashindex.learning.hamming import distance_counts, paired_distances
from hashindex.learning.job import Job
from hashindex.progress import Progress
from hashindex.sources.base import Source

_CURVE_POINTS = 64


@dataclass(frozen=True)
class Trial:
    source: Source
    queries: np.ndarray
    labels: tuple[np.ndarray, np.ndarray] | None  # of the queries and of the rows
    neighbors: Pairs
    n_neighbors: int
    read_bytes: int
    max_memory: int | str
    job: Job

    def score(self, name: str, hasher: Hasher, depths: Sequence[int], radius: int) -> Score:
        """Fit the hasher unless it is fitted, then rank every row for every query."""

        def progress(stage: str, done: int, total: int) -> None:
            self.job.progress(f"{name}: {stage}", done, total)

        seconds = 0.0
        if not hasher.is_fitted:
            started = time.perf_counter()
            hasher.fit(
                self.source, max_memory=self.max_memory, threads=self.job.threads, progress=progress
            )
            seconds = time.perf_counter() - started
        rows, alike, near = self._count(hasher, progress)
        recalls = {
            k: float(np.minimum(metrics.hits_within(rows, near, k) / self.n_neighbors, 1).mean())
            for k in depths
        }
        relevant = near if self.labels is None else alike
        answerable = relevant.any(axis=1)  # a label that no row has leaves nothing to find
        rows, relevant = rows[answerable], relevant[answerable]
        n_rows, totals = self.source.n_rows, relevant.sum(axis=1)
        curve = np.unique(np.geomspace(1, n_rows, _CURVE_POINTS).round().astype(int)).tolist()
        hits = {k: metrics.hits_within(rows, relevant, k) for k in (*depths, *curve)}
        radius_precision, radius_recall = metrics.within_radius(rows, relevant, radius)
        return Score(
            method=name,
            n_bits=hasher.n_bits_,
            neighbor_recall=recalls,
            map=float(metrics.average_precision(rows, relevant).mean()),
            precision={k: float(hits[k].mean() / min(k, n_rows)) for k in depths},
            radius_precision=float(radius_precision.mean()),
            radius_recall=float(radius_recall.mean()),
            curve_depths=curve,
            curve_precision=[float(hits[k].mean() / k) for k in curve],
            curve_recall=[float((hits[k] / totals).mean()) for k in curve],
            fit_seconds=seconds,
        )

    def _count(self, hasher: Hasher, progress: Progress) -> tuple[np.ndarray, ...]:
        """By query and Hamming distance: all rows, those of its label, and its true neighbours."""
        threads, n_bits = self.job.threads, hasher.n_bits_
        queries = hasher.encode(self.queries, queries=True, threads=threads)
        rows, alike, near = np.zeros((3, len(queries), n_bits + 1), np.int64)
        size = self.source.batch_rows(self.read_bytes)
        size = min(size, rows_within(self.read_bytes, 4 * hasher.encode_bytes_per_row + 32))
        for start, stop in spans(self.source.n_rows, size):
            codes = hasher.encode(self.source.read(start, stop), first_row=start, threads=threads)
            labels = self.labels and (self.labels[0], self.labels[1][start:stop])
            batch_rows, batch_alike = distance_counts(queries, codes, n_bits, threads, labels)
            rows += batch_rows
            alike += batch_alike
            asking, found = self.neighbors.between(start, stop)
            np.add.at(near, (asking, paired_distances(queries[asking], codes[found - start])), 1)
            progress("ranking", stop, self.source.n_rows)
        return rows, alike, near
