"""Chooses the rows to keep, so that every other row has a kept row near it.

Rows are taken in an order of preference, and each is kept unless a kept row is near it. Only a row
that may still be kept is searched, so a dense cluster costs its rows and not its pairs.
"""

from typing import Any

import numpy as np

from hashindex.kernels.hamming.groups import keep_or_drop
from hashindex.search.distributed import engine_for
from hashindex.search.hamming.scratch import zeros_within
from hashindex.search.nearness import Nearness
from hashindex.search.subsets import Subset, verify_for

_FIRST_BATCH = 16
_SPARE_HITS = 256  # for each query of a batch: the hits that may go unused before batches shrink


def kept_matches(
    nearness: Nearness, lims: np.ndarray, positions: np.ndarray, executor: Any
) -> tuple[np.ndarray, np.ndarray]:
    """For each row of the groups, the most preferred kept row that is near it, and how near.

    That of a kept row is its own. Within each group, `positions` is in the order of preference.
    """
    # Most groups lie wholly around their first row, and need no search.
    kept = positions[lims[:-1]].repeat(np.diff(lims))
    distances = nearness.between(kept, positions)
    is_far = (distances > nearness.limit) & (kept != positions)
    if len(far := positions[is_far]):
        kept[is_far] = _keep_in_order(nearness, far, executor)
        distances[is_far] = nearness.between(kept[is_far], far)
    return kept, distances


def _keep_in_order(nearness: Nearness, order: np.ndarray, executor: Any) -> np.ndarray:
    """The kept row of each of these rows, which are searched only among themselves."""
    engines, query = Subset.at(nearness.engines, order).engines, nearness.query
    verify_for(engines.selection, query)
    engine, most = engine_for(engines, query, executor), nearness.batch_rows
    matches = zeros_within(nearness.snapshot.starts[-1], np.int64, engines.max_bytes // 4)
    start, size = 0, _FIRST_BATCH
    while start < len(order):
        window = order[start : start + size]
        slots = np.flatnonzero((matches[window] == 0) | (matches[window] == window + 1))
        batch, step, size = window[slots], len(window), min(4 * size, most)
        for page in engine.pages(nearness.rows_at(batch), query):
            stop = page.first_query + len(page.lims) - 1
            n_unused = keep_or_drop(
                matches, batch[page.first_query : stop], page.lims, page.positions
            )
            if n_unused > _SPARE_HITS * (stop - page.first_query):
                # The batch's rows are dropping each other. The last may have more pages to come.
                step, size = int(slots[stop - 1]), max(1, min(_FIRST_BATCH, len(batch) // 4))
                break
        start += step
    return matches[order] - 1
