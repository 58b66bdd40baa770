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
from hashindex.kernels.vectors.quantised import numbers_of, rounded_vectors
from hashindex.runtime.memory import returnable_zeros, rows_within
from hashindex.runtime.threads import spans
from hashindex.store.arrays.inverted_file import LISTS_A_ROW, Centroids, InvertedLists, list_starts
from hashindex.store.files import BATCH_BYTES, ArrayFile
from hashindex.store.output import Output
from hashindex.writing.ivf.centroids import Router, write_centroids, write_routing
from hashindex.writing.ivf.clustering import Clustering
from hashindex.writing.ivf.entries import entry_terms
from hashindex.writing.ivf.files import Files, mapped, span_tasks
from hashindex.writing.new_segment import NewSegment
from hashindex.writing.shuffle import MOST_BUCKETS, Shuffle, rows_of_run

_CHOICES = 8  # of lists, for each row
_SOAR_WEIGHT = 1.5
_CACHED_BYTES = 2**18  # of rows that pass through several steps together
_LIST, _PLACE, _TERMS, _CODE = 0, 1, slice(2, 4), slice(4, None)  # the words of an entry's record
_BUCKETS_A_TASK = 4  # a task also reads the rest of the buckets at its two ends


class _Assignment(NamedTuple):
    choices: ArrayFile  # [place, choice]
    place_lists: ArrayFile
    squares: ArrayFile  # [place, 2]: the squared distances to those lists' centroids
    entries: Shuffle
    bucket_lists: int  # of each bucket of entries
    places: Shuffle  # each row's number and place, in a bucket for each run of rows


