"""ASH's alternating minimisation.

    ‖B Zᵀ − r S‖² + ‖B − C Z‖² + λ‖B − X W‖² + β‖Z − A R‖²

X holds the rows and A the anchors; B and Z are their ±1 codes of r bits, and W and R their hash
functions. Rows of B are independent of each other, and every other step needs only sums over rows,
so the rows may arrive block by block.
"""

import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from hashindex.learning.anchors import Anchors, Ties
from hashindex.learning.job import Job, block_rows
from hashindex.learning.rotation import procrustes, signs
from hashindex.learning.sparse import SparseRows, improve_bits, without_diagonal

_RIDGE = 1e-4  # of the mean variance
_GRID = 2.0**-16


class Rounds(NamedTuple):
    """How to alternate."""

    n_rounds: int
    row_weight: float  # λ
    anchor_weight: float  # β
    orthogonal: bool  # whether W and R are held orthonormal


class Sums(NamedTuple):
    """Sums over rows. The last two do not depend on the codes, so only a first pass has them."""

    rows_bits: np.ndarray  # XᵀB
    bits_bits: np.ndarray  # BᵀB
    ties_bits: np.ndarray  # (r S + C)ᵀB
    rows_rows: Any = 0  # XᵀX
    coupling: Any = 0  # CᵀC


def add_up(parts: Iterable[Sums]) -> Sums:
    return reduce(lambda total, part: Sums(*map(operator.iadd, total, part, strict=True)), parts)


def _on_grid(values: np.ndarray) -> np.ndarray:
    """Multiples of `_GRID` add exactly in float64, so blocks can be grouped in any way."""
    return (np.rint(values / _GRID) * _GRID).astype(np.float64)


@dataclass(frozen=True)
class RowStep:
    """The update of B, with all that it needs. It pickles, to travel to a worker."""

    anchors: Anchors
    anchor_bits: np.ndarray
    anchor_gram: np.ndarray
    weights: np.ndarray
    row_weight: float
    first_pass: bool

    @property
    def block_rows(self) -> int:
        return min(2048, block_rows(max(self.weights.shape)))

    def __call__(
        self, rows: np.ndarray, ties: Ties, bits: np.ndarray | None = None
    ) -> tuple[np.ndarray, Sums]:
        """A block's improved codes, from `bits` or else from the hash function's, and its sums."""
        n_anchors, n_bits = self.anchor_bits.shape
        projections = rows @ self.weights
        bits = signs(projections) if bits is None else bits
        linear = n_bits * ties.similar.times(self.anchor_bits)
        linear += ties.coefficients.times(self.anchor_bits) + self.row_weight * projections
        improve_bits(bits, linear, self.anchor_gram)
        ties_bits = _on_grid(ties.coefficients.transposed_times(bits, n_anchors))
        ties_bits += n_bits * ties.similar.transposed_times(bits, n_anchors)
        sums = Sums(_on_grid(rows.T @ bits), _on_grid(bits.T @ bits), ties_bits)
        if self.first_pass:
            coupling = ties.coefficients.gram(n_anchors)
            coupling.data = _on_grid(coupling.data)
            sums = sums._replace(rows_rows=_on_grid(rows.T @ rows), coupling=coupling)
        return bits, sums


class _Regression:
    """Lowers ‖B − X W‖² over W, given XᵀB."""

    def __init__(self, gram: np.ndarray, orthogonal: bool) -> None:
        self._orthogonal = orthogonal
        identity = np.eye(len(gram))
        if orthogonal:
            self._slack = np.linalg.eigvalsh(gram)[-1] * identity - gram
        else:
            self._inverse = np.linalg.inv(gram + (_RIDGE * gram.diagonal().mean() or 1) * identity)

    def __call__(self, correlation: np.ndarray, weights: np.ndarray) -> np.ndarray:
        if not self._orthogonal:
            return (self._inverse @ correlation).astype(np.float32)
        if weights.shape[1] < weights.shape[0]:
            # ‖X W‖² now depends on W. Minimising this upper bound cannot raise the objective.
            correlation = correlation + self._slack @ weights
        return procrustes(correlation)


class Alternation:
    """The variables other than B. A round is a `row_step` on every block, then `finish_round`."""

    def __init__(self, anchors: Anchors, start: np.ndarray, rounds: Rounds, job: Job) -> None:
        self.anchors, self._rounds, self._job = anchors, rounds, job
        self.weights = self.anchor_weights = start  # W and R
        self.anchor_bits = signs(job.product(anchors.rows, start))  # Z
        gram = job.correlation(anchors.rows, anchors.rows)
        self._fit_anchors = _Regression(gram, rounds.orthogonal)

    def row_step(self, first_pass: bool) -> RowStep:
        gram = without_diagonal(self._job.correlation(self.anchor_bits, self.anchor_bits))
        return RowStep(
            self.anchors, self.anchor_bits, gram, self.weights, self._rounds.row_weight, first_pass
        )

    def finish_round(self, sums: Sums) -> None:
        if np.ndim(sums.rows_rows):
            self._fit_rows = _Regression(sums.rows_rows, self._rounds.orthogonal)
            self._coupling = _off_diagonal(sums.coupling)
        self.weights = self._fit_rows(sums.rows_bits, self.weights)
        linear = self._job.product(self.anchors.rows, self.anchor_weights)
        linear *= self._rounds.anchor_weight
        linear += sums.ties_bits
        improve_bits(self.anchor_bits, linear, without_diagonal(sums.bits_bits), self._coupling)
        correlation = self._job.correlation(self.anchors.rows, self.anchor_bits)
        self.anchor_weights = self._fit_anchors(correlation, self.anchor_weights)

    def rounds_in_memory(
        self, rows: np.ndarray, row_numbers: np.ndarray, spare_bytes: int
    ) -> Iterator[np.ndarray]:
        """Run the rounds on a sample, and yield B, packed, after each.

        Ties are kept while they fit in `spare_bytes`, and are otherwise computed again.
        """
        n_bits = self.weights.shape[1]
        codes = np.empty((len(rows), (n_bits + 7) // 8), np.uint8)
        kept: dict[int, Ties] = {}

        def visit(block: slice) -> Sums:
            ties = kept.get(block.start) or self.anchors.tie(rows[block], row_numbers[block])
            size = ties.similar.nbytes + ties.coefficients.nbytes
            if size * len(rows) <= spare_bytes * (block.stop - block.start):
                kept[block.start] = ties
            bits = None
            if not step.first_pass:
                bits = np.unpackbits(codes[block], axis=1, count=n_bits) * np.float32(2) - 1
            bits, sums = step(rows[block], ties, bits)
            codes[block] = np.packbits(bits > 0, axis=1)
            return sums

        for round_number in self._job.steps("alternating", self._rounds.n_rounds):
            step = self.row_step(first_pass=round_number == 0)
            self.finish_round(add_up(self._job.map(visit, len(rows), step.block_rows)))
            yield codes


def _off_diagonal(matrix: Any) -> SparseRows:
    matrix.sum_duplicates()  # sorts each row, which fixes the order of later sums
    rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    values = np.where(rows == matrix.indices, 0, matrix.data).astype(np.float32)
    return SparseRows(matrix.indptr.astype(np.int64), matrix.indices.astype(np.uint16), values)
