"""Searches with the stored rows of an index as the queries."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hashindex.runtime.memory import rows_within
from hashindex.runtime.progress import Progress
from hashindex.runtime.threads import spans
from hashindex.search.contract import Page
from hashindex.search.distributed import engine_for
from hashindex.search.engines import Engines
from hashindex.search.query import Query
from hashindex.search.selection import SelectedSegment
from hashindex.search.subsets import rows_at, verify_for
from hashindex.store.columns import BATCH_ROWS

_SORTED_ROWS = 2**22


def pages_of_rows(
    left: Engines,
    right: Engines,
    query: Query,
    progress: Progress,
    executor: Any,
    in_order: bool = True,
) -> Iterator[tuple[np.ndarray, Page]]:
    """The hits in `right` of each row of `left`. Each page comes with its rows' positions."""
    for engines in {left, right}:
        engines.selection.verify_rows()
        verify_for(engines.selection, query)
    snapshot, engine = left.selection.snapshot, engine_for(right, query, executor)
    size = rows_within(left.max_bytes // 4, 12 * snapshot.manifest.n_dimensions + 64)
    # The rows of each index are stored less its own centre.
    shift = 0.0 if query.is_hamming or left is right else _centre(left) - _centre(right)
    done, total = 0, left.selection.n_rows
    for selected in left.selection.segments:
        for batch in _batches(selected, in_order):
            for start, stop in spans(len(batch), min(size, BATCH_ROWS)):
                positions = batch[start:stop] + selected.start
                rows = rows_at(snapshot, positions, query)
                if np.any(shift):
                    rows = (rows + shift).astype(np.float32)
                for page in engine.pages(rows, query):
                    n_done = page.first_query + len(page.lims) - 1
                    yield positions[page.first_query : n_done], page._replace(first_query=0)
                    progress("searching", done + n_done, total)
                done += len(positions)


def _batches(selected: SelectedSegment, in_order: bool) -> Iterator[np.ndarray]:
    segment, quantised = selected.segment, selected.segment.quantised
    if in_order or not quantised:
        yield from segment.row_batches(selected.mask)
        return
    # Rows in neighbouring places search the same lists, which then stay in the caches.
    for start, stop in spans(segment.n_rows, _SORTED_ROWS):
        parts = []
        for rows in segment.row_batches(selected.mask):
            places = quantised.places_of(rows)
            parts.append(rows[(places >= start) & (places < stop)])
        rows = np.concatenate(parts)
        yield rows[quantised.places_of(rows).argsort()]


def _centre(engines: Engines) -> np.ndarray | float:
    centre = engines.hasher.intake_.centre if engines.hasher else None
    return 0.0 if centre is None else centre
