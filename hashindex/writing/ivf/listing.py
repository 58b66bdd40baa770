"""The stages that put each row in two lists, and write the lists' blocks.

The first list is the nearest centroid's. The second is chosen as in SOAR (Sun, Simcha, Dopson, Guo
and Kumar, 2023): near too, but in another direction, so that a query seldom misses both.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from hashindex.kernels.vectors.blocks import empty_blocks, fill_entries
from hashindex.kernels.vectors.inverted import choose_two_lists, deal_slots
from hashindex.kernels.vectors.lanes import LANES
from hashindex.kernels.vectors.layout import NO_ROW
from hashindex.runtime.memory import rows_within
from hashindex.runtime.threads import spans
from hashindex.store.arrays.inverted_file import LISTS_A_ROW, Centroids, InvertedLists, list_starts
from hashindex.store.files import ArrayFile
from hashindex.store.output import Output
from hashindex.writing.ivf.clustering import Clustering, Router
from hashindex.writing.ivf.entries import entry_terms, lay_out_centroids
from hashindex.writing.ivf.files import (
    FILLING_BYTES,
    Files,
    fill_rows,
    mapped,
    row_tasks,
    run_alone,
)
from hashindex.writing.new_segment import NewSegment

_CHOICES = 6  # of lists, for each row
_SOAR_WEIGHT = 1.5
_CACHED_BYTES = 2**18  # of rows that are assigned together
_ASSIGNING_BYTES = 12 * 2**20


class _Assignment(NamedTuple):
    lists: ArrayFile  # [row, 2]
    terms: ArrayFile  # [row, 2, 2]
    squares: ArrayFile  # [row, 2]: the squared distances to the centroids


def fill_lists(segment: NewSegment, files: Files, clustering: Clustering) -> Files:
    draft, manifest, hasher = segment.draft, segment.manifest, files.hasher
    points, is_real = clustering.centroids.read(), clustering.is_real.read()
    centroids = Centroids.declare(draft.create, manifest, len(points) // LANES)
    # Rows are assigned by distance whatever the metric.
    routing = Centroids.declare(
        lambda name, dtype, shape, steers=False: draft.scratch(f"routing_{name}", dtype, shape),
        manifest,
        len(points) // LANES,
    )
    for group, by_product in (routing, False), (centroids, hasher.metric_ == "ip"):
        arrays = lay_out_centroids(points, is_real, hasher, by_product)
        for file, values in zip(vars(group).values(), vars(arrays).values(), strict=True):
            draft.write(file, 0, values)
    shape = segment.n_rows, LISTS_A_ROW
    assignment = _Assignment(
        draft.scratch("lists", "uint32", shape),
        draft.scratch("terms", "uint32", (*shape, 2)),
        draft.scratch("squares", "float32", shape),
    )
    work = partial(_assign_rows, files, clustering, routing, assignment)
    segment.run("assigning", row_tasks(work, files.vectors, _ASSIGNING_BYTES))
    sizes = _list_sums(assignment.lists.read(), len(points))
    n_blocks = int(list_starts(sizes)[-1])
    lists = InvertedLists.declare(draft.create, manifest, segment.n_rows, len(points), n_blocks)
    run_alone(segment, "sorting", partial(_deal_entries, assignment, lists))
    work = partial(_write_blocks, files.codes, assignment.terms, lists)
    segment.run("listing", row_tasks(work, lists.blocks, FILLING_BYTES, maps_files=True))
    return replace(files, centroids=centroids, lists=lists)


def _assign_rows(
    files: Files,
    clustering: Clustering,
    routing: Centroids[ArrayFile],
    target: _Assignment,
    start: int,
    stop: int,
    output: Output,
) -> None:
    hasher, centroids = files.hasher, clustering.centroids.read()
    router = Router(mapped(routing), clustering.is_real.read(), hasher)

    def assigned(first: int, last: int) -> tuple[np.ndarray, ...]:
        rows = files.standardised(files.vectors.read_rows(first, last))
        lists, squares = choose_two_lists(rows, centroids, router(rows, _CHOICES), _SOAR_WEIGHT)
        decoded = hasher.decoder_.decode(files.codes.read_rows(first, last))
        return lists, entry_terms(rows, decoded, centroids[lists], hasher.metric_ == "ip"), squares

    size = max(16, rows_within(_CACHED_BYTES, 4 * centroids.shape[1]))
    for first, last in spans(stop, 2**17, start):
        parts = zip(*(assigned(*span) for span in spans(last, size, first)), strict=True)
        for file, values in zip(target, parts, strict=True):
            output.write(file, first, np.concatenate(values))


def _list_sums(lists: np.ndarray, n_lists: int, values: np.ndarray | None = None) -> np.ndarray:
    """Of the entries' values, or else their number, in each list."""
    sums = np.zeros(n_lists)
    for run in (slice(*span) for span in spans(len(lists), 2**18)):
        sums += np.bincount(
            lists[run].ravel(), None if values is None else values[run].ravel(), n_lists
        )
    return sums


def _deal_entries(
    assignment: _Assignment, target: InvertedLists[ArrayFile], threads: int, output: Output
) -> None:
    lists, squares, (n_lists,) = (
        assignment.lists.read(),
        assignment.squares.read(),
        target.sizes.shape,
    )
    sizes, n_own = _list_sums(lists, n_lists), _list_sums(lists[:, 0], n_lists)
    output.write(target.sizes, 0, sizes)
    of_all = _list_sums(lists, n_lists, squares) / sizes.clip(1)
    of_own = _list_sums(lists[:, 0], n_lists, squares[:, 0]) / n_own.clip(1)
    output.write(target.radii, 0, np.sqrt(np.where(n_own > 0, of_own, of_all)))
    slots = deal_slots(lists.reshape(-1), list_starts(sizes)).reshape(lists.shape)
    output.write(target.row_slots, 0, slots)
    entry_rows = np.full(target.entry_rows.shape, NO_ROW)
    for first, last in spans(len(slots), 2**18):
        entry_rows[slots[first:last]] = np.arange(first, last)[:, None]
    output.write(target.entry_rows, 0, entry_rows)


def _write_blocks(
    codes: ArrayFile,
    terms: ArrayFile,
    lists: InvertedLists[ArrayFile],
    start: int,
    stop: int,
    output: Output,
) -> None:
    packed, row_terms, row_slots = codes.read(), terms.read(), lists.row_slots.read()

    def filled(first: int, last: int) -> np.ndarray:
        rows = lists.entry_rows.read_rows(first * LANES, last * LANES)
        slots = np.flatnonzero(rows != NO_ROW).astype(np.uint32)
        rows = rows[slots]
        is_second = row_slots[rows, 1] == slots + first * LANES
        blocks = empty_blocks(last - first, lists.blocks.shape[1] // LANES)
        fill_entries(
            blocks, slots, packed.take(rows, axis=0), row_terms[rows, is_second.view(np.int8)]
        )
        return blocks

    fill_rows(filled, lists.blocks, start, stop, output)
