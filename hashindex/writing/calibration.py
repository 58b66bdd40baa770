"""Measures what effort reaches what recall in one segment, with held-out rows as queries.

A true neighbour is found if its cell is visited and its estimate makes the shortlist. So two
numbers for each neighbour give the recall of every effort: the rows that are visited before its
cell, and the rows whose estimates beat its own.
"""

from collections.abc import Mapping

import numpy as np

from hashindex.budget import rows_within
from hashindex.execution import spans
from hashindex.hashers.decoder import Decoder, Queries
from hashindex.learning.job import THREAD_BYTES, Job, block_rows, serial_blas
from hashindex.learning.neighbors import Nearest, References
from hashindex.search.shortlists import COARSE, Shortlister, cell_scorer, digits_of, positions_in
from hashindex.search.vectors import measure_rows
from hashindex.store.parts import Draft
from hashindex.store.segment import EFFORT_KS, EFFORT_RECALLS
from hashindex.writing.cells import LEAST_ROWS, Cells, find_cells, write_cells
from hashindex.writing.resources import Resources

_QUERIES = 2_048
_SPARE_NEIGHBORS = 12  # for the row itself and its copies, which do not count
_GROUPS = 64  # of queries, whose spread gives the sampling error
_STANDARD_ERRORS = 2.5
_SHORTLISTS = (512, 4_096, 32_768)
_NEVER = 2**40
_STEP = 1.08  # between the efforts that are tried
_PLANE_NS, _CANDIDATE_NS, _BYTE_NS = 0.5, 40, 0.05  # only their ratios matter


def calibrate(draft: Draft, decoder: Decoder, n_bits: int, resources: Resources) -> None:
    """Add the cells and the efforts to a segment that has its vectors and planes."""
    arrays = {name: file.read() for name, file in draft.files.items()}
    vectors, max_bytes = arrays["vectors"], resources.max_bytes
    threads = min(resources.threads, rows_within(max_bytes // 2, THREAD_BYTES))
    job = Job(np.random.default_rng(0), threads, resources.progress)
    held_out, cells = job.rng.permutation(job.choose(len(vectors), _QUERIES)), None
    if len(vectors) >= LEAST_ROWS:
        with serial_blas():
            cells = find_cells(vectors, held_out, decoder, job, max_bytes)
        write_cells(draft, cells, n_bits)

    def measure(block: slice) -> np.ndarray:
        own = np.asarray(vectors[held_out[block]], np.float32)
        queries = decoder.prepare(own)
        neighbors = _true_neighbors(own, queries, vectors, decoder)
        visited = _rows_visited(queries, neighbors, cells, decoder.metric, len(vectors))
        ranks = _estimate_ranks(queries, neighbors, arrays, decoder.metric)
        return np.stack([visited, ranks]) * (neighbors >= 0)

    size = min(512, block_rows(2 * vectors.shape[1] + 8 * n_bits))
    needs = np.concatenate(list(job.map(measure, len(held_out), size, "calibrating")), axis=1)
    prices = _PLANE_NS * n_bits / 512, _CANDIDATE_NS + _BYTE_NS * vectors[0].nbytes
    draft.put("efforts", _cheapest_efforts(needs, len(vectors), prices))


def _true_neighbors(
    own: np.ndarray, queries: Queries, vectors: np.ndarray, decoder: Decoder
) -> np.ndarray:
    """Each query's nearest rows in order, other than its copies; padded with −1."""
    found = Nearest(queries.rows, EFFORT_KS[-1] + _SPARE_NEIGHBORS)
    for start, stop in spans(len(vectors), block_rows(8 * vectors.shape[1])):
        rows = decoder.standardise(np.asarray(vectors[start:stop], np.float32))
        found.meet(References(rows, start, by_product=decoder.metric == "ip"))
    rows = found.result()[1]
    apart, distances, slots = *np.empty((2, *rows.shape), np.float32), np.arange(rows.size)
    measure_rows(vectors, rows.ravel(), slots, own.astype(np.float64), "l2", apart)
    measure_rows(vectors, rows.ravel(), slots, queries.vectors, decoder.metric, distances)
    is_copy = (apart == 0) | ((distances == 0) & (decoder.metric == "cosine"))
    order = np.lexsort((distances, is_copy))[:, : EFFORT_KS[-1]]
    return np.take_along_axis(np.where(is_copy, -1, rows), order, 1)


def _rows_visited(
    queries: Queries, neighbors: np.ndarray, cells: Cells | None, metric: str, n_rows: int
) -> np.ndarray:
    """The least budget of rows with which each neighbour's cell is visited."""
    if cells is None:
        return np.full(neighbors.shape, n_rows)
    order = np.argsort(-cell_scorer(cells.centres, metric)(queries.rows))
    sizes = np.bincount(cells.of_rows, minlength=len(cells.centres))[order]
    before = np.empty_like(sizes)
    np.put_along_axis(before, order, sizes.cumsum(axis=1) - sizes, 1)
    return 1 + np.take_along_axis(before, cells.of_rows[neighbors].astype(np.int64), 1)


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


def _cheapest_efforts(needs: np.ndarray, n_rows: int, prices: tuple[float, float]) -> np.ndarray:
    """For each k and target: the rows, the candidates and their recall. Zeros if none will do."""
    ladder = np.unique(np.geomspace(1, n_rows, int(np.log(n_rows) / np.log(_STEP))).round())
    steps, size = ladder.searchsorted(needs), len(ladder) + 1
    # A search scans every row rather than the cells of most of them.
    visited = np.where(2 * ladder > n_rows, n_rows, ladder)
    costs = np.add.outer(visited * prices[0], ladder * prices[1])
    efforts = np.zeros((len(EFFORT_KS), len(EFFORT_RECALLS), 3), np.float32)
    for table, k in zip(efforts, EFFORT_KS, strict=True):
        usable = steps[:, needs[0, :, k - 1] > 0, :k]
        n_queries = usable.shape[1] // _GROUPS * _GROUPS
        if not n_queries:
            continue
        total, squares = np.zeros((2, size - 1, size - 1))
        for group in np.split((usable[0] * size + usable[1])[:n_queries], _GROUPS):
            counts = np.bincount(group.ravel(), minlength=size * size).reshape(size, size)
            recalls = counts[:-1, :-1].cumsum(0).cumsum(1) / group.size
            total += recalls
            squares += recalls**2
        mean = total / _GROUPS
        variance = (squares / _GROUPS - mean**2).clip(0) / (_GROUPS - 1)
        # As in Wilson's interval, a sample without a miss does not prove that there are none.
        slack = _STANDARD_ERRORS**2 / (2 * n_queries)
        proven = mean - slack - np.sqrt(_STANDARD_ERRORS**2 * variance + slack**2)
        for entry, target in zip(table, EFFORT_RECALLS, strict=True):
            allowed = np.where((proven >= target) & (ladder >= k), costs, np.inf)
            rows, count = np.unravel_index(allowed.argmin(), costs.shape)
            if allowed[rows, count] < np.inf:
                entry[:] = max(visited[rows], ladder[count]), ladder[count], mean[rows, count]
    return efforts
