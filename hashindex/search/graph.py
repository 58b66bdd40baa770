"""The nearest other rows of every row."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hashindex.errors import InputError
from hashindex.results import Neighbors
from hashindex.runtime.memory import require_memory
from hashindex.runtime.progress import Progress
from hashindex.search.contract import Page
from hashindex.search.engines import Engines
from hashindex.search.query import Query, Ranking
from hashindex.search.results import to_neighbors
from hashindex.search.self_search import pages_of_rows
from hashindex.store import masks

_DEFAULT_RECALL = 0.95


def graph_query(engines: Engines, k: Any, recall: Any) -> Query:
    hasher, vector_type = engines.hasher, engines.selection.snapshot.manifest.vectors
    if vector_type:
        recall = _DEFAULT_RECALL if recall is None else recall
    elif hasher and (recall is not None or hasher.default_scoring != "hamming"):
        raise InputError(
            "this graph needs the vectors, and the index stores none; build it with "
            "--store-vectors (store_vectors=True)"
        )
    ranking = Ranking(k, "auto", None, None, recall)
    return ranking.checked(hasher, vector_type, "vectors" if vector_type else "codes")


def neighbor_graph(engines: Engines, query: Query, progress: Progress, executor: Any) -> Neighbors:
    selection = engines.selection
    pages = graph_pages(engines, query, progress, executor)
    return to_neighbors(selection.snapshot, pages, selection.n_rows, query)


def sparse_graph(
    engines: Engines, query: Query, progress: Progress, executor: Any
) -> tuple[Any, np.ndarray]:
    """A square matrix of distances, and the position of each of its rows."""
    selection = engines.selection
    n_rows, k = selection.n_rows, max(0, min(query.k, selection.n_rows - 1))
    require_memory(n_rows * (8 + 16 * k), "the graph", "lower k, or filter the rows")
    rows = (
        each.start + masks.rows_of(each.mask, 0, each.segment.n_rows) for each in selection.segments
    )
    positions = np.concatenate([np.empty(0, np.int64), *rows])
    distances, columns = np.empty((n_rows, k), query.distance_type), np.empty((n_rows, k), np.int64)
    for page in graph_pages(engines, query, progress, executor):
        shape = n_queries, count = len(page.lims) - 1, int(page.lims[1])
        block = np.s_[
            page.first_query : page.first_query + n_queries,
            page.first_rank : page.first_rank + count,
        ]
        distances[block] = page.distances.reshape(shape)
        columns[block] = positions.searchsorted(page.positions).reshape(shape)
    return sparse_rows(distances, columns, n_rows), positions


def sparse_rows(values: np.ndarray, columns: np.ndarray, n_columns: int) -> Any:
    """CSR that keeps the order of each row, and its zeros: a copy is a neighbour at distance 0."""
    from scipy.sparse import csr_matrix

    n_rows, k = values.shape
    return csr_matrix(
        (values.ravel(), columns.ravel(), np.arange(n_rows + 1) * k), (n_rows, n_columns)
    )


def graph_pages(
    engines: Engines, query: Query, progress: Progress, executor: Any
) -> Iterator[Page]:
    """The hits of the selected rows in order, which are the queries from 0."""
    k = min(query.k, engines.selection.n_rows - 1)
    first, is_met = -1, np.zeros(1, bool)
    for own, page in pages_of_rows(engines, engines, query._replace(k=k + 1), progress, executor):
        hits = page.positions.reshape(len(own), -1)
        # A page that goes on with one query's hits may come after the row itself.
        was_met = is_met[-1:] if page.first_rank else np.zeros(1, bool)
        first += not page.first_rank
        is_own = hits == own[:, None]
        is_met = is_own.any(axis=1) | was_met
        if page.first_rank + hits.shape[1] > k:  # among many copies, it may not be listed
            is_own[~is_met, -1] = True
        lims, kept = np.append(0, (~is_own).sum(axis=1).cumsum()), ~is_own.ravel()
        rank = page.first_rank - int(was_met[0])
        yield Page(first, rank, lims, page.distances[kept], page.positions[kept])
        first += len(own) - 1
