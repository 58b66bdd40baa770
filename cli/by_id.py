"""For `search --by-id`: rows of the index as queries, which do not find themselves."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

import hashindex as hi
from hashindex.runtime.memory import rows_within
from hashindex.runtime.threads import spans
from hashindex.search.records import Records
from hashindex.store import columns

from .answers import Answer

_QUERY_BYTES = 16 * 2**20


def answers_by_id(
    index: Any, find: Callable[..., Any], ids: Any, k: int | None, wants_bits: bool
) -> Iterator[Answer]:
    """`find` gives one more hit than `k`, which is None for a radius."""
    view = index._open_view()
    known = Records(view.snapshot, ids).ids
    row_bytes = 8 * view.snapshot.manifest.n_dimensions + view.n_bits
    for start, stop in spans(len(known), rows_within(_QUERY_BYTES, row_bytes)):
        own = known[start:stop]
        hits = find(view.as_queries(Records(view.snapshot, own), wants_bits))
        yield Answer(len(own), own, _without_themselves(hits, columns.to_array(own), k))


def _without_themselves(
    batches: Iterable[hi.Hits], own_ids: np.ndarray, k: int | None
) -> Iterator[hi.Hits]:
    own_ranks = np.full(len(own_ids), np.iinfo(np.int64).max)  # until each is met
    for hits in batches:
        is_own = hits.ids == own_ids[hits.queries]
        own_ranks[hits.queries[is_own]] = hits.ranks[is_own]
        hits = hits._replace(ranks=hits.ranks - (hits.ranks > own_ranks[hits.queries]))
        is_kept = ~is_own if k is None else ~is_own & (hits.ranks < k)
        yield hi.Hits(*(column[is_kept] for column in hits))
