"""Partitions a segment's rows into cells, and copies their planes in the cells' order."""

import math
from typing import NamedTuple

import numpy as np

from hashindex.hashers.decoder import Decoder
from hashindex.kernels.hamming.planes import BLOCK_ROWS, slice_into_planes
from hashindex.kernels.training.nearest import References
from hashindex.kernels.vectors.weighted import slice_norms
from hashindex.learning.balancing import CHOICES, balanced_kmeans, level_cells
from hashindex.learning.job import Job, block_rows
from hashindex.learning.neighbors import Nearest
from hashindex.runtime.memory import rows_within
from hashindex.runtime.threads import spans
from hashindex.store.arrays.cells import cell_layout
from hashindex.store.draft import Draft

LEAST_ROWS = 16_384  # fewer are scanned in the time that choosing cells takes
BYTES_PER_ROW = 32  # the least that partitioning holds: each row's choices, cell and place
_USUAL_ROWS, _MOST_ROWS = 440, 500  # in a block. A cell that overflows pays for a whole one more
_SAMPLE_PER_CELL, _PRICE_STEPS = 96, 40
_PADDING = 2**32 - 1


class Cells(NamedTuple):
    centres: np.ndarray
    of_rows: np.ndarray


def find_cells(
    vectors: np.ndarray, held_out: np.ndarray, decoder: Decoder, job: Job, max_bytes: int
) -> Cells:
    """The centres owe nothing to the held-out rows, just as they owe nothing to later queries."""
    n_rows, width = vectors.shape
    # About 2√n cells, which balances finding them against scanning them.
    n_blocks = math.ceil(n_rows / _USUAL_ROWS / (2 * math.sqrt(n_rows)))
    n_cells = n_rows // (n_blocks * _USUAL_ROWS)
    size = min(n_cells * _SAMPLE_PER_CELL, rows_within(max_bytes // 2, 12 * width))
    chosen = np.setdiff1d(job.choose(n_rows, size + len(held_out)), held_out)
    n_cells = min(n_cells, 1 + len(chosen) // 8)
    centres = balanced_kmeans(
        decoder.standardise(np.asarray(vectors[chosen], np.float32)), n_cells, job
    )
    references = References.of(centres)
    shape = n_rows, min(CHOICES, n_cells, rows_within(max_bytes // 2, 6 * n_rows))
    distances, choices = np.empty(shape, np.float32), np.empty(shape, np.uint16)

    def list_choices(block: slice) -> None:
        found = Nearest(decoder.standardise(np.asarray(vectors[block], np.float32)), shape[1])
        found.meet(references)
        distances[block], choices[block] = found.result()

    job.each(list_choices, n_rows, min(1024, block_rows(width)), "partitioning")
    capacity = n_rows / n_cells * _MOST_ROWS / _USUAL_ROWS
    return Cells(centres, level_cells(distances, choices, n_cells, capacity, _PRICE_STEPS))


def write_cells(draft: Draft, cells: Cells, n_bits: int) -> None:
    """Each cell takes whole blocks."""
    sizes = np.bincount(cells.of_rows, minlength=len(cells.centres))
    starts = np.append(0, (-(-sizes // BLOCK_ROWS)).cumsum())
    rows = np.full(starts[-1] * BLOCK_ROWS, _PADDING, np.uint32)
    members = np.split(cells.of_rows.argsort(kind="stable"), sizes.cumsum()[:-1])
    for start, own in zip(starts, members, strict=False):
        rows[start * BLOCK_ROWS :][: len(own)] = own
    codes = draft.files["codes"].read()
    norms = draft.files["norms"].read() if "norms" in draft.files else None
    n_cells, width = cells.centres.shape
    layout = cell_layout(n_cells, width, int(starts[-1]), n_bits, norms is not None)
    files = {name: draft.create(name, *form) for name, form in layout.items()}
    for name, values in (("centres", cells.centres), ("starts", starts), ("rows", rows)):
        draft.write(files[f"cell_{name}"], 0, values)
    for first, stop in spans(len(rows), 32 * BLOCK_ROWS):
        listed, block = rows[first:stop].clip(max=len(codes) - 1), first // BLOCK_ROWS
        draft.write(
            files["cell_planes"], block, slice_into_planes(codes.take(listed, axis=0), n_bits)
        )
        if norms is not None:
            draft.write(files["cell_norm_planes"], block, slice_norms(norms[listed]))
