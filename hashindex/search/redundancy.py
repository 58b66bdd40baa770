"""Chooses the rows to keep, so that every other row has a kept row within the radius.

Rows are taken in an order of preference, and each is kept unless a kept row is near it. Only a row
that may still be kept is searched, so a dense cluster costs its rows and not its pairs.
"""

from typing import Any

import numpy as np

from hashindex.kernels.hamming.groups import keep_or_drop
from hashindex.runtime.memory import rows_within
from hashindex.runtime.threads import spans
from hashindex.search.distributed import hamming_engine
from hashindex.search.engines import Engines
from hashindex.search.hamming.scratch import zeros_within
from hashindex.search.query import Query
from hashindex.search.subsets import Subset, codes_at
from hashindex.store.columns import BATCH_ROWS

_FIRST_BATCH = 16
_SPARE_HITS = 256  # for each query of a batch: the hits that may go unused before batches shrink


def kept_matches(
    engines: Engines, lims: np.ndarray, positions: np.ndarray, radius: int, executor: Any
) -> np.ndarray:
    """For each row of the groups, the position of the most preferred kept row within the radius.

    That of a kept row is its own. Within each group, `positions` is in the order of preference.
    """
    snapshot = engines.selection.snapshot
    # Most groups lie wholly around their first row, and need no search.
    kept = positions[lims[:-1]].repeat(np.diff(lims))
    is_far = np.empty(len(positions), bool)
    size = min(BATCH_ROWS, rows_within(engines.max_bytes // 4, 48 + snapshot.manifest.n_bits // 2))
    for span in (slice(*span) for span in spans(len(positions), size)):
        differences = codes_at(snapshot, positions[span]) ^ codes_at(snapshot, kept[span])
        is_far[span] = np.bitwise_count(differences).sum(axis=1) > radius
    if len(far := positions[is_far]):
        kept[is_far] = _keep_in_order(Subset.at(engines, far).engines, far, radius, executor)
    return kept


def _keep_in_order(engines: Engines, order: np.ndarray, radius: int, executor: Any) -> np.ndarray:
    """`order` lists the rows that `engines` searches. Returns the kept row of each."""
    snapshot = engines.selection.snapshot
    engines.selection.verify_codes()
    engine, query = hamming_engine(engines, executor), Query.within(radius)
    matches = zeros_within(snapshot.starts[-1], np.int64, engines.max_bytes // 4)
    start, size = 0, _FIRST_BATCH
    while start < len(order):
        window = order[start : start + size]
        slots = np.flatnonzero((matches[window] == 0) | (matches[window] == window + 1))
        batch, step, size = window[slots], len(window), min(4 * size, BATCH_ROWS)
        for page in engine.pages(codes_at(snapshot, batch), query):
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
