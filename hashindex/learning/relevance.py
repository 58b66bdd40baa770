"""Which rows are relevant to which queries, in the form that the counting kernels take.

A kernel counts a row as relevant where its int32 label equals the query's.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

Comparison = tuple[slice, np.ndarray, np.ndarray]  # some queries, their labels, and every row's


class Classes(NamedTuple):
    """One int32 label for each query and row."""

    queries: np.ndarray
    rows: np.ndarray

    @classmethod
    def unlabelled(cls, n_queries: int, n_rows: int) -> Classes:
        """No row is like a query."""
        return cls(np.ones(n_queries, np.int32), np.zeros(n_rows, np.int32))

    def of_rows(self, start: int, stop: int) -> Classes:
        return Classes(self.queries, self.rows[start:stop])

    def comparisons(self, start: int, stop: int) -> Iterator[Comparison]:
        """Those that cover the queries from `start` to `stop`."""
        yield slice(start, stop), self.queries[start:stop], self.rows


class LabelSets(NamedTuple):
    """Any number of labels for each. A row is relevant if it shares one with the query."""

    queries: Any  # SciPy's CSR array of queries × labels
    rows: Any  # of rows × labels, as CSR; as CSC from `of_rows`, which `comparisons` needs

    def of_rows(self, start: int, stop: int) -> LabelSets:
        return LabelSets(self.queries, self.rows[start:stop].tocsc())

    def comparisons(self, start: int, stop: int) -> Iterator[Comparison]:
        """One for each query, under which it and its relevant rows have the label 1."""
        for query in range(start, stop):
            is_relevant = np.zeros(self.rows.shape[0], np.int32)
            for label in _listed(self.queries, query):
                is_relevant[_listed(self.rows, label)] = 1
            yield slice(query, query + 1), np.ones(1, np.int32), is_relevant


Labels = Classes | LabelSets


def _listed(matrix: Any, line: int) -> np.ndarray:
    return matrix.indices[matrix.indptr[line] : matrix.indptr[line + 1]]
