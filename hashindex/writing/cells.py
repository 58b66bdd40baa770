"""Partitions a segment's rows into cells, and copies their planes in the cells' order."""

import math
from typing import NamedTuple

import numpy as np

from hashindex.budget import rows_within
from hashindex.execution import spans
from hashindex.hashers.decoder import Decoder
from hashindex.kernels.planes import BLOCK_ROWS, slice_into_planes
from hashindex.kernels.weighted import slice_norms
from hashindex.learning.job import Job, block_rows
from hashindex.learning.kmeans import kmeans
from hashindex.learning.neighbors import Nearest, References
from hashindex.store.parts import Draft
from hashindex.store.segment import cell_layout

LEAST_ROWS = 16_384  # fewer are scanned in the time that choosing cells takes
_CELL_ROWS = 512
_SAMPLE_PER_CELL, _ROUNDS = 96, 10
_PADDING = 2**32 - 1


class Cells(NamedTuple):
    centres: np.ndarray
    of_rows: np.ndarray


def find_cells(
    vectors: np.ndarray, held_out: np.ndarray, decoder: Decoder, job: Job, max_bytes: int
) -> Cells:
    """The centres owe nothing to the held-out rows, just as they owe nothing to later queries."""
    n_rows, width = vectors.shape
    n_cells = min(n_rows // _CELL_ROWS, 2 * math.isqrt(n_rows))
    size = min(n_cells * _SAMPLE_PER_CELL, rows_within(max_bytes // 2, 12 * width))
    chosen = np.setdiff1d(job.choose(n_rows, size + len(held_out)), held_out)
    sample = decoder.standardise(np.asarray(vectors[chosen], np.float32))
    centres = kmeans(sample, min(n_cells, 1 + len(sample) // 8), _ROUNDS, job)
    references, cells = References(centres), np.empty(n_rows, np.uint16)

    def assign(block: slice) -> None:
        found = Nearest(decoder.standardise(np.asarray(vectors[block], np.float32)), 1)
        found.meet(references)
        cells[block] = found.result()[1][:, 0]

    job.each(assign, n_rows, min(1024, block_rows(width)), "partitioning")
    return Cells(centres, cells)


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
        files[f"cell_{name}"].write(0, values)
    for first, stop in spans(len(rows), 32 * BLOCK_ROWS):
        listed, block = rows[first:stop].clip(max=len(codes) - 1), first // BLOCK_ROWS
        files["cell_planes"].write(block, slice_into_planes(codes.take(listed, axis=0), n_bits))
        if norms is not None:
            files["cell_norm_planes"].write(block, slice_norms(norms[listed]))
