"""The standardised space in which every hasher learns and encodes."""

from typing import NamedTuple

import numpy as np

from hashindex.errors import InputError
from hashindex.kernels.jit import read_only
from hashindex.kernels.vectors import projection

PULLED_SHARE = 0.5


class Space(NamedTuple):
    """Rows are centred and have a mean squared length of 1, so the input's units do not matter."""

    unit: bool  # whether vectors are first scaled to length 1, for the cosine metric
    mean: np.ndarray  # float64
    scale: float

    def standardise(self, vectors: np.ndarray, first_row: int = 0) -> np.ndarray:
        rows = np.empty(vectors.shape, np.float32)
        if (zero_row := projection.standardise(read_only(vectors), *self, rows)) >= 0:
            raise zero_vector_error(first_row + zero_row)
        return rows

    def restore(self, rows: np.ndarray) -> np.ndarray:
        """The vectors that standardised rows stand for."""
        limit = np.finfo(np.float32).max
        return (rows / np.float64(self.scale) + self.mean).clip(-limit, limit).astype(np.float32)


def widened(
    vectors: np.ndarray, unit: bool, row_numbers: np.ndarray | None = None, noun: str = "row"
) -> np.ndarray:
    """As float64, and of length 1 if `unit`. A zero vector is named by its `row_numbers` entry."""
    vectors = vectors.astype(np.float64)
    if unit:
        norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
        if not norms.all():
            row = int(norms.argmin())
            raise zero_vector_error(row if row_numbers is None else row_numbers[row], noun)
        vectors /= norms[:, None]
    return vectors


def pull_in(rows: np.ndarray, limit: float) -> None:
    """Shorten the rows whose squared length is over `limit`, in place, to a share of its root."""
    np.nan_to_num(rows, copy=False)
    squares = np.einsum("ij,ij->i", rows, rows, dtype=np.float64)
    if len(long := np.flatnonzero(squares > limit)):
        rows[long] *= np.sqrt(limit / squares[long])[:, None] * PULLED_SHARE


def zero_vector_error(row: int, noun: str = "row") -> InputError:
    return InputError(
        f"{noun} {row:,} is all zeros, which has no direction under the cosine metric; "
        "remove it or use the l2 metric"
    )
