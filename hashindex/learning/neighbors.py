"""Exact Euclidean neighbours, with no rows × references matrix."""

import numpy as np

from hashindex.kernels.training.nearest import (
    NO_BOUNDS,
    NO_MARKS,
    References,
    keep_highest,
    list_marks,
)
from hashindex.kernels.vectors.projection import TILE_ROWS
from hashindex.learning.job import Job, block_rows
from hashindex.learning.sparse import SparseRows
from hashindex.runtime.threads import spans

_CACHED_BYTES = 2**18  # of rows, which every panel of references passes over


def squared_norms(rows: np.ndarray) -> np.ndarray:
    return np.einsum("...j,...j->...", rows, rows)


def directions_of(rows: np.ndarray) -> np.ndarray:
    """Rows of length 1, or of zeros."""
    lengths = np.sqrt(squared_norms(rows))
    return rows / np.where(lengths > 0, lengths, 1)[:, None]


class Nearest:
    """The k nearest of all the references that some rows have met so far."""

    def __init__(self, rows: np.ndarray, k: int) -> None:
        self._rows = np.zeros((len(rows) + TILE_ROWS, rows.shape[1]), np.float32)
        self._rows[: len(rows)] = rows
        self.scores = np.full((len(rows), k), -np.inf, np.float32)
        self._ids = np.zeros((len(rows), k), np.int64)

    def meet(self, references: References) -> None:
        self._meet(references, NO_BOUNDS, NO_MARKS)

    def meet_some(self, references: References, rows: np.ndarray) -> None:
        """As `meet`, for the given rows alone."""
        some = Nearest(self._rows[rows], 0)
        some.scores, some._ids = self.scores[rows], self._ids[rows]
        some.meet(references)
        self.scores[rows], self._ids[rows] = some.scores, some._ids

    def meet_and_list(self, references: References, bounds: np.ndarray) -> SparseRows:
        """Also list, for each row, the references that score above its bound."""
        marks = np.empty((len(bounds), len(references.panels)), np.uint32)
        self._meet(references, bounds.astype(np.float32), marks)
        offsets = np.append(0, np.bitwise_count(marks).sum(axis=1, dtype=np.int64).cumsum())
        columns = np.empty(offsets[-1], np.uint16)
        list_marks(marks, columns)
        return SparseRows(offsets, columns)

    def result(self) -> tuple[np.ndarray, np.ndarray]:
        """Squared distances and ids, nearest first."""
        order = np.argsort(-self.scores, axis=1, kind="stable")
        norms = squared_norms(self._rows[:-TILE_ROWS])[:, None]
        distances = np.maximum(norms - 2 * np.take_along_axis(self.scores, order, 1), 0)
        return distances, np.take_along_axis(self._ids, order, 1)

    def _meet(self, references: References, bounds: np.ndarray, marks: np.ndarray) -> None:
        row_bytes = self._rows[0].nbytes + 12 * self.scores.shape[1]
        size = TILE_ROWS * max(8, _CACHED_BYTES // (TILE_ROWS * row_bytes))
        for start, stop in spans(len(self.scores), size):
            keep_highest(
                self._rows[start:],
                *references,
                self.scores[start:stop],
                self._ids[start:stop],
                bounds[start:stop],
                marks[start:stop],
            )


def nearest(
    rows: np.ndarray, references: np.ndarray, k: int, job: Job, stage: str = ""
) -> tuple[np.ndarray, np.ndarray]:
    """Squared distances to each row's k nearest references and their numbers, nearest first."""
    laid_out = References.of(references)

    def search(block: slice) -> tuple[np.ndarray, np.ndarray]:
        found = Nearest(rows[block], min(k, len(references)))
        found.meet(laid_out)
        return found.result()

    size = min(1024, block_rows(rows.shape[1] + 8 * k))
    distances, ids = zip(*job.map(search, len(rows), size, stage), strict=True)
    return np.concatenate(distances), np.concatenate(ids)


def without_self(neighbors: np.ndarray, is_self: np.ndarray) -> np.ndarray:
    """Each row's neighbours less one: the row itself, or else the farthest."""
    return np.take_along_axis(neighbors, np.argsort(is_self, axis=1, kind="stable")[:, :-1], 1)
