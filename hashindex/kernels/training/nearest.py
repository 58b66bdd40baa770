"""Selects from the products of rows and references as they are computed, without storing them."""

from typing import NamedTuple

import numpy as np

from hashindex.kernels.instructions import lowest_bit
from hashindex.kernels.jit import kernel, subroutine
from hashindex.kernels.vectors.projection import (
    PANEL,
    TILE_ROWS,
    lanes_above,
    multiply_tile,
    to_panels,
)

NO_BOUNDS, NO_MARKS = np.empty(0, np.float32), np.empty((0, 0), np.uint32)


class References(NamedTuple):
    """Rows laid out so that the highest score, x·r − ‖r‖²/2, marks the one nearest to x."""

    panels: np.ndarray
    offsets: np.ndarray
    first_id: int

    @classmethod
    def of(cls, rows: np.ndarray, first_id: int = 0, by_product: bool = False) -> References:
        panels = to_panels(rows.T)
        offsets = np.full((len(panels), PANEL), -np.inf, np.float32)
        offsets.flat[: len(rows)] = 0 if by_product else -np.einsum("ij,ij->i", rows, rows) / 2
        return cls(panels, offsets, first_id)


@subroutine
def _replace_least(scores: np.ndarray, ids: np.ndarray, score: float, new_id: int) -> None:
    """`scores` is a heap with its least entry first."""
    place, child = 0, 1
    while child < len(scores):
        if child + 1 < len(scores):
            child += scores[child + 1] < scores[child]
        if scores[child] >= score:
            break
        scores[place], ids[place] = scores[child], ids[child]
        place, child = child, 2 * child + 1
    scores[place], ids[place] = score, new_id


@kernel
def keep_highest(
    rows: np.ndarray,
    panels: np.ndarray,
    offsets: np.ndarray,
    first_id: int,
    scores: np.ndarray,
    ids: np.ndarray,
    bounds: np.ndarray,
    marks: np.ndarray,
) -> None:
    """Merge each row's highest scores, `offsets + rows @ references`, into its heap.

    `rows` is padded to whole tiles, and the offsets of padding lanes are -inf. Unless `bounds` is
    empty, `marks[row, panel]` gets a bit for each score above the row's bound.
    """
    tile = np.empty((TILE_ROWS, PANEL), np.float32)
    for panel in range(len(panels)):
        for start in range(0, len(scores), TILE_ROWS):
            multiply_tile(rows[start:], panels[panel], offsets[panel], tile)
            for row in range(start, min(start + TILE_ROWS, len(scores))):
                if len(bounds):
                    marks[row, panel] = lanes_above(tile[row - start], bounds[row])
                better = lanes_above(tile[row - start], scores[row, 0])
                while better:
                    lane = lowest_bit(better)
                    better &= better - 1
                    score = tile[row - start, lane]
                    if score > scores[row, 0]:
                        new_id = first_id + panel * PANEL + lane
                        _replace_least(scores[row], ids[row], score, new_id)


@kernel
def list_marks(marks: np.ndarray, columns: np.ndarray) -> None:
    """The numbers of the marked references, row after row."""
    count = 0
    for row in range(len(marks)):
        for panel in range(marks.shape[1]):
            bits = np.int64(marks[row, panel])
            while bits:
                columns[count] = panel * PANEL + lowest_bit(bits)
                count += 1
                bits &= bits - 1
