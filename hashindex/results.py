"""What searches return. Ids are int64, or `str` objects; hits are sorted by distance, then age."""

from typing import NamedTuple

import numpy as np

from hashindex.errors import InputError


class Neighbors(NamedTuple):
    """The k nearest rows to each query.

    Attributes:
        distances: [query, k]; int32 bits, or float32. A missing hit has the greatest value.
        ids: [query, k]. A missing hit has −1, or None among strings.
    """

    distances: np.ndarray
    ids: np.ndarray


class Matches(NamedTuple):
    """The rows within a radius or a distance of each query.

    Attributes:
        lims: Query i's hits are at `lims[i]:lims[i + 1]`.
        distances: Of each hit.
        ids: Of each hit.
    """

    lims: np.ndarray
    distances: np.ndarray
    ids: np.ndarray


class Hits(NamedTuple):
    """One batch of a streamed search, with an item for each hit. A query may span several batches.

    Attributes:
        queries: The number of the hit's query, from 0.
        ranks: The hit's place among those of its query, from 0.
        distances: Of each hit.
        ids: Of each hit.
    """

    queries: np.ndarray
    ranks: np.ndarray
    distances: np.ndarray
    ids: np.ndarray


class Pairs(NamedTuple):
    """Pairs of rows, sorted by the age of the left row, then by distance.

    Attributes:
        left: Ids. Within one index, of the row that was added first.
        right: The ids of the other rows.
        distances: Between the two.
    """

    left: np.ndarray
    right: np.ndarray
    distances: np.ndarray


class _GroupFields(NamedTuple):
    lims: np.ndarray
    ids: np.ndarray


class Groups(_GroupFields):
    """Groups of rows that chains of pairs connect. It unpacks as `lims, ids`.

    Attributes:
        lims: Group i is `ids[lims[i]:lims[i + 1]]`.
        ids: Within a group, in the order of adding.
    """

    # No fields, so that a result still unpacks into two.
    _redundant: np.ndarray | None = None
    _refusal = "only the Groups that duplicate_groups returns knows which rows to drop"

    @property
    def redundant(self) -> np.ndarray:
        """The ids that `Index.redundant` would drop."""
        if self._redundant is None:
            raise InputError(self._refusal)
        return self._redundant


class Redundant(NamedTuple):
    """The rows to drop, by group and then in the order of adding.

    Attributes:
        ids: Of the rows to drop.
        kept: For each, the id of a row that is kept and is near it.
        distances: Between the two.
    """

    ids: np.ndarray
    kept: np.ndarray
    distances: np.ndarray


class Members(NamedTuple):
    """One batch of streamed groups, with an item for each row. A group may span several batches.

    The last three are None for a radius on codes that are not made for Hamming distance.

    Attributes:
        groups: The number of the row's group, from 0.
        ids: Within a group, in the order of adding.
        is_kept: False for the rows that `Index.redundant` lists.
        kept: The id of the kept row that the row matches, which for a kept row is its own.
        distances: From that row.
    """

    groups: np.ndarray
    ids: np.ndarray
    is_kept: np.ndarray | None = None
    kept: np.ndarray | None = None
    distances: np.ndarray | None = None
