"""The stages that link each row to its near rows, and those back to it.

A neighbour of a hit is often a hit, even in a list that the query did not probe. Rows are taken by
place, so that those which follow each other search the same lists.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from hashindex.kernels.jit import read_only
from hashindex.kernels.vectors.inverted import RANK_SHIFT, add_back_links
from hashindex.kernels.vectors.layout import NO_ROW
from hashindex.learning.neighbors import without_self
from hashindex.runtime.memory import returnable_zeros
from hashindex.runtime.threads import spans
from hashindex.search.vectors.exact import no_hits, without_vectors
from hashindex.search.vectors.lists import PlannedSearch
from hashindex.search.vectors.workspace import MOST_QUERIES
from hashindex.store.arrays.inverted_file import LINKS_A_ROW, Links
from hashindex.store.files import ArrayFile
from hashindex.store.output import Output
from hashindex.writing.ivf.files import Files, span_tasks
from hashindex.writing.new_segment import NewSegment
from hashindex.writing.shuffle import Shuffle

_NEIGHBORS = LINKS_A_ROW // 2
_FIRST_ENTRIES = 2_000
_ROOM = 2_048  # so that a mass of equal rows costs little more than others
_RANK_BANDS = ((0, 2), (2, 4), (4, _NEIGHBORS))  # nearer rows get the free links first
_ROW_BYTES = 24 * _NEIGHBORS  # of a row's records, and of what sorts them


def link(segment: NewSegment, files: Files, near_lists: ArrayFile) -> Files:
    draft, n_rows, size = segment.draft, files.n_rows, files.run_rows(_ROW_BYTES)
    runs = list(spans(n_rows, size))
    # A record is where a link leads, and then its rank with where it leads from.
    found = Shuffle.create(draft, "links", (_NEIGHBORS * n_rows, 2), _NEIGHBORS * size, len(runs))
    work = partial(_find_neighbors, files, near_lists, found)
    segment.run("linking", span_tasks(work, runs, _ROW_BYTES * size, maps_files=True))
    segment.release(near_lists)
    links = Links.declare(draft.create, n_rows)
    segment.run(
        "joining", span_tasks(partial(_join_links, found, links.places), runs, _ROW_BYTES * size)
    )
    segment.release(found.records)
    return replace(files, links=links)


def _find_neighbors(
    files: Files, near_lists: ArrayFile, target: Shuffle, start: int, stop: int, output: Output
) -> None:
    search, space = files.search(), files.hasher.decoder_.space
    search.rows, n_near = without_vectors(search.rows), near_lists.shape[1]
    # Until there is a bound every entry is a candidate, so long lists are taken in two rounds.
    list_size = search.lists.n_entries / np.count_nonzero(search.lists.sizes)
    n_probes = min(n_near, max(2, round(_FIRST_ENTRIES / list_size)))
    effort = search.effort(_NEIGHBORS + 1, np.inf)._replace(
        first_probes=float(n_probes),
        n_rounds=1 + (n_probes < n_near),
        room=_ROOM,
        must_finish=False,
    )
    given = np.empty((MOST_QUERIES, n_near), np.uint32)
    if files.hasher.metric_ != "ip":  # where the greatest products lie in other lists
        effort = effort._replace(given_lists=given)
    planned = PlannedSearch(search, effort)
    found = returnable_zeros((stop - start, _NEIGHBORS, 2), np.uint32)
    for first, last in spans(stop, MOST_QUERIES, start):
        keys, hits = no_hits(last - first, _NEIGHBORS + 1)
        given[: last - first] = near_lists.read_rows(first, last)
        planned.run(read_only(space.restore(files.rounded(first, last))), keys, hits, False)
        own, places = found[first - start : last - start], np.arange(first, last)[:, None]
        own[..., 0] = without_self(hits, hits == places)  # −1 becomes NO_ROW
        own[..., 1] = places | np.arange(_NEIGHBORS) << RANK_SHIFT
    found = found.reshape(-1, 2)
    buckets = np.minimum(found[:, 0], files.n_rows - 1) // (target.run_size // _NEIGHBORS)
    target.write(output, _NEIGHBORS * start, buckets, found)


def _join_links(found: Shuffle, target: ArrayFile, start: int, stop: int, output: Output) -> None:
    links = returnable_zeros((stop - start, LINKS_A_ROW), np.uint32)
    links.fill(NO_ROW)
    for span in spans(_NEIGHBORS * stop, 2**18, _NEIGHBORS * start):
        ends, origins = found.records.read_rows(*span).T
        links[(origins & (1 << RANK_SHIFT) - 1) - start, origins >> RANK_SHIFT] = ends
    bucket = _NEIGHBORS * start // found.run_size
    for ranks in _RANK_BANDS:
        for records in found.batches(bucket, bucket + 1):
            add_back_links(records, ranks, start, links)
    output.write(target, start, links)
