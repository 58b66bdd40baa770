"""Measures what effort reaches what recall in one segment, with held-out rows as queries.

A true neighbour is found if its cell is visited and its estimate makes the shortlist. So two
numbers for each neighbour give the recall of every effort: the reach that takes in its cell,
and the rows whose estimates beat its own.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from hashindex.hashers.decoder import Decoder, Queries
from hashindex.kernels.training.nearest import References
from hashindex.kernels.vectors.queries import COARSE, score_cells
from hashindex.learning.job import THREAD_BYTES, Job, block_rows
from hashindex.learning.neighbors import Nearest
from hashindex.runtime.blas import serial_blas
from hashindex.runtime.memory import rows_within
from hashindex.runtime.threads import spans
from hashindex.search.vectors.rerank import measure_rows
from hashindex.search.vectors.shortlists import Shortlister, centre_scores, digits_of, positions_in
from hashindex.store.arrays.cells import EFFORT_KS, EFFORT_RECALLS
from hashindex.store.draft import Draft
from hashindex.writing.partitioning import BYTES_PER_ROW, LEAST_ROWS, Cells, find_cells, write_cells
from hashindex.writing.resources import Resources

_QUERIES = 2_048
_SPARE_NEIGHBORS = 28  # for a row's twins
_TWIN_RATIO = 0.6  # of one distance to the next
_STRAY_RATIO = 1.5
# Rows that the codes describe this much worse than usual, as when they came after the training,
# must reach the target by themselves.
_MISFIT_RATIO, _LEAST_MISFITS = 6, 40
_GROUPS = 64  # of queries, whose spread gives the sampling error
_STANDARD_ERRORS = 2.5
_SHORTLISTS = (512, 4_096, 32_768)
_NEVER = 2**40
_STEP = 1.08  # between the efforts that are tried
_REACHES = np.append(0.01 * _STEP ** np.arange(180), np.inf)
_PLANE_NS, _CANDIDATE_NS, _BYTE_NS = 0.9, 40, 0.07  # only their ratios matter


class _Sample(NamedTuple):
    steps: np.ndarray  # [query, neighbour]: the first of the reaches that takes it in
    ranks: np.ndarray  # the shortest shortlist that holds it; 0 for padding
    distances: np.ndarray
    errors: np.ndarray  # of decoding each query's own row
    added: np.ndarray  # [block, reach]: the rows that the reach adds for a block of queries


def calibrate(draft: Draft, decoder: Decoder, n_bits: int, resources: Resources) -> None:
    """Add the cells and the efforts to a segment that has its vectors and planes."""
    arrays = {name: file.read() for name, file in draft.files.items()}
    vectors, max_bytes = arrays["vectors"], resources.max_bytes
    threads = min(resources.threads, rows_within(max_bytes // 2, THREAD_BYTES))
    job = Job(np.random.default_rng(0), threads, resources.progress)
    held_out, cells = job.rng.permutation(job.choose(len(vectors), _QUERIES)), None
    if LEAST_ROWS <= len(vectors) <= max_bytes // BYTES_PER_ROW:
        with serial_blas():
            cells = find_cells(vectors, held_out, decoder, job, max_bytes)
        write_cells(draft, cells, n_bits)

    def measure(block: slice) -> _Sample:
        own = np.asarray(vectors[held_out[block]], np.float32)
        queries = decoder.prepare(own)
        neighbors, distances = _true_neighbors(own, queries, vectors, decoder)
        ranks = _estimate_ranks(queries, neighbors, arrays, decoder.metric) * (neighbors >= 0)
        steps, added = _cell_steps(queries, neighbors, cells, decoder.metric)
        errors = decoder.errors(arrays["codes"][held_out[block]], own)
        return _Sample(steps, ranks, distances, errors, added[None])

    n_cells = len(cells.centres) if cells else 0
    size = min(512, block_rows(2 * vectors.shape[1] + 8 * n_bits + 4 * n_cells))
    parts = job.map(measure, len(held_out), size, "calibrating")
    sample = _Sample(*map(np.concatenate, zip(*parts, strict=True)))
    visited = sample.added.sum(axis=0).cumsum() / len(held_out)
    visited[(2 * visited > len(vectors)) | np.isinf(_REACHES)] = len(vectors)  # a scan is quicker
    prices = _PLANE_NS * n_bits / 512, _CANDIDATE_NS + _BYTE_NS * vectors[0].nbytes
    draft.put("efforts", _cheapest_efforts(sample, visited, prices))
    if decoder.metric != "ip":  # an inner product has no scale of its own
        draft.put(
            "stray_limits", np.array([_stray_limit(sample, k) for k in EFFORT_KS], np.float32)
        )


def _stray_limit(sample: _Sample, k: int) -> float:
    """The k-th distance past which a query is unlike the sample."""
    kth = sample.distances[sample.ranks[:, k - 1] > 0, k - 1]
    return _STRAY_RATIO * float(np.quantile(kth, 0.995)) if len(kth) else 0


def _true_neighbors(
    own: np.ndarray, queries: Queries, vectors: np.ndarray, decoder: Decoder
) -> tuple[np.ndarray, np.ndarray]:
    """Each query's nearest rows in order, padded with −1, and their distances.

    Its twins do not count: the rows, itself among them, that are far nearer than all others. They
    are found with no effort, and a new query has none.
    """
    found = Nearest(queries.rows, EFFORT_KS[-1] + _SPARE_NEIGHBORS)
    for start, stop in spans(len(vectors), block_rows(8 * vectors.shape[1])):
        rows = decoder.standardise(np.asarray(vectors[start:stop], np.float32))
        found.meet(References.of(rows, start, by_product=decoder.metric == "ip"))
    rows = found.result()[1]
    apart, distances = np.empty((2, *rows.shape), np.float32)
    measure_rows(vectors, rows, queries.vectors, decoder.metric, distances)
    if decoder.metric == "ip":
        measure_rows(vectors, rows, own.astype(np.float64), "l2", apart)
    else:
        apart = np.sqrt(distances) if decoder.metric == "cosine" else distances
    rising = np.sort(apart)
    before_gaps = rising[:, :-1] * (rising[:, :-1] < _TWIN_RATIO * rising[:, 1:])
    is_twin = apart <= before_gaps.max(axis=1, keepdims=True)
    order = np.lexsort((distances, is_twin))[:, : EFFORT_KS[-1]]
    neighbors = np.take_along_axis(np.where(is_twin, -1, rows), order, 1)
    return neighbors, np.take_along_axis(distances, order, 1)


def _cell_steps(
    queries: Queries, neighbors: np.ndarray, cells: Cells | None, metric: str
) -> tuple[np.ndarray, np.ndarray]:
    """The first of the reaches that takes in each neighbour, and the rows that each one adds."""
    if cells is None:
        return np.full(neighbors.shape, len(_REACHES) - 1), np.zeros(len(_REACHES))
    scores, _, units = score_cells(
        queries.rows, *centre_scores(cells.centres, metric), metric == "ip"
    )
    order, sizes = np.argsort(-scores), np.bincount(cells.of_rows, minlength=scores.shape[1])
    before = np.empty(scores.shape, np.float32)
    np.put_along_axis(before, order, sizes[order].cumsum(axis=1) - sizes[order], 1)
    gaps = (scores.max(axis=1, keepdims=True) - scores) / units[:, None]
    steps = _REACHES.searchsorted(gaps * np.sqrt(before), "right").clip(max=len(_REACHES) - 1)
    added = np.bincount(steps.ravel(), np.tile(sizes, len(steps)), len(_REACHES))
    return np.take_along_axis(steps, cells.of_rows[neighbors].astype(np.int64), 1), added


def _estimate_ranks(
    queries: Queries, neighbors: np.ndarray, arrays: Mapping[str, np.ndarray], metric: str
) -> np.ndarray:
    """The shortest shortlist that holds each neighbour."""
    lister, ranks = Shortlister(arrays, None, 0, metric), np.full(neighbors.shape, _NEVER)
    for count in _SHORTLISTS:
        is_missing = (ranks == _NEVER) & (neighbors >= 0)
        if is_missing[:, 0].mean() < 0.001 > is_missing.mean():
            break
        waiting = np.flatnonzero(is_missing.any(axis=1))
        for start, stop in spans(len(waiting), 2**17 // count):
            chosen = waiting[start:stop]
            keys = lister.scan(digits_of(queries.take(chosen), COARSE), count)
            listed = np.sort(positions_in(np.sort(keys)) << 16 | np.arange(keys.shape[1]))
            for query, own in zip(chosen, listed, strict=True):
                found = own.take(own.searchsorted(neighbors[query] << 16), mode="clip")
                ranks[query] = np.where(found >> 16 == neighbors[query], 1 + found % 2**16, _NEVER)
    return ranks


def _cheapest_efforts(
    sample: _Sample, visited: np.ndarray, prices: tuple[float, float]
) -> np.ndarray:
    """For each k and target: a reach, its usual rows, the candidates and their recall.

    All are zero where no effort is proved to be enough. `visited` has the rows of each reach.
    """
    n_rows = visited[-1]
    ladder = np.unique(np.geomspace(1, n_rows, int(np.log(n_rows) / np.log(_STEP))).round())
    shape = len(_REACHES), len(ladder) + 1
    needs = sample.steps * shape[1] + ladder.searchsorted(sample.ranks)
    costs = np.add.outer(visited * prices[0], ladder * prices[1])
    is_misfit = sample.errors > _MISFIT_RATIO * np.median(sample.errors)

    def recalls(group: np.ndarray) -> np.ndarray:
        counts = np.bincount(group.ravel(), minlength=math.prod(shape)).reshape(shape)
        return counts[:, :-1].cumsum(0).cumsum(1) / group.size

    efforts = np.zeros((len(EFFORT_KS), len(EFFORT_RECALLS), 4), np.float32)
    for table, k in zip(efforts, EFFORT_KS, strict=True):
        is_usable = sample.ranks[:, k - 1] > 0
        n_queries = is_usable.sum() // _GROUPS * _GROUPS
        if not n_queries:
            continue
        total, squares = np.zeros((2, *costs.shape))
        for reached in map(recalls, np.split(needs[is_usable, :k][:n_queries], _GROUPS)):
            total += reached
            squares += reached**2
        mean = total / _GROUPS
        variance = (squares / _GROUPS - mean**2).clip(0) / (_GROUPS - 1)
        # As in Wilson's interval, a sample without a miss does not prove that there are none.
        slack = _STANDARD_ERRORS**2 / (2 * n_queries)
        proven = mean - slack - np.sqrt(_STANDARD_ERRORS**2 * variance + slack**2)
        if len(misfits := needs[is_usable & is_misfit, :k]) >= _LEAST_MISFITS:
            proven = np.minimum(proven, recalls(misfits))
        for entry, target in zip(table, EFFORT_RECALLS, strict=True):
            allowed = np.where((proven >= target) & (ladder >= k), costs, np.inf)
            step, count = np.unravel_index(allowed.argmin(), costs.shape)
            if allowed[step, count] < np.inf:
                step = np.intp(-1) if visited[step] == n_rows else step
                rows = max(visited[step], ladder[count])
                entry[:] = _REACHES[step], rows, ladder[count], mean[step, count]
    return efforts
