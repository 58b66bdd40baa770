"""The stage that finds the confidence which each recall target takes, by running real searches.

Held-out rows are the ordinary queries. Some harder kinds are made, and each must pass the target
too, so that the confidence does not rest on the queries being like the rows.
"""

from functools import partial

import numpy as np

from hashindex.kernels.jit import read_only
from hashindex.learning.job import Job
from hashindex.learning.neighbors import directions_of
from hashindex.runtime.blas import serial_blas
from hashindex.search.vectors.exact import no_hits
from hashindex.search.vectors.lists import ListSearch, PlannedSearch
from hashindex.search.vectors.recall import UNREACHABLE
from hashindex.search.vectors.workspace import MOST_QUERIES, workspace_for
from hashindex.store import masks
from hashindex.store.arrays.inverted_file import LEAST_ROWS, Calibration
from hashindex.store.output import Output
from hashindex.writing.ivf.files import Files, run_alone
from hashindex.writing.new_segment import NewSegment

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


def calibrate(segment: NewSegment, files: Files) -> None:
    sparse_share = min(0.5, max(_SPARSE_SHARE, LEAST_ROWS / segment.n_rows))
    shares = np.array([sparse_share, 1])
    target = Calibration.declare(segment.draft.create, (len(shares), len(_DEPTHS), len(_TARGETS)))
    run_alone(segment, "calibrating", partial(_calibrate, files, shares, target))


def _calibrate(
    files: Files, shares: np.ndarray, target: Calibration, threads: int, output: Output
) -> None:
    job, n_rows, held_out = (
        Job(np.random.default_rng(_SEED), threads),
        files.codes.shape[0],
        files.held_out(),
    )
    kinds = _kinds_of_queries(files, held_out, job.rng)
    usual, table = _usual_remoteness(files.search(), kinds[0]), []
    for share in shares:
        is_allowed = job.rng.random(n_rows, np.float32) < share
        is_allowed[held_out] = False
        search = files.search(masks.mask_of(np.flatnonzero(is_allowed), n_rows))
        search.usual_remoteness = usual
        if share < 1:
            search.repack()
        curves = [_curves_by_depth(search, queries, job) for queries in kinds]
        table.append([_choose_confidences(*by_kind) for by_kind in zip(*curves, strict=True)])
    confidences, recalls = np.moveaxis(np.array(table), 2, 0)
    values = shares, _DEPTHS, _TARGETS, confidences, recalls, [usual]
    for file, array in zip(vars(target).values(), values, strict=True):
        output.write(file, 0, np.asarray(array))


def _kinds_of_queries(
    files: Files, held_out: np.ndarray, rng: np.random.Generator
) -> list[np.ndarray]:
    """The held-out rows; means of 2 of them; means of 8 stored rows; noise; and where
    the rows are sparse, parts of them.

    A mean lies between the lists, and the rows that it was made of are hits that no centroid leads
    to. The noise points where the rows hardly vary, so that the order of the lists says little.
    """
    metric, space, vectors = files.hasher.metric_, files.hasher.decoder_.space, files.vectors.read()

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


def _curves_by_depth(search: ListSearch, queries: np.ndarray, job: Job) -> list[np.ndarray]:
    is_deep = np.arange(len(queries)) % _DEEP_STRIDE == 0
    truth = np.empty((len(queries), _DEPTHS[-1]), np.uint32)
    for chosen, depth in (is_deep, _DEPTHS[-1]), (~is_deep, _DEPTHS[0]):
        truth[chosen, :depth] = _true_neighbors(search, queries[chosen], depth, job)
    return [
        _recall_curve(search, queries[::stride], truth[::stride, :depth], job)
        for depth, stride in zip(_DEPTHS, (1, _DEEP_STRIDE, _DEEP_STRIDE), strict=True)
    ]


def _true_neighbors(search: ListSearch, queries: np.ndarray, k: int, job: Job) -> np.ndarray:
    distances, positions = no_hits(len(queries), k)

    def find(block: slice) -> None:
        search.exact.merge(read_only(queries[block]), distances[block], positions[block], False)

    job.each(find, len(queries), min(MOST_QUERIES // 2, 1 + len(queries) // job.threads))
    return positions


def _recall_curve(
    search: ListSearch, queries: np.ndarray, truth: np.ndarray, job: Job
) -> np.ndarray:
    """For each of the levels: the recall of searches that stop at it, its standard error, and the
    share of them that the first round does not satisfy."""
    k = truth.shape[1]

    def trace(block: slice) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each query's confidence and recall after each round, until it has all its neighbours."""
        wanted, is_wanted = np.empty(k, np.uint32), np.zeros(len(search.exact.rows.quantised), bool)
        planned = PlannedSearch(search, search.effort(k, np.inf)._replace(wanted=wanted))
        hits, traces = no_hits(1, 1), []
        for query, wanted[:] in zip(read_only(queries[block]), truth[block], strict=True):
            planned.run(query[None], *hits, True)
            work = workspace_for(planned.sizes).fields
            n_rounds = int(np.argmax(work.confidences == np.inf))
            is_wanted[wanted] = True
            places = np.flatnonzero(is_wanted[work.measured[: work.state["n_measured"][0]]])
            is_wanted[wanted] = False
            recalls = places.searchsorted(work.counts[:n_rounds]) / k
            traces.append((np.maximum.accumulate(work.confidences[:n_rounds]), recalls))
        return traces

    traces = [each for part in job.map(trace, len(queries), 64) for each in part]
    # A search goes on from a round at every level above its confidence, and ends as an exact one.
    confidences = np.concatenate([np.append(-np.inf, own) for own, _ in traces])
    before = np.concatenate([np.append(0, recalls) for _, recalls in traces])
    after = np.concatenate([np.append(recalls, 1) for _, recalls in traces])
    levels = _LEVELS.searchsorted(confidences, "right")

    def mean_of(steps: np.ndarray, at: np.ndarray = levels) -> np.ndarray:
        return np.bincount(at, steps, len(_LEVELS)).cumsum() / len(queries)

    mean, mean_square = mean_of(after - before), mean_of(after**2 - before**2)
    firsts = _LEVELS.searchsorted([own[0] if len(own) else -np.inf for own, _ in traces], "right")
    error = np.sqrt((mean_square - mean**2).clip(0) / len(queries))
    return np.array([mean, error, mean_of(np.ones(len(firsts)), firsts)])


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
