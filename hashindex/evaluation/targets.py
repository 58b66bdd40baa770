"""Measures the recall and the rate that an existing index gives on the caller's queries."""

import time
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np

from hashindex.errors import InputError
from hashindex.evaluation.entrants import as_list
from hashindex.evaluation.results import format_table
from hashindex.hashers.space import zero_vector_error
from hashindex.index import Index
from hashindex.results import Neighbors
from hashindex.runtime.progress import Progress, no_progress
from hashindex.search.query import Ranking
from hashindex.search.results import to_neighbors
from hashindex.validation import whole_number

_TIES = 64  # rows past the k-th that are listed, in case they are as near
_WARMING_QUERIES = 64
_LONE_SECONDS = 0.25


@dataclass(frozen=True)
class TargetScore:
    """What one recall target gave."""

    target: float | None  # None for the default search of an index that stores no vectors
    recall: float  # the mean share of a query's true k nearest that it found
    error: float  # the standard error of that mean
    batch_rate: float  # queries a second, in one call
    lone_rate: float  # the same, at one query a call


@dataclass(frozen=True)
class IndexEvaluation:
    """The recall and the rate of an index at several targets. `print` shows a table.

    Attributes:
        scores: A `TargetScore` for each target, with its `recall`, the `error` of that, and the
            queries a second in one call (`batch_rate`) and at one query a call (`lone_rate`).
        k: How many true neighbours a query has.
        n_rows: The rows that pass the filters.
        n_queries: The queries over which each recall is a mean.
        threads: How many the searches could use.

    Example:
        >>> import hashindex as hi, numpy as np
        >>> vectors = np.random.default_rng(0).normal(size=(200, 8))
        >>> index = hi.build(vectors[20:], "i.hx", hasher=hi.LSH(64), store_vectors=True)
        >>> result = hi.evaluate_index(index, vectors[:20])
        >>> result.n_queries, [record["target"] for record in result.table()]
        (20, ['0.9', '0.95', '0.99'])
    """

    scores: list[TargetScore]
    k: int
    n_rows: int
    n_queries: int
    threads: int

    def to_dict(self) -> dict[str, Any]:
        """Plain values, for JSON."""
        return asdict(self)

    def table(self) -> list[dict[str, Any]]:
        """A flat record for each score."""
        return [
            {
                "target": "none" if score.target is None else f"{score.target:g}",
                "recall": score.recall,
                "error": score.error,
                "batch_per_s": round(score.batch_rate),
                "lone_per_s": round(score.lone_rate),
            }
            for score in self.scores
        ]

    def __str__(self) -> str:
        return format_table(self.table())


def evaluate_index(
    index: Index,
    queries: Any,
    k: int = 10,
    *,
    recall: float | Iterable[float] = (0.9, 0.95, 0.99),
    where: Any = None,
    allow: Any = None,
    n_queries: int = 1_000,
    random_state: int = 0,
    progress: Progress = no_progress,
) -> IndexEvaluation:
    """Compare an index's answers to your queries with those of an exact search, and time them.

    Args:
        index: An open index of vectors. If it stores none, its source must still be there.
        queries, k, where, allow: As for `Index.search`.
        recall: The targets to try.
        n_queries: Of more queries than this, a random sample is taken.
        random_state: Seeds that sample.
        progress: Called with a stage's name, the work done and the total.

    Example:
        >>> import hashindex as hi, numpy as np
        >>> vectors = np.random.default_rng(0).normal(size=(200, 8))
        >>> index = hi.build(vectors[20:], "i.hx", hasher=hi.LSH(64), store_vectors=True)
        >>> hi.evaluate_index(index, vectors[:20], recall=1).scores[0].recall
        1.0
    """
    if not isinstance(index, Index):
        raise InputError(f"index must be an open one, as hashindex.open returns; not {index!r}")
    view = index._open_view()
    if view.hasher is None:
        raise InputError(
            "an index of codes is always searched exactly, so it has no recall to find"
        )
    source, stored = view.open_rows(queries), view.snapshot.manifest.vectors
    given = as_list(recall)
    if not given or None in given:
        raise InputError(f"recall must be one or more targets, such as [0.9, 0.99]; not {recall!r}")
    checked = [
        Ranking(k, "auto", None, None, each).checked(view.hasher, stored, source.kind)
        for each in given
    ]
    engines = view.engines(where, allow)
    n_rows = engines.selection.n_rows
    if not (source.n_rows and n_rows):
        raise InputError("measuring recall takes at least one query, and one row that it may find")
    k = min(checked[0].k, n_rows)
    count = min(whole_number(n_queries, "n_queries", 1), source.n_rows)
    rng = np.random.default_rng(whole_number(random_state, "random_state", 0))
    chosen = np.sort(rng.choice(source.n_rows, count, replace=False))
    vectors = source.take(chosen, view.max_bytes // 2)
    if view.hasher.metric_ == "cosine" and not (nonzero := vectors.any(axis=1)).all():
        raise zero_vector_error(chosen[nonzero.argmin()])  # by the number that the user knows
    vectors = vectors if view.centre is None else vectors + view.centre
    # A search refuses this target on float16 vectors, but they are the only truth there is.
    exact = checked[0]._replace(k=min(k + _TIES, n_rows), recall=1.0)
    pages = view.pages(engines, view.open_rows(vectors), exact, progress, None)
    truth = to_neighbors(view.snapshot, pages, count, exact)
    targets = [None] * (not stored) + [query.recall for query in checked]
    scores = []
    for target in targets:
        search = partial(index.search, k=k, recall=target, where=where, allow=allow)
        scores.append(_score(search, target, vectors, truth))
        progress("measuring", len(scores), len(targets))
    return IndexEvaluation(scores, k, n_rows, count, view.threads)


def _score(
    search: Callable[[np.ndarray], Neighbors],
    target: float | None,
    vectors: np.ndarray,
    truth: Neighbors,
) -> TargetScore:
    search(vectors[:_WARMING_QUERIES])  # loads or compiles the kernels
    search(vectors[0])
    start = time.perf_counter()
    found = search(vectors)
    batch_rate = len(vectors) / (time.perf_counter() - start)
    start, n_asked = time.perf_counter(), 0
    while not n_asked or (n_asked < len(vectors) and time.perf_counter() - start < _LONE_SECONDS):
        search(vectors[n_asked])
        n_asked += 1
    lone_rate = n_asked / (time.perf_counter() - start)
    bounds = truth.distances[:, found.ids.shape[1] - 1, None]
    near = (ids[is_near] for ids, is_near in zip(truth.ids, truth.distances <= bounds, strict=True))
    is_true = np.array([np.isin(*pair) for pair in zip(found.ids, near, strict=True)])
    if target is not None:  # its distances are true ones, which settle any number of ties
        is_true |= found.distances <= bounds
    shares = is_true.mean(axis=1)
    error = float(shares.std() / np.sqrt(max(1, len(shares) - 1)))
    return TargetScore(target, float(shares.mean()), error, batch_rate, lone_rate)
