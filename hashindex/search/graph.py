"""The nearest other rows of every row."""

from typing import Any, NamedTuple

import numpy as np

from hashindex.errors import InputError
from hashindex.learning.neighbors import without_self
from hashindex.results import Neighbors
from hashindex.runtime.memory import require_memory
from hashindex.runtime.progress import Progress
from hashindex.search.contract import Page
from hashindex.search.engines import Engines
from hashindex.search.query import Query, Ranking
from hashindex.search.results import to_neighbors
from hashindex.search.self_search import pages_of_rows
from hashindex.store import masks
from hashindex.store.snapshot import Snapshot

_EDGE_BYTES = 28


def graph_query(engines: Engines, k: Any, recall: Any) -> Query:
    hasher, vector_type = engines.hasher, engines.selection.snapshot.manifest.vectors
    if hasher and not vector_type and (recall is not None or hasher.default_scoring != "hamming"):
        raise InputError(
            "this graph needs the vectors, and the index stores none; build it with "
            "--store-vectors (store_vectors=True)"
        )
    ranking = Ranking(k, "auto", None, None, recall)
    return ranking.checked(hasher, vector_type, "vectors" if vector_type else "codes")


class Graph(NamedTuple):
    """Its k is less than was asked for where there are too few rows."""

    rows: np.ndarray  # positions, ascending
    distances: np.ndarray  # [row, neighbour]
    neighbors: np.ndarray  # [row, neighbour] positions

    def as_neighbors(self, snapshot: Snapshot, query: Query) -> Neighbors:
        n_rows, k = self.neighbors.shape
        page = Page(0, 0, np.arange(n_rows + 1) * k, self.distances.ravel(), self.neighbors.ravel())
        return to_neighbors(snapshot, [page] if n_rows else [], n_rows, query)

    def as_matrix(self) -> Any:
        return sparse_rows(self.distances, self.rows.searchsorted(self.neighbors), len(self.rows))


def find_graph(engines: Engines, query: Query, progress: Progress, executor: Any) -> Graph:
    selection = engines.selection
    n_rows, k = selection.n_rows, max(0, min(query.k, selection.n_rows - 1))
    require_memory(n_rows * (k + 1) * _EDGE_BYTES, "the graph", "lower k, or filter the rows")
    runs = (
        each.start + masks.rows_of(each.mask, 0, each.segment.n_rows) for each in selection.segments
    )
    rows = np.concatenate([np.empty(0, np.int64), *runs])
    distances = np.empty((n_rows, k + 1), query.distance_type)
    hits = np.empty((n_rows, k + 1), np.int64)
    query = query._replace(k=k + 1)  # a row finds itself too
    for own, page in pages_of_rows(engines, engines, query, progress, executor, in_order=False):
        block = rows.searchsorted(own), slice(page.first_rank, page.first_rank + page.lims[1])
        distances[block] = page.distances.reshape(len(own), -1)
        hits[block] = page.positions.reshape(len(own), -1)
    is_own = hits == rows[:, None]
    return Graph(rows, without_self(distances, is_own), without_self(hits, is_own))


def sparse_rows(values: np.ndarray, columns: np.ndarray, n_columns: int) -> Any:
    """CSR that keeps the order of each row, and its zeros: a copy is a neighbour at distance 0."""
    from scipy.sparse import csr_matrix

    n_rows, k = values.shape
    return csr_matrix(
        (values.ravel(), columns.ravel(), np.arange(n_rows + 1) * k), (n_rows, n_columns)
    )
