"""`evaluate`: compares methods and code lengths on the user's own vectors."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from hashindex.errors import InputError, LimitError
from hashindex.evaluation import truth
from hashindex.evaluation.entrants import as_list, entrants
from hashindex.evaluation.holdout import Remainder
from hashindex.evaluation.labels import read_labels, relevance
from hashindex.evaluation.rankings import ASYMMETRIC_LEVELS
from hashindex.evaluation.results import Evaluation, Score
from hashindex.evaluation.trial import Trial
from hashindex.hashers.base import Hasher
from hashindex.hashers.space import widened
from hashindex.learning.job import Job
from hashindex.learning.relevance import Labels
from hashindex.runtime.interrupts import run_interruptibly
from hashindex.runtime.memory import DEFAULT_MAX_MEMORY, format_size, working_bytes
from hashindex.runtime.progress import Progress, no_progress
from hashindex.runtime.threads import thread_count
from hashindex.search.query import SCORINGS
from hashindex.sources.intake import Intake
from hashindex.sources.open import open_vectors
from hashindex.sources.source import Source
from hashindex.validation import one_of, refuse_unused, whole_number

_HELD_OUT = 1_000
_LEAST_BYTES = 64 * 2**20  # small work is never refused


def evaluate(
    source: Any,
    queries: Any = None,
    *,
    methods: Any = ("ash", "itq"),
    bits: int | Iterable[int] | None = None,
    metric: str | None = None,
    scoring: str | None = None,
    labels: Any = None,
    query_labels: Any = None,
    label_separator: str | None = None,
    neighbors: Any = None,
    neighbors_array: str | None = None,
    n_neighbors: int | None = None,
    n_queries: int | None = None,
    k: int | Iterable[int] = (10, 100),
    radius: int = 2,
    random_state: int | None = 0,
    max_memory: int | str = DEFAULT_MAX_MEMORY,
    threads: int | None = None,
    progress: Progress = no_progress,
) -> Evaluation:
    """Train each method on `source`, rank its rows by their codes, and score the rankings.

    Args:
        source, queries: Arrays or paths. Without queries, random rows are held out of training
            and of the ranking.
        methods: Names such as "itq" or "ash:clusters", hashers, or a dict from titles to either.
            A fitted hasher is used as it is.
        bits: The code lengths for each method that has none of its own.
        metric: "l2", "cosine" or "ip". By default that of the hashers, or else "l2".
        scoring: "hamming" or "asymmetric", as in `Index.search`. By default each method is ranked
            as its index would be.
        labels, query_labels: A class for each row and query; or several, as a list for each or as
            a matrix of 0s and 1s with a column for each label. Precision and MAP then count rows
            that share a label with the query as hits, and otherwise its true neighbours.
        label_separator: Splits labels that are text, such as "sky|sea", into several.
        neighbors: Each query's nearest row numbers, nearest first, as a matrix or a path. By
            default they are found by exact search.
        neighbors_array: The name of that matrix, in a file of several.
        n_neighbors: How many true neighbours a query has; by default 10.
        n_queries: How many rows to hold out; by default 1,000, or a tenth of a small source.
        k: The numbers of results at which to report recall and precision.
        radius: The Hamming radius, inclusive, within which to report them too.
        random_state: Seeds the held-out rows and the methods given by name.
        max_memory: The budget of training and of the ranking, such as "2G".
        threads: By default, every core that the process may use.
        progress: Called with a stage's name, the work done and the total.

    Example:
        >>> import hashindex as hi, numpy as np
        >>> vectors = np.random.default_rng(0).normal(size=(500, 32))
        >>> short, long = hi.evaluate(vectors, methods="itq", bits=[8, 32]).scores
        >>> long.neighbor_recall[100] > short.neighbor_recall[100]
        True
    """
    source = open_vectors(source)
    if random_state is not None:
        random_state = whole_number(random_state, "random_state", 0)
    hashers, metric = entrants(methods, bits, metric, random_state, source.width)
    intake = _shared_intake([hasher for _, hasher in hashers], source, metric)
    source = intake.apply(source)
    if scoring is not None:
        scoring = one_of(scoring, "scoring", SCORINGS)
    depths = sorted({whole_number(depth, "k", 1) for depth in as_list(k)})
    radius, unit = whole_number(radius, "radius", 0), metric == "cosine"
    job = Job(np.random.default_rng(random_state), thread_count(threads), progress)
    half_budget = working_bytes(max_memory) // 2

    if queries is None:
        refuse_unused("without queries", query_labels=query_labels, neighbors=neighbors)
        held = job.choose(source.n_rows, _held_out_count(source, n_queries))
        base: Source = Remainder(source, held, unit)
        n_queries = len(held)
    else:
        refuse_unused("with queries", n_queries=n_queries)
        queries = intake.apply(_open_queries(queries, source))
        n_queries, base, held = queries.n_rows, source, None
    if neighbors is None:
        refuse_unused("without neighbors", neighbors_array=neighbors_array)
    n_neighbors = min(10, base.n_rows) if n_neighbors is None else n_neighbors
    n_neighbors = whole_number(n_neighbors, "n_neighbors", 1, base.n_rows)
    most_bits = max(h.n_bits_ if h.is_fitted else h.code_length(source.width) for _, h in hashers)
    is_asymmetric = any((scoring or h.default_scoring) == "asymmetric" for _, h in hashers)
    n_levels = most_bits + ASYMMETRIC_LEVELS * is_asymmetric
    needed = n_queries * (96 * n_levels + 32 * source.width + 96 * n_neighbors)
    if needed > max(half_budget, _LEAST_BYTES) * 2:
        raise LimitError(
            f"scoring {n_queries:,} queries at {most_bits:,} bits takes {format_size(needed)}, "
            "more than max_memory leaves; give fewer queries or raise max_memory"
        )

    classes = _classes(labels, query_labels, label_separator, source.n_rows, n_queries, held)
    vectors = queries.read(0, n_queries) if held is None else source.take(held, half_budget)
    widened(vectors, unit, held, "query" if held is None else "row")  # refuses zero vectors

    def score_all(progress: Progress) -> list[Score]:
        own_job, read_bytes = replace(job, progress=progress), half_budget // 2
        if neighbors is None:
            pairs = truth.exact_neighbors(base, vectors, n_neighbors, metric, read_bytes, own_job)
        else:
            pairs = truth.listed_neighbors(
                neighbors, neighbors_array, n_queries, base.n_rows, n_neighbors
            )
        trial = Trial(base, vectors, classes, pairs, n_neighbors, read_bytes, max_memory, own_job)
        return [trial.score(name, hasher, scoring, depths, radius) for name, hasher in hashers]

    scores = run_interruptibly(score_all, progress)
    hits = "neighbors" if classes is None else "labels"
    return Evaluation(scores, hits, metric, base.n_rows, n_queries, n_neighbors, radius)


def _shared_intake(hashers: list[Hasher], source: Source, metric: str) -> Intake:
    """Every method ranks the same float32 rows, so all must take the same centre off them."""
    first, *others = [h.intake_ for h in hashers if h.is_fitted] or [
        Intake.learned_from(source, metric)
    ]
    if not all(np.array_equal(first.centre, other.centre) for other in others):  # type: ignore[arg-type]
        raise InputError("the hashers were fitted around different centres; evaluate each alone")
    return first


def _held_out_count(source: Source, n_queries: int | None) -> int:
    if source.n_rows < 2:
        raise InputError(f"{source.name} has too few rows to hold any out; give queries")
    if n_queries is None:
        return min(_HELD_OUT, max(1, source.n_rows // 10))
    return whole_number(n_queries, "n_queries", 1, source.n_rows - 1)


def _open_queries(queries: Any, source: Source) -> Source:
    opened = open_vectors(queries)
    if opened.width != source.width:
        raise InputError(
            f"the queries have {opened.width:,} dimensions and the source has {source.width:,}; "
            "give vectors of the same kind"
        )
    for rows in (opened, source):
        if rows.n_rows == 0:
            raise InputError(f"{rows.name} has no rows; give at least one vector")
    return opened


def _classes(
    labels: Any,
    query_labels: Any,
    separator: str | None,
    n_rows: int,
    n_queries: int,
    held: np.ndarray | None,
) -> Labels | None:
    if labels is None and query_labels is None:
        refuse_unused("without labels", label_separator=separator)
        return None
    if labels is None or (held is None and query_labels is None):
        raise InputError("rows and queries both need classes; give labels and query_labels")
    if separator is not None and not (isinstance(separator, str) and separator):
        raise InputError(f'label_separator must be text such as "|", not {separator!r}')
    of_rows = read_labels(labels, "labels", n_rows, separator)
    if held is None:
        return relevance(read_labels(query_labels, "query_labels", n_queries, separator), of_rows)
    is_held = np.zeros(n_rows, bool)
    is_held[held] = True
    return relevance(of_rows.where(is_held), of_rows.where(~is_held))