def fill_lists(
    segment: NewSegment, files: Files, clustering: Clustering, codes: ArrayFile
) -> tuple[Files, ArrayFile]:
    """`codes` are by place. Also returns the lists that lie nearest to each place's row."""
    draft, n_rows, (n_lists,) = segment.draft, files.n_rows, clustering.is_real.shape
    by_product = files.hasher.metric_ == "ip"
    centroids = write_centroids(segment, clustering, draft.create, by_product)
    routing = write_routing(segment, clustering, "routing") if by_product else centroids
    n_words = _CODE.start + codes.shape[1]
    size, n_entries = files.run_rows(row_bytes := 4 * LISTS_A_ROW * n_words), LISTS_A_ROW * n_rows
    n_runs = -(-n_rows // size)
    bucket_lists = -(-n_lists // min(MOST_BUCKETS, _BUCKETS_A_TASK * n_runs))
    assignment = _Assignment(
        draft.scratch("choices", "uint32", (n_rows, _CHOICES)),
        InvertedLists.declare_place_lists(draft.create, n_rows),
        draft.scratch("squares", "float32", (n_rows, LISTS_A_ROW)),
        Shuffle.create(
            draft, "entries", (n_entries, n_words), LISTS_A_ROW * size, -(-n_lists // bucket_lists)
        ),
        bucket_lists,
        Shuffle.create(draft, "places", (n_rows, 2), size, n_runs),
    )
    work = partial(_assign_rows, files, clustering, routing, codes, assignment)
    segment.run("assigning", span_tasks(work, spans(n_rows, size), (row_bytes + 96) * size, True))
    segment.release(codes)
    assert files.quantised.row_places
    work = partial(_write_places, assignment.places, files.quantised.row_places)
    segment.run("numbering", span_tasks(work, spans(n_rows, size), 4 * size))
    sizes, radii = _measure_lists(assignment, n_lists)
    n_blocks = int(list_starts(sizes)[-1])
    lists = InvertedLists.declare(draft.create, segment.manifest, n_rows, n_lists, n_blocks)
    draft.write(lists.sizes, 0, sizes)
    draft.write(lists.radii, 0, radii)
    size = rows_of_run(n_blocks, block_bytes := lists.blocks.shape[1] + 4 * LANES)
    work = partial(_write_blocks, assignment, lists)
    segment.run("listing", span_tasks(work, spans(n_blocks, size), block_bytes * size))
    segment.release(assignment.entries.records, assignment.places.records)
    return replace(files, centroids=centroids, lists=lists), assignment.choices


def _assign_rows(
    files: Files,
    clustering: Clustering,
    routing: Centroids[ArrayFile],
    codes: ArrayFile,
    target: _Assignment,
    start: int,
    stop: int,
    output: Output,
) -> None:
    router = Router(mapped(routing), clustering.is_real.read(), files.hasher)
    quantised, words = files.quantised.values.read()[start:stop], codes.read()[start:stop]
    choices = np.empty((stop - start, _CHOICES), np.uint32)
    for span in spans(stop - start, rows_within(BATCH_BYTES, 4 * files.width)):
        own = slice(*span)
        choices[own] = router.of_near_rows(rounded_vectors(quantised[own], files.width), _CHOICES)
    entries, squares = _entries_of(quantised, words, choices, clustering.centroids.read(), files)
    places = np.empty((stop - start, 2), np.uint32)
    places[:, 0], places[:, 1] = numbers_of(quantised), np.arange(start, stop)
    entries[..., _PLACE] = places[:, 1:]
    output.write(target.place_lists, start, entries[..., _LIST])
    output.write(target.choices, start, choices)
    output.write(target.squares, start, squares)
    target.places.write(output, start, places[:, 0] // target.places.run_size, places)
    entries = entries.reshape(-1, entries.shape[2])
    target.entries.write(
        output, LISTS_A_ROW * start, entries[:, _LIST] // target.bucket_lists, entries
    )


def _entries_of(
    quantised: np.ndarray,
    words: np.ndarray,
    choices: np.ndarray,
    centroids: np.ndarray,
    files: Files,
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's records but for their places, and its squared distances to their centroids.

    Routing wants long batches and these steps short ones, so the rows are expanded again.
    """
    hasher, count = files.hasher, len(quantised)
    entries = returnable_zeros((count, LISTS_A_ROW, _CODE.start + words.shape[1]), np.uint32)
    squares = np.empty((count, LISTS_A_ROW), np.float32)
    for span in spans(count, max(16, rows_within(_CACHED_BYTES, 4 * files.width))):
        own = slice(*span)
        rows, near = rounded_vectors(quantised[own], files.width), choices[own].astype(np.int64)
        lists, squares[own] = choose_two_lists(rows, centroids, near, _SOAR_WEIGHT)
        decoded = hasher.decoder_.decode(words[own].view(np.uint8))
        entries[own, :, _TERMS] = entry_terms(
            rows, decoded, centroids[lists], hasher.metric_ == "ip"
        )
        entries[own, :, _LIST], entries[own, :, _CODE] = lists, words[own, None]
    return entries, squares


def _write_places(
    places: Shuffle, target: ArrayFile, start: int, stop: int, output: Output
) -> None:
    row_places, bucket = np.empty(stop - start, np.uint32), start // places.run_size
    for pairs in places.batches(bucket, bucket + 1):
        row_places[pairs[:, 0] - start] = pairs[:, 1]
    output.write(target, start, row_places)


def _measure_lists(assignment: _Assignment, n_lists: int) -> tuple[np.ndarray, np.ndarray]:
    """Their sizes and radii. A list that is no row's first takes its radius from the others."""
    counts, sums = np.zeros((2, LISTS_A_ROW, n_lists))
    for span in spans(assignment.squares.shape[0], 2**19):
        lists = assignment.place_lists.read_rows(*span)
        squares = assignment.squares.read_rows(*span)
        for turn in range(LISTS_A_ROW):
            counts[turn] += np.bincount(lists[:, turn], None, n_lists)
            sums[turn] += np.bincount(lists[:, turn], squares[:, turn], n_lists)
    return counts.sum(axis=0), np.sqrt(np.where(counts[0] > 0, *(sums / counts.clip(1))))


def _write_blocks(
    assignment: _Assignment, lists: InvertedLists[ArrayFile], start: int, stop: int, output: Output
) -> None:
    starts, size = list_starts(lists.sizes.read()).astype(np.int64), assignment.bucket_lists
    first, last = (starts.searchsorted([start, stop - 1], "right") - 1) // size
    cursors = (starts - start) * LANES
    blocks = empty_blocks(stop - start, lists.blocks.shape[1] // LANES)
    places = np.full(len(blocks) * LANES, NO_ROW)
    for entries in assignment.entries.batches(first, last + 1):
        slots = deal_slots(entries[:, _LIST].copy(), cursors)
        is_own = (slots >= 0) & (slots < len(places))
        entries, slots = entries.compress(is_own, axis=0), slots[is_own].astype(np.uint32)
        places[slots] = entries[:, _PLACE]
        fill_entries(
            blocks, slots, entries[:, _CODE].copy().view(np.uint8), entries[:, _TERMS].copy()
        )
    output.write(lists.blocks, start, blocks)
    output.write(lists.entry_places, start * LANES, places)
