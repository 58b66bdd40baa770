"""What a search asks, checked. Both engines and every worker take the same `Query`."""

import math
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from hashindex.errors import InputError
from hashindex.hashers.base import Hasher
from hashindex.limits import MAX_BITS, MAX_K
from hashindex.validation import one_of, whole_number

STRATEGIES = ("auto", "scan", "probe")
SCORINGS = ("hamming", "asymmetric")
DEFAULT_RECALL = 0.95  # of an index that stores its vectors
EVERY_HIT = 2**62  # the k of a radius search
_RANGE_RECALL = 0.99
_FLOAT16_RECALL = 0.99  # rounding swaps some nearly equal neighbours


class Query(NamedTuple):
    k: int
    radius: int = MAX_BITS
    strategy: str = "auto"
    scoring: str = "hamming"
    rerank: int | None = None
    recall: float | None = None
    first_position: int = 0  # hits before it are not needed, so a scan may skip them
    distance: float = math.inf  # hits truly farther are not needed, and may be given as infinite

    @property
    def is_hamming(self) -> bool:
        """Whether the Hamming engine answers it. The vector engine answers the rest."""
        return self.scoring == "hamming" and self.rerank is None

    @property
    def distance_type(self) -> type[np.int32 | np.float32]:
        return np.int32 if self.is_hamming else np.float32

    @classmethod
    def within(cls, radius: Any, strategy: Any = "auto") -> Query:
        radius = whole_number(radius, "radius", 0)
        return cls(EVERY_HIT, radius, one_of(strategy, "strategy", STRATEGIES))


class Ranking(NamedTuple):
    """The arguments of a top-k search, as the caller gave them."""

    k: Any
    strategy: Any
    scoring: Any
    rerank: Any
    recall: Any

    def checked(self, hasher: Hasher | None, vector_type: str | None, kind: str) -> Query:
        """`vector_type` is that of the stored vectors, and `kind` that of the queries."""
        k = whole_number(self.k, "k", 1, MAX_K)
        scoring, rerank, recall = self.scoring, self.rerank, self.recall
        if scoring is not None:
            scoring = one_of(scoring, "scoring", SCORINGS)
        elif recall is not None:
            scoring = "asymmetric"
        elif vector_type and rerank is None and kind == "vectors":
            scoring, recall = "asymmetric", DEFAULT_RECALL
        else:
            scoring = hasher.default_scoring if hasher and kind == "vectors" else "hamming"
        query = Query(k, strategy=one_of(self.strategy, "strategy", STRATEGIES))
        if scoring == "hamming" and rerank is None and recall is None:
            return query
        if hasher is None:
            raise InputError(
                "an index of codes ranks only by Hamming distance; for asymmetric scoring, "
                "re-ranking or a recall target, build it from the vectors"
            )
        if kind != "vectors":
            raise InputError("codes can be ranked only by Hamming distance; search with vectors")
        if rerank is not None and (rerank := whole_number(rerank, "rerank", 1, MAX_K)) < k:
            raise InputError(f"rerank is {rerank:,}, too few for {k:,} hits; raise it or lower k")
        if recall is not None:
            recall = _checked_recall(recall, vector_type)
            if rerank is not None or scoring == "hamming":
                raise InputError(
                    "a recall target sets its own scoring and shortlist; "
                    "leave out rerank and scoring"
                )
        return query._replace(scoring=scoring, rerank=rerank, recall=recall)


class Range(NamedTuple):
    """The arguments of a search for every row within a limit, as the caller gave them."""

    radius: Any
    distance: Any
    recall: Any
    strategy: Any = "auto"

    def checked(
        self, hasher: Hasher | None, vector_type: str | None, kind: str = "vectors"
    ) -> Query:
        """The arguments are as for `Ranking`."""
        radius, distance, recall, strategy = self
        if (radius is None) == (distance is None):
            raise InputError("give either radius, in bits, or distance, in the index's metric")
        if distance is None:
            if recall is not None:
                raise InputError("a radius in bits is always exact; recall goes with distance")
            return Query.within(radius, strategy)
        if hasher is None:
            raise InputError("an index of codes has no distance but bits; give --radius (radius=)")
        if not vector_type:
            raise InputError(
                "a true distance needs the vectors, and this index stores none; build it with "
                "--store-vectors (store_vectors=True)"
            )
        if isinstance(distance, bool) or not (
            isinstance(distance, Real) and distance < 1e38 and not distance <= -1e38
        ):
            raise InputError(f"distance must be a finite number, not {distance!r}")
        if float(distance) < 0 and hasher.metric_ != "ip":
            raise InputError(f"no {hasher.metric_} distance is below 0, as {distance} is")
        recall = _RANGE_RECALL if recall is None else recall
        query = Ranking(1, strategy, None, None, recall).checked(hasher, vector_type, kind)
        return query._replace(k=EVERY_HIT, distance=float(np.float32(float(distance))))


def _checked_recall(recall: Any, vector_type: str | None) -> float:
    if isinstance(recall, bool) or not isinstance(recall, Real) or not 0 < float(recall) <= 1:
        raise InputError(f"recall is a share above 0 and up to 1, such as 0.95; not {recall!r}")
    share = round(float(recall), 7) or float(recall)  # a float32 0.95 is 0.95
    if vector_type == "float16" and share > _FLOAT16_RECALL:
        raise InputError(
            f"a recall of {share:g} cannot be met from float16 vectors; ask for "
            f"{_FLOAT16_RECALL} or less, or store float32"
        )
    return share
