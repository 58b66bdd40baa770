"""Finds the pairs and groups of rows within a radius of each other."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from hashindex.kernels.hamming.groups import link_copies, link_pairs, list_groups
from hashindex.results import Groups, Pairs
from hashindex.runtime.memory import require_memory
from hashindex.runtime.progress import Progress
from hashindex.runtime.threads import spans
from hashindex.search.contract import Page
from hashindex.search.engines import Engines
from hashindex.search.hamming.scratch import zeros_within
from hashindex.search.query import Query
from hashindex.search.results import bytes_per_id, no_ids
from hashindex.store import columns, masks
from hashindex.store.snapshot import Snapshot

PairFinder = Callable[[Engines, Engines | None, int, Progress], Iterator[Pairs]]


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


def id_pairs(left: Snapshot, right: Snapshot, pairs: Pairs) -> Pairs:
    return Pairs(left.ids_at(pairs.left), right.ids_at(pairs.right), pairs.distances)


def join_pairs(left: Snapshot, right: Snapshot, batches: Iterable[Pairs]) -> Pairs:
    kept, n_pairs = [Pairs(no_ids(left), no_ids(right), np.empty(0, np.int32))], 0
    for batch in batches:
        kept.append(batch)
        n_pairs += len(batch.left)
        require_memory(
            n_pairs * (4 + bytes_per_id(left) + bytes_per_id(right)),
            "the list of pairs",
            "stream it with iter_duplicates, or ask for duplicate_groups",
        )
    return Pairs(*map(np.concatenate, zip(*kept, strict=True)))


def find_groups(
    engines: Engines, radius: int, progress: Progress, find_pairs: PairFinder
) -> Groups:
    """Copies of a code are linked first and then left out, or n of them would make n² pairs."""
    snapshot = engines.selection.snapshot
    n_rows, max_bytes = snapshot.starts[-1], engines.max_bytes // 4
    parents = zeros_within(n_rows, np.int64, max_bytes)
    for start, stop in spans(n_rows, columns.BATCH_ROWS):
        parents[start:stop] = np.arange(start, stop)
    distinct = {}
    for selected in engines.selection.segments:
        segment = selected.segment
        distinct[selected.start] = mask = masks.whole_mask(selected.mask, segment.n_rows)
        seen = zeros_within(3 * selected.n_allowed, np.uint32, max_bytes)
        segment.verify(segment.codes.packed)
        link_copies(segment.codes.packed, seen, selected.start, parents, mask)
        del seen
    for pairs in find_pairs(
        engines.over(engines.selection.narrowed(distinct)), None, radius, progress
    ):
        link_pairs(parents, pairs.left, pairs.right)
    lims, positions = list_groups(parents, zeros_within(n_rows, np.int64, max_bytes))
    require_memory(len(positions) * bytes_per_id(snapshot), "the groups", "filter the rows")
    return Groups(lims, snapshot.ids_at(positions))
