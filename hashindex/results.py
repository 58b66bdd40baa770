"""What searches return. Ids are int64, or `str` objects; hits are sorted by distance, then age."""

from typing import NamedTuple

import numpy as np


class Neighbors(NamedTuple):
    """[query, k] arrays. A missing hit has the id −1, or None, and the greatest distance."""

    distances: np.ndarray
    ids: np.ndarray


class Matches(NamedTuple):
    """Query i's hits are at `lims[i]:lims[i + 1]`."""

    lims: np.ndarray
    distances: np.ndarray
    ids: np.ndarray


class Hits(NamedTuple):
    """One batch of a streamed search, an item for each hit. Queries and ranks count from 0."""

    queries: np.ndarray
    ranks: np.ndarray
    distances: np.ndarray
    ids: np.ndarray


class Pairs(NamedTuple):
    """Pairs of ids. Within one index, the left row is the one added first."""

    left: np.ndarray
    right: np.ndarray
    distances: np.ndarray


class _GroupFields(NamedTuple):
    lims: np.ndarray
    ids: np.ndarray


class Groups(_GroupFields):
    """Group i is `ids[lims[i]:lims[i + 1]]`, in the order of adding."""

    redundant: np.ndarray  # no field, so that a result still unpacks into two


class Members(NamedTuple):
    """One batch of streamed groups, an item for each row."""

    groups: np.ndarray
    ids: np.ndarray
    is_kept: np.ndarray
