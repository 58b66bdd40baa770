"""One set of rows, queries and truth, against which any number of hashers are scored."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hashindex.evaluation import metrics
from hashindex.evaluation.rankings import AsymmetricRanking, HammingRanking, Ranking
from hashindex.evaluation.results import Score
from hashindex.evaluation.truth import TrueNeighbors
from hashindex.hashers.base import Hasher
from hashindex.learning.job import Job
from hashindex.learning.relevance import Classes, Labels
from hashindex.runtime.memory import rows_within
from hashindex.runtime.progress import Progress
from hashindex.runtime.threads import spans
from hashindex.sources.source import Source

_CURVE_POINTS = 64


@dataclass(frozen=True)
class Trial:
    source: Source
    queries: np.ndarray
    labels: Labels | None
    neighbors: TrueNeighbors
    n_neighbors: int
    read_bytes: int
    max_memory: int | str
    job: Job

    def score(
        self, name: str, hasher: Hasher, scoring: str | None, depths: Sequence[int], radius: int
    ) -> Score:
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
        scoring = scoring or hasher.default_scoring
        rankings = self._rank(hasher, scoring, progress)
        rows, near = rankings[-1].rows, rankings[-1].near
        recalls = {
            k: float(np.minimum(metrics.hits_within(rows, near, k) / self.n_neighbors, 1).mean())
            for k in depths
        }
        rows, relevant = self._answerable(rankings[-1])
        n_rows, totals = self.source.n_rows, relevant.sum(axis=1)
        curve = np.unique(np.geomspace(1, n_rows, _CURVE_POINTS).round().astype(int)).tolist()
        hits = {k: metrics.hits_within(rows, relevant, k) for k in (*depths, *curve)}
        radius_precision, radius_recall = metrics.within_radius(
            *self._answerable(rankings[0]), radius
        )
        return Score(
            method=name,
            n_bits=hasher.n_bits_,
            scoring=scoring,
            neighbor_recall=recalls,
            map=float(metrics.average_precision(rows, relevant).mean()),
            precision={k: float(hits[k].mean() / min(k, n_rows)) for k in depths},
            radius_precision=float(radius_precision.mean()),
            radius_recall=float(radius_recall.mean()),
            curve_depths=curve,
            curve_precision=[float(hits[k].mean() / k) for k in curve],
            curve_recall=[float((hits[k] / totals).mean()) for k in curve],
            fit_seconds=seconds,
            objective=hasher.objective_,
        )

    def _answerable(self, ranking: Ranking) -> tuple[np.ndarray, np.ndarray]:
        """All rows and the relevant ones. A label that no row has leaves nothing to find."""
        relevant = ranking.near if self.labels is None else ranking.alike
        answerable = relevant.any(axis=1)
        return ranking.rows[answerable], relevant[answerable]

    def _rank(self, hasher: Hasher, scoring: str, progress: Progress) -> list[Ranking]:
        """The Hamming ranking, which a radius refers to, and then the asymmetric one if asked."""
        source, threads = self.source, self.job.threads
        rankings: list[Ranking] = [HammingRanking(hasher, self.queries, threads)]
        if scoring == "asymmetric":
            firsts = np.unique(self.neighbors.queries, return_index=True)[1]
            rows, places = np.unique(self.neighbors.rows[firsts], return_inverse=True)
            neighbors = source.take(rows, self.read_bytes)[places]
            rankings.append(AsymmetricRanking(hasher, self.queries, neighbors, threads))
        size = source.batch_rows(self.read_bytes)
        size = min(size, rows_within(self.read_bytes, 4 * hasher.encode_bytes_per_row + 32))
        for start, stop in spans(source.n_rows, size):
            vectors = source.read(start, stop)
            codes = hasher.encode(vectors, first_row=start, threads=threads)
            if self.labels:
                labels = self.labels.of_rows(start, stop)
            else:
                labels = Classes.unlabelled(len(self.queries), len(codes))
            for ranking in rankings:
                ranking.add(vectors, codes, labels, self.neighbors.between(start, stop))
            progress("ranking", stop, source.n_rows)
        return rankings
