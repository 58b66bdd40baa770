"""What each stage earns: the time for a measured recall when it alone is taken out."""

import copy
from functools import partial

import numpy as np

from benchmarks.neighbors.curves import RECALLS, blend_at, seconds_of, sweep
from benchmarks.neighbors.workloads import index_of, workloads_of
from benchmarks.report import table
from hashindex.kernels.jit import read_only
from hashindex.kernels.vectors.lanes import FAR, LANES
from hashindex.kernels.vectors.layout import NO_ROW
from hashindex.search.vectors.exact import no_hits
from hashindex.search.vectors.lists import NO_LISTS, PlannedSearch
from hashindex.search.vectors.plan import SegmentPlanner
from hashindex.search.vectors.workspace import MOST_QUERIES
from hashindex.store import masks

SETS = ("phrases", "glove", "cifar-gist", "fashion-mnist")
_CONFIDENCES = np.arange(0.1, 1, 0.025)
_ROUNDS = range(1, 12)


def _without_links(search, file):
    search.lists = search.lists._replace(links=NO_LISTS.links)


def _with_one_list(search, file):
    """A list's own rows, repacked, so that it is as short as it would have been."""
    lists, first = search.lists, file.lists.place_lists[:, 0]
    slot_lists = np.arange(len(lists.sizes)).repeat(np.diff(lists.starts) * LANES)
    places = np.where(
        first.take(lists.entry_places, mode="clip") == slot_lists, lists.entry_places, NO_ROW
    )
    search.allowed_sizes = np.bincount(first, minlength=len(lists.sizes))
    search.lists = lists._replace(entry_places=places, allowed=masks.full_mask(len(first)))
    search.repack()


def _with_one_error(search, file):
    blocks = search.lists.blocks.copy()
    errors = blocks.view(np.uint16)[:, -2 * LANES :: 2]  # as bfloat16, which sorts as its bits do
    is_real = blocks.view(np.float32)[:, -2 * LANES : -LANES] < FAR
    errors[is_real] = np.median(errors[is_real])
    search.lists = search.lists._replace(blocks=blocks)


def _with_measured_centroids(search, file):
    """Errors so wide that no centroid of an opened group is ruled out by its code."""
    blocks = search.routes.centroid_blocks.copy()
    blocks.view(np.uint16)[:, -2 * LANES :: 2] = np.float32(1e6).view(np.uint32) >> 16
    search.routes = search.routes._replace(centroid_blocks=blocks)


CHANGES = {
    "No links": _without_links,
    "Each row in one list": _with_one_list,
    "One error for all rows": _with_one_error,
    "No codes for centroids": _with_measured_centroids,
}


def _setting(search, confidence, **changes):
    planned = PlannedSearch(search, search.effort(10, confidence)._replace(**changes))

    def run(queries):
        distances, positions = no_hits(len(queries), 10)
        for start in range(0, len(queries), MOST_QUERIES):
            own = slice(start, start + MOST_QUERIES)
            planned.merge(read_only(queries[own]), distances[own], positions[own], True)
        return positions

    return lambda: run


def _lines(workload):
    view = index_of(workload.name)._view
    (selected,) = view.engines(None, None).selection.segments
    whole = SegmentPlanner(selected, view.hasher.decoder_, view.max_bytes).lists
    ladders = [map(partial(_setting, whole), _CONFIDENCES)]
    for change in CHANGES.values():
        change(search := copy.copy(whole), selected.segment.inverted_file)
        ladders.append(map(partial(_setting, search), _CONFIDENCES))
    ladders.append(_setting(whole, np.inf, n_rounds=count, must_finish=False) for count in _ROUNDS)
    swept = [sweep(ladder, workload) for ladder in ladders]
    for recall in RECALLS:
        first, *others = seconds_of([blend_at(each, recall) for each in swept], workload.queries)
        cells = (f"{each / first:.2f}×" if each < np.inf else "not reached" for each in others)
        yield [workload.title * (recall == RECALLS[0]), recall, *cells]


def sections(names, questions):
    workloads = (each for name in names for each in workloads_of(name, questions))
    header = ["Data", "Recall", *CHANGES, "The same rounds for every query"]
    return {
        "neighbors-ablation": table(header, [line for each in workloads for line in _lines(each)])
    }
