"""Searches the inverted lists in rounds, each twice as wide, until the query's confidence suffices.

The confidence says how unlikely it is that a list not yet probed holds a better row. It is the
sum of four terms:

- The angle test. A row of the next list beats the bound only if its offset from the centroid points
  towards the query; this is about the cosine that it needs.
- How far the middle hit stands out from the last, in the same units. Where the hits are much alike,
  many rows are nearly as good, and they lie in many lists.
- A little for the work done: the share of the entries that are scanned, and the rounds, since later
  ones also measure more candidates and follow more links.
- Less, a penalty for a query that is unusually far from its nearest centroid. Many lists are about
  as near to such a query as the next one is, and each has its chance.

The rounds are the same whatever the target, so a higher one measures the same rows and more.
"""

import numpy as np

from hashindex.kernels.bundles import unbundler
from hashindex.kernels.hamming.planes import mask_has
from hashindex.kernels.jit import kernel, subroutine
from hashindex.kernels.vectors.candidates import measure_candidates, scan_lists
from hashindex.kernels.vectors.distances import INNER_PRODUCT
from hashindex.kernels.vectors.lanes import LANES, filled, if_at_most, lane_min, lesser, load
from hashindex.kernels.vectors.layout import Lists, Search, Workspace
from hashindex.kernels.vectors.measuring import keep_nearest, key_of, take_query
from hashindex.kernels.vectors.routing import list_at, make_tables, next_lists, take_lists
from hashindex.kernels.vectors.thresholds import NO_BOUND, kth_least

GROWTH = 2
_MARGIN, _MARGIN_A_ROUND = 1.3, 0.2  # in deviations of an estimate
_BEAM, _BEAM_A_ROUND = 1.1, 0.45  # the rows whose links are followed, for each hit
_ROUND_WEIGHT, _SHARE_WEIGHT = 0.014, 0.14
_MOST_CONTRAST = 0.1  # a few copies of the query say little about its other hits
_PENALTY, _MOST_PENALTY = 0.14, 0.21  # for each unit of remoteness above the usual
_DEVIATIONS = 4  # of a key's error, within which a row's true distance is measured

_search_in, _workspace_in = unbundler(Search), unbundler(Workspace)


@subroutine
def _least_cosine(lists: Lists, work: Workspace) -> float:
    """Under the inner product, where a wide list of long rows may be far down the order."""
    state, least = work.state[0], filled(1)
    for item in range(state.n_opened):
        radii, at = load(lists.radii, work.opened[item] * LANES), item * LANES
        cosines = (load(work.list_keys, at) - state.bound) / (radii * 2 + 1e-30)
        least = lesser(if_at_most(load(work.waiting, at), NO_BOUND, cosines, 1), least)
    return lane_min(least)


@subroutine
def _probed_radius(work: Workspace) -> float:
    """The mean over the probed entries. Rounding blurs which list a row is nearest to."""
    state = work.state[0]
    return np.float64(state.radius_sum / state.n_entries) + 2 * state.error


@subroutine
def _confidence(
    search: Search, work: Workspace, following: float, turn: int, penalty: float
) -> float:
    """`following` is the key of the next list."""
    state, lists, cosine = work.state[0], search.lists, np.inf
    if not state.bound < NO_BOUND:
        return -np.inf
    if following < NO_BOUND and search.rows.metric == INNER_PRODUCT:
        cosine = _least_cosine(lists, work)
    elif following < NO_BOUND:
        bound, half = np.float64(state.bound), search.effort.depth // 2
        middle = kth_least(work.keys, state.n_measured, half, 0, state.bound, work.rest)
        # Hits that are nearer than a list's usual row is to its centroid are not usual rows.
        radius = min(_probed_radius(work), np.sqrt(bound))
        unit = 2 * radius * np.sqrt(bound) + 1e-60
        contrast = min((bound - middle) / unit, _MOST_CONTRAST)
        cosine = (following + radius**2 - bound) / unit + contrast
    work_done = _ROUND_WEIGHT * turn + _SHARE_WEIGHT * state.n_entries / lists.n_entries
    return min(cosine - penalty, 1.0) + work_done


@subroutine
def _penalty(search: Search, work: Workspace) -> float:
    """Also notes the query's *remoteness*: its nearest centroid's key, set against the radii."""
    state, radius = work.state[0], _probed_radius(work) + 1e-30
    ratio = 1.0 if search.rows.metric == INNER_PRODUCT else state.nearest / radius**2
    state.remoteness = np.log(ratio + 1e-9)
    excess = state.remoteness - search.effort.usual_remoteness
    return min(_MOST_PENALTY, _PENALTY * max(0.0, excess))


