"""Sparse matrices in compressed rows, and the discrete bit update."""

from typing import Any, NamedTuple

import numpy as np

from hashindex.kernels.training.sparse import add_sparse_product, update_bits

_SWEEPS = 3


class SparseRows(NamedTuple):
    """Row i has entries in `columns[offsets[i]:offsets[i + 1]]`."""

    offsets: np.ndarray  # int64
    columns: np.ndarray  # uint16
    values: np.ndarray = np.empty(0, np.float32)  # none where every entry is 1

    @classmethod
    def even(cls, columns: np.ndarray, values: np.ndarray | None = None) -> SparseRows:
        """From rectangular arrays, which give each row as many entries."""
        offsets = np.arange(len(columns) + 1, dtype=np.int64) * columns.shape[1]
        pattern = cls(offsets, columns.astype(np.uint16).ravel())
        return pattern if values is None else pattern._replace(values=values.ravel())

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self)

    def times(self, dense: np.ndarray) -> np.ndarray:
        out = np.zeros((len(self.offsets) - 1, dense.shape[1]), np.float32)
        add_sparse_product(*self, False, dense, out)
        return out

    def transposed_times(self, dense: np.ndarray, n_columns: int) -> np.ndarray:
        out = np.zeros((n_columns, dense.shape[1]), np.float32)
        add_sparse_product(*self, True, dense, out)
        return out

    def gram(self, n_columns: int) -> Any:
        """`matrix.T @ matrix`, as a SciPy array of float64."""
        from scipy.sparse import csr_array

        parts = self.values.astype(np.float64), self.columns, self.offsets
        matrix = csr_array(parts, shape=(len(self.offsets) - 1, n_columns))
        return (matrix.T @ matrix).tocsr()


_UNCOUPLED = SparseRows.even(np.empty((0, 0)))


def improve_bits(
    bits: np.ndarray, linear: np.ndarray, gram: np.ndarray, coupling: SparseRows = _UNCOUPLED
) -> None:
    """Cyclic coordinate descent on ±1 rows B, in place. No step raises the objective.

    The objective is tr(B gram Bᵀ) + tr(Bᵀ coupling B) − 2 tr(Bᵀ linear). The diagonals of `gram`
    and `coupling` add only constants, and must be zero.
    """
    update_bits(bits, linear - bits @ gram, gram, *coupling, _SWEEPS)


def without_diagonal(gram: np.ndarray) -> np.ndarray:
    gram = gram.astype(np.float32)
    np.fill_diagonal(gram, 0)
    return gram
