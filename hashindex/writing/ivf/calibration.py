"""The stage that finds the confidence which each recall target takes, by running real searches.

Held-out rows are the ordinary queries. Some harder kinds are made, and each must pass the target
too, so that the confidence does not rest on the queries being like the rows.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hashindex.kernels.jit import read_only
from hashindex.learning.job import THREAD_BYTES
from hashindex.learning.neighbors import directions_of
from hashindex.runtime.blas import serial_blas
from hashindex.runtime.threads import spans
from hashindex.search.vectors.exact import no_hits
from hashindex.search.vectors.lists import ListSearch, PlannedSearch
from hashindex.search.vectors.recall import UNREACHABLE
from hashindex.search.vectors.workspace import MOST_QUERIES, workspace_for
from hashindex.store import masks
from hashindex.store.arrays.inverted_file import LEAST_ROWS, Calibration
from hashindex.store.files import ArrayFile
from hashindex.store.output import Output
from hashindex.writing.ivf.files import Files
from hashindex.writing.new_segment import NewSegment
from hashindex.writing.tasks import Task

_DEPTHS = (10, 30, 100)
_TARGETS = np.array([0.5, 0.7, 0.8, 0.85, 0.9, 0.92, 0.94, 0.95, 0.96, 0.97, 0.98, 0.99, 0.995])
_SPARSE_SHARE = 1 / 16
_MADE_QUERIES = 256  # of each kind
_AVOIDED_ROWS = 256
_SPARSE_ROWS = 0.2  # the share of the values that are not zero
_SEED = 0x9E3779B9  # with a common one, the noise would repeat rows that were generated from it
_DEEP_STRIDE = 4  # a search for more hits proves more, so only every fourth query makes one
_STANDARD_ERRORS = 1.5  # by which held-out rows must pass a target
_SPARED_MISSES = 0.2  # of those that a target allows; the made kinds leave them to harder ones
_MOST_ASKED = 0.985  # of the made kinds, which are too few to prove more
_SECOND_ROUNDS = (0.01 / (1 - _TARGETS)).clip(max=0.5)  # the share of held-out rows that take one
_MOST_UNPROVED = 0.6  # a confidence that is asked only because it is cheap
_LEVELS = np.append(np.linspace(-1, 2.2, 801), UNREACHABLE)  # the confidences that are tried


class _Trial(NamedTuple):
    share: float  # of the rows, that are allowed
    kind: int
    queries: np.ndarray
    usual_remoteness: float


def calibrate(segment: NewSegment, files: Files) -> None:
    draft, shares = segment.draft, [min(0.5, max(_SPARSE_SHARE, LEAST_ROWS / files.n_rows)), 1]
    kinds = _kinds_of_queries(files, files.held_out(), np.random.default_rng(_SEED))
    usual = _usual_remoteness(files.search(), kinds[0])
    trials = [
        _Trial(share, kind, queries[start:stop], usual)
        for share in reversed(shares)  # the longest first
        for kind, queries in enumerate(kinds)
        for start, stop in spans(len(queries), MOST_QUERIES)
    ]
    tallies = draft.scratch("tallies", "float64", (len(trials), len(_DEPTHS), 4, len(_LEVELS)))
    max_bytes = segment.resources.for_rows(files.n_rows).task_bytes(len(trials)) // 2
    work = partial(_run_trial, files, max_bytes, tallies)
    n_bytes = THREAD_BYTES + files.n_rows // 2
    tasks = [
        Task(str(at), len(trial.queries), partial(work, at, trial), True, n_bytes)
        for at, trial in enumerate(trials)
    ]
    segment.run("calibrating", tasks)
    totals = np.zeros((len(shares), len(kinds), *tallies.shape[1:]))
    for trial, tally in zip(trials, tallies.read(), strict=True):
        totals[shares.index(trial.share), trial.kind] += tally
    table = [
        [_choose_confidences(*map(_curve_of, by_kind)) for by_kind in by_depth]
        for by_depth in totals.swapaxes(1, 2)
    ]
    confidences, recalls = np.moveaxis(np.array(table), 2, 0)
    values = shares, _DEPTHS, _TARGETS, confidences, recalls, [usual]
    target = Calibration.declare(draft.create, confidences.shape)
    for file, array in zip(vars(target).values(), values, strict=True):
        draft.write(file, 0, np.asarray(array))


def _run_trial(
    files: Files, max_bytes: int, target: ArrayFile, number: int, trial: _Trial, output: Output
) -> None:
    rng, mask = np.random.default_rng(_SEED + 1), masks.empty_mask(files.n_rows)
    for start, stop in spans(files.n_rows, 2**20):
        masks.put_flags(mask, start, rng.random(stop - start, np.float32) < trial.share)
    search = files.search(mask & ~masks.mask_of(files.held_out(), files.n_rows))
    search.usual_remoteness, queries = trial.usual_remoteness, read_only(trial.queries)
    if trial.share < 1 and search.repacked_bytes <= max_bytes:
        search.repack()
    rows = _true_neighbors(search, queries)
    truth = search.exact.allowed.quantised.places_of(rows).astype(np.uint32)
    tallies = [
        _tally(search, queries[::stride], truth[::stride, :depth])
        for depth, stride in zip(_DEPTHS, (1, _DEEP_STRIDE, _DEEP_STRIDE), strict=True)
    ]
    output.write(target, number, np.array(tallies))


def _kinds_of_queries(
    files: Files, held_out: np.ndarray, rng: np.random.Generator
) -> list[np.ndarray]:
    """The held-out rows; means of 2 of them; means of 8 stored rows; noise; and where
    the rows are sparse, parts of them.

    A mean lies between the lists, and the rows that it was made of are hits that no centroid leads
    to. The noise points where the rows hardly vary, so that the order of the lists says little.
    """
    metric, space = files.hasher.metric_, files.hasher.decoder_.space
    vectors = files.vectors.read(scattered=True)

    def rows_at(numbers: np.ndarray) -> np.ndarray:
        rows = vectors[numbers].astype(np.float64)
        return directions_of(rows) if metric == "cosine" else rows

    def means(count: int, among: np.ndarray | int) -> np.ndarray:
        return np.mean([rows_at(rng.choice(among, _MADE_QUERIES)) for _ in range(count)], axis=0)

    rows = rows_at(held_out)
    if metric == "ip":  # queries, such as users beside items, may point against the rows' offset
        noise = rng.normal(size=(_MADE_QUERIES, len(space.mean))) * directions_of(rows).std(axis=0)
    else:
        avoided = directions_of(rows[:_AVOIDED_ROWS] - space.mean)
        noise = space.mean + _directions_across(avoided, rng) / space.scale
    made = [means(2, held_out), means(8, len(vectors)), noise]
    if np.count_nonzero(rows) < _SPARSE_ROWS * rows.size:
        made.append(_with_three_values(rows[:_MADE_QUERIES], rng))
    limit = np.finfo(np.float32).max
    kinds = [each.clip(-limit, limit).astype(np.float32) for each in (rows, *made)]
    kinds = [each[each.any(axis=1) | (metric != "cosine")] for each in kinds]
    return [each for each in kinds if len(each)]


def _with_three_values(rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """As a query of a few words is to a document."""
    draws = rng.random(rows.shape) * (rows != 0)
    return rows * (draws >= np.sort(draws)[:, -3:].min(axis=1, keepdims=True))


def _directions_across(rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """What a ridge regression on rows of length 1 leaves of white noise. It halves the noise along
    an axis of average variance, and all but removes it along the leading ones."""
    count, width = rows.shape
    noise = rng.normal(size=(_MADE_QUERIES, width))
    with serial_blas():
        weights = np.linalg.solve(rows @ rows.T + np.eye(count) * count / width, rows @ noise.T)
        return directions_of(noise - weights.T @ rows)


def _usual_remoteness(search: ListSearch, queries: np.ndarray) -> float:
    effort = search.effort(1, -np.inf)._replace(n_rounds=1, must_finish=False)
    planned, hits, values = PlannedSearch(search, effort), no_hits(1, 1), []
    for query in read_only(queries):
        planned.run(query[None], *hits, True)
        values.append(workspace_for(planned.sizes).fields.state["remoteness"][0])
    return float(np.float32(np.median(values)))


def _true_neighbors(search: ListSearch, queries: np.ndarray) -> np.ndarray:
    """As deep as each query is traced. A short search first bounds their distances, so that the
    exact one reads few vectors."""
    distances, positions = no_hits(len(queries), _DEPTHS[-1])
    effort = search.effort(_DEPTHS[-1], -np.inf)._replace(n_rounds=1, must_finish=False)
    PlannedSearch(search, effort).run(queries, distances, positions, True)
    is_deep = np.arange(len(queries)) % _DEEP_STRIDE == 0
    limits = np.where(is_deep, distances[:, -1], distances[:, _DEPTHS[0] - 1])
    distances[:], positions[:] = np.nextafter(limits, np.float32(np.inf))[:, None], -1
    search.exact.merge(queries, distances, positions, False)
    return positions


def _tally(search: ListSearch, queries: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """For each of the levels, sums over the queries: of 1; of the recall of a search that stops at
    it, and of its square; and of whether the first round falls short of it."""
    k, n_rows = truth.shape[1], len(search.rows.quantised)
    wanted, hits, traces = np.empty(k, np.uint32), no_hits(1, 1), []
    planned = PlannedSearch(search, search.effort(k, np.inf)._replace(wanted=wanted))
    for query, wanted[:] in zip(queries, truth, strict=True):
        # Its confidence and recall after each round, until it has all its neighbours.
        planned.run(query[None], *hits, True)
        work = workspace_for(planned.sizes).fields
        n_rounds = int(np.argmax(work.confidences == np.inf))
        measured = work.measured[: work.state["n_measured"][0]]
        found = np.flatnonzero(
            masks.has_rows(masks.mask_of(wanted.astype(np.int64), n_rows), measured)
        )
        recalls = found.searchsorted(work.counts[:n_rounds]) / k
        traces.append((np.maximum.accumulate(work.confidences[:n_rounds]), recalls))
    # A search goes on from a round at every level above its confidence, and ends as an exact one.
    confidences = np.concatenate([np.append(-np.inf, own) for own, _ in traces])
    before = np.concatenate([np.append(0, recalls) for _, recalls in traces])
    after = np.concatenate([np.append(recalls, 1) for _, recalls in traces])

    def sum_of(steps: np.ndarray | None, at: ArrayLike) -> np.ndarray:
        return np.bincount(_LEVELS.searchsorted(at, "right"), steps, len(_LEVELS)).cumsum()

    return np.array(
        [
            np.full(len(_LEVELS), len(queries)),
            sum_of(after - before, confidences),
            sum_of(after**2 - before**2, confidences),
            sum_of(None, [own[0] if len(own) else -np.inf for own, _ in traces]),
        ]
    )


def _curve_of(tally: np.ndarray) -> np.ndarray:
    """For each of the levels: the recall, its standard error, and the share of second rounds."""
    mean, mean_square, seconds = tally[1:] / tally[0]
    return np.array([mean, np.sqrt((mean_square - mean**2).clip(0) / tally[0]), seconds])


def _choose_confidences(ordinary: np.ndarray, *others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The least confidence that meets each target, and the held-out rows' recall at it."""
    targets, worst = _TARGETS[:, None] - 1e-9, np.min([each[0] for each in others], axis=0)
    is_proved = ordinary[0] - _STANDARD_ERRORS * ordinary[1] >= targets
    # Where held-out rows are easy, more confidence costs them little, and guards kinds not made.
    is_used_up = (ordinary[2] >= _SECOND_ROUNDS[:, None]) | (_LEVELS >= _MOST_UNPROVED)
    asked = (targets + _SPARED_MISSES * (1 - targets)).clip(max=_MOST_ASKED)
    is_enough = is_proved & (worst >= asked) & is_used_up
    is_enough[:, -1] = True
    levels = is_enough.argmax(axis=1)
    return _LEVELS[levels], ordinary[0, levels]