@subroutine(inline=False)
def _run_rounds(search: Search, work: Workspace, query: int, bound: float) -> bool:
    """Whether the confidence was reached, or every wanted row was measured."""
    rows, routes, lists, effort = search.rows, search.routes, search.lists, search.effort
    state, n_probed, probes = work.state[0], 0, effort.first_probes
    make_tables(rows, routes, work)
    state.n_measured = state.n_kept = state.radius_sum = state.n_entries = 0
    state.bound, state.nearest, penalty = bound, NO_BOUND, 0.0
    for turn in range(effort.n_rounds):
        work.confidences[turn] = np.inf
        margin = np.float32(_MARGIN + _MARGIN_A_ROUND * turn)
        beam = int(effort.depth * (_BEAM + _BEAM_A_ROUND * turn))
        if len(effort.given_lists):
            given = effort.given_lists[query, n_probed : int(probes)]
            count, following = take_lists(rows, routes, work, given), NO_BOUND
        else:
            count = max(1, int(probes) - n_probed)
            count, following = next_lists(rows, routes, work, n_probed, count)
        n_probed, probes = n_probed + count, min(probes * GROWTH, len(routes.shifts))
        has_room = scan_lists(rows, lists, work, count, margin, 4 * effort.room)
        has_room &= measure_candidates(rows, lists, work, effort.depth, margin, beam, effort.room)
        penalty = penalty if turn else _penalty(search, work)
        if not has_room:
            return False
        work.confidences[turn] = _confidence(search, work, following, turn, penalty)
        work.counts[turn], work.confidences[turn + 1] = state.n_measured, np.inf
        n_found = 0
        for row in effort.wanted:
            n_found += mask_has(work.is_measured, np.int64(row))
        if work.confidences[turn] >= effort.confidence or 0 < len(effort.wanted) == n_found:
            return True
    return False


@kernel
def search_lists(
    search_words: np.ndarray,
    work_words: np.ndarray,
    queries: np.ndarray,
    distances: np.ndarray,
    positions: np.ndarray,
    is_first: bool,
    is_cold: bool,
) -> int:
    """Merge a segment's hits into each query's, of which there are none yet if `is_first`.

    Returns how many queries the workspace lists as unfinished; or for a query that cannot be
    searched, −1 less its number.
    """
    search, work = _search_in(search_words), _workspace_in(work_words)
    work.state[0].is_cold = is_cold
    doubt, n_unfinished = np.float32(min(1, _DEVIATIONS / np.sqrt(queries.shape[1]))), 0
    for query in range(len(queries)):
        if not take_query(queries[query], search.rows, work):
            return -1 - query
        if is_first:
            for slot in range(distances.shape[1]):
                distances[query, slot], positions[query, slot] = np.inf, -1
        is_deep = distances.shape[1] == search.effort.depth
        bound = key_of(distances[query, -1], search.rows, work) if is_deep else NO_BOUND
        if search.rows.metric != INNER_PRODUCT and bound < NO_BOUND:
            # Keys and estimates count the squares of the rounded query, and the bound does not.
            bound += 2 * np.sqrt(bound) * work.state[0].error * doubt
        is_finished = _run_rounds(search, work, query, np.float32(bound))
        count = work.state[0].n_measured
        if is_finished or not search.effort.must_finish:
            keep_nearest(search.rows, work, count, doubt, distances[query], positions[query])
        else:
            work.unfinished[n_unfinished] = query
            n_unfinished += 1
        for item in range(count):
            work.is_measured[work.measured[item] >> 6] = 0
    return n_unfinished


@kernel
def nearest_lists(
    search_words: np.ndarray, work_words: np.ndarray, queries: np.ndarray, chosen: np.ndarray
) -> None:
    """Fill each finite query's row of `chosen` with lists, as a first round would choose them,
    the nearest first.
    """
    search, work = _search_in(search_words), _workspace_in(work_words)
    for query in range(len(queries)):
        take_query(queries[query], search.rows, work)
        make_tables(search.rows, search.routes, work)
        count, _ = next_lists(search.rows, search.routes, work, 0, chosen.shape[1])
        picked, keys = work.picked, work.list_keys
        for item in range(min(count, chosen.shape[1])):
            for later in range(item + 1, count):
                if keys[picked[later]] < keys[picked[item]]:
                    picked[item], picked[later] = picked[later], picked[item]
        for item in range(chosen.shape[1]):
            chosen[query, item] = list_at(work, picked[min(item, count - 1)])
