"""Finds the pairs of rows within a radius of each other, and gives any pairs their ids."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from hashindex.results import Pairs
from hashindex.runtime.memory import require_memory
from hashindex.runtime.progress import Progress
from hashindex.search.contract import Page
from hashindex.search.engines import Engines
from hashindex.search.query import Query
from hashindex.search.results import bytes_per_id, id_spans, ids_of, refusing_overflow
from hashindex.store.snapshot import Snapshot

_PAIR_BYTES = 20
_SHARING_BYTES = 32  # for each pair, while its rows are sorted to share their `str` objects
_WHAT, _REMEDY = "the list of pairs", "stream it with iter_duplicates, or ask for duplicate_groups"


def position_pairs(
    left: Engines, right: Engines | None, radius: int, progress: Progress
) -> Iterator[Pairs]:
    """Each pair once, by left row, distance and right row. `right` is None within one index."""
    for engines in filter(None, (left, right)):
        engines.selection.verify_rows()
        engines.selection.verify_codes()
    done, total = 0, left.selection.n_rows
    for selected in left.selection.segments:
        for rows in selected.segment.row_batches(selected.mask):
            positions, codes = (
                rows + selected.start,
                selected.segment.codes.packed.take(rows, axis=0),
            )
            query = Query.within(radius)._replace(first_position=0 if right else int(positions[0]))
            for page in (right or left).hamming.pages(codes, query):
                pairs = pairs_of_page(page, positions, right is None)
                if len(pairs.left):
                    yield pairs
                progress("pairing", done + page.first_query + len(page.lims) - 1, total)
            done += len(rows)


def pairs_of_page(page: Page, positions: np.ndarray, is_one_index: bool) -> Pairs:
    """The hits of queries that are the rows at `positions`."""
    queries = positions[page.first_query :][: len(page.lims) - 1]
    pairs = Pairs(queries.repeat(np.diff(page.lims)), page.positions, page.distances)
    if is_one_index:
        once = np.flatnonzero(pairs.left < pairs.right)
        pairs = Pairs(*(column[once] for column in pairs))
    return pairs


def to_id_pairs(
    left: Snapshot, right: Snapshot, batches: Iterable[Pairs], max_bytes: int
) -> Iterator[Pairs]:
    """The batches with ids for positions, cut so that the ids fit in memory."""
    widest = max(left, right, key=bytes_per_id)
    for pairs in batches:
        for span in id_spans(widest, len(pairs.left), max_bytes // 2):
            lefts, rights, distances = (column[slice(*span)] for column in pairs)
            yield Pairs(shared_ids(left, lefts), shared_ids(right, rights), distances)


@refusing_overflow(_WHAT, _REMEDY)
def all_pairs(
    left: Snapshot,
    right: Snapshot | None,
    find: Callable[[], Iterable[Pairs]],
    half: float,
    distance_type: type[np.number],
    max_bytes: int,
) -> Pairs:
    """Every batch of `find` as one result. `right` is None within one index.

    Pairs past the budget are only counted, and found again once they are known to fit.
    """
    has_text = "str" in (left.manifest.id_kind, (right or left).manifest.id_kind)
    bytes_each = _PAIR_BYTES + _SHARING_BYTES * has_text
    held: list[Pairs] | None = []
    n_pairs = 0
    for batch in find():
        n_pairs += len(batch.left)
        least = max(n_pairs, 0 if right else _implied_pairs(batch, half))
        require_memory(least * bytes_each, _WHAT, _REMEDY)
        if held is not None and n_pairs * _PAIR_BYTES <= max_bytes // 2:
            held.append(batch)
        else:
            held = None
    lefts, rights, distances = (
        np.empty(n_pairs, kind) for kind in (np.int64, np.int64, distance_type)
    )
    start = 0
    for batch in find() if held is None else held:
        span = slice(start, start := start + len(batch.left))
        lefts[span], rights[span], distances[span] = batch
    del held
    return Pairs(shared_ids(left, lefts), shared_ids(right or left, rights), distances)


def _implied_pairs(pairs: Pairs, half: float) -> int:
    """A lower bound: the rows within `half` of one row are all pairs of each other."""
    lefts = pairs.left[pairs.distances <= half]  # sorted
    run_ends = np.flatnonzero(np.diff(lefts, prepend=-1, append=-1))
    most = int(np.diff(run_ends).max(initial=0))
    return most * (most + 1) // 2


def shared_ids(snapshot: Snapshot, positions: np.ndarray) -> np.ndarray:
    """A row that is in many pairs gets one `str` object."""
    if snapshot.manifest.id_kind != "str":
        return snapshot.ids_at(positions)
    distinct, slots = np.unique(positions, return_inverse=True)
    require_memory(len(distinct) * bytes_per_id(snapshot), _WHAT, _REMEDY)
    return ids_of(snapshot, distinct)[slots]
