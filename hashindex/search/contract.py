"""What both engines do.

An engine is made for one `Selection`. It searches each segment in turn, merges their hits by
distance and then position, and gives them as pages.
"""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

import numpy as np

from hashindex.search.query import Query


class Page(NamedTuple):
    """The hits of the queries from `first_query`, as positions.

    One query's hits can outgrow memory. They then take several pages, each with its `first_rank`.
    """

    first_query: int
    first_rank: int
    lims: np.ndarray
    distances: np.ndarray
    positions: np.ndarray


class Engine(Protocol):
    def pages(self, rows: np.ndarray, query: Query, first_row: int = 0, /) -> Iterable[Page]:
        """Every row's hits, in order. `rows` are codes for the Hamming engine, and otherwise
        vectors, which messages count from `first_row`."""
