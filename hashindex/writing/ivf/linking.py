"""The stages that link each row to its near rows, and those back to it.

A neighbour of a hit is often a hit, even in a list that the query did not probe.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from hashindex.kernels.jit import read_only
from hashindex.kernels.vectors.inverted import add_back_links
from hashindex.kernels.vectors.layout import NO_ROW
from hashindex.learning.neighbors import without_self
from hashindex.runtime.memory import returnable_zeros
from hashindex.runtime.threads import spans
from hashindex.search.vectors.exact import no_hits
from hashindex.search.vectors.lists import PlannedSearch
from hashindex.search.vectors.workspace import MOST_QUERIES
from hashindex.store.arrays.inverted_file import LINKS_A_ROW, Links
from hashindex.store.files import ArrayFile
from hashindex.store.output import Output
from hashindex.writing.ivf.files import Files, row_tasks
from hashindex.writing.new_segment import NewSegment
from hashindex.writing.tasks import Task

_NEIGHBORS = LINKS_A_ROW // 2
_PROBES = 8
_ROOM = 2_048  # so that a mass of equal rows costs little more than others
_RANK_BANDS = ((0, 2), (2, 4), (4, _NEIGHBORS))  # nearer rows get the free links first
_JOINED_ROWS, _ROWS_AT_ONCE = 2**18, 2**15
_LINKING_BYTES, _JOINING_BYTES = 12 * 2**20, 36 * 2**20


def link(segment: NewSegment, files: Files) -> Files:
    assert files.lists
    draft, n_rows = segment.draft, segment.n_rows
    # Rows of one list search the same lists, which then stay in the processor's cache.
    order = draft.scratch("order", "uint32", (n_rows,))
    draft.write(order, 0, files.lists.row_slots.read()[:, 0].argsort())
    neighbors = draft.scratch("neighbors", "uint32", (n_rows, _NEIGHBORS))
    work = partial(_find_neighbors, files, order, neighbors)
    segment.run("linking", row_tasks(work, files.vectors, _LINKING_BYTES, maps_files=True))
    links = Links.declare(draft.create, n_rows)
    work = partial(_join_links, order, neighbors, links.rows)
    runs = spans(n_rows, _JOINED_ROWS)
    joins = [Task(f"{a} {b}", b - a, partial(work, a, b), True, _JOINING_BYTES) for a, b in runs]
    segment.run("joining", joins)
    return replace(files, links=links)


def _find_neighbors(
    files: Files, order: ArrayFile, target: ArrayFile, start: int, stop: int, output: Output
) -> None:
    search, vectors, rows = files.search(), files.vectors.read(), order.read_rows(start, stop)
    effort = search.effort(_NEIGHBORS + 1, -np.inf)
    effort = effort._replace(first_probes=float(_PROBES), n_rounds=1, room=_ROOM, must_finish=False)
    planned, found = PlannedSearch(search, effort), np.empty((len(rows), _NEIGHBORS), np.uint32)
    for run in (slice(*span) for span in spans(len(rows), MOST_QUERIES)):
        distances, positions = no_hits(len(rows[run]), _NEIGHBORS + 1)
        planned.run(
            read_only(np.asarray(vectors[rows[run]], np.float32)), distances, positions, False
        )
        found[run] = without_self(positions, positions == rows[run, None])  # −1 becomes NO_ROW
    output.write(target, start, found)


def _join_links(
    order: ArrayFile, neighbors: ArrayFile, target: ArrayFile, start: int, stop: int, output: Output
) -> None:
    rows, found = order.read(), neighbors.read()
    links = returnable_zeros((stop - start, LINKS_A_ROW), np.uint32)
    links.fill(NO_ROW)
    for first, last in spans(len(rows), _ROWS_AT_ONCE):
        own = first + np.flatnonzero((rows[first:last] >= start) & (rows[first:last] < stop))
        links[rows[own] - start, :_NEIGHBORS] = found[own]
    for ranks in _RANK_BANDS:
        for first, last in spans(len(rows), _ROWS_AT_ONCE):
            add_back_links(rows[first:last], found[first:last], ranks, start, links)
    output.write(target, start, links)
