"""What a search asks, checked. Both engines and every worker take the same `Query`."""

from numbers import Real
from typing import Any, NamedTuple

from hashindex.errors import InputError
from hashindex.hashers.base import Hasher
from hashindex.limits import MAX_BITS, MAX_K
from hashindex.validation import one_of, whole_number

STRATEGIES = ("auto", "scan", "probe")
SCORINGS = ("hamming", "asymmetric")
EVERY_HIT = 2**62  # the k of a radius search
_FLOAT16_RECALL = 0.99  # rounding swaps some nearly equal neighbours


class Query(NamedTuple):
    k: int
    radius: int = MAX_BITS
    strategy: str = "auto"
    scoring: str = "hamming"
    rerank: int | None = None
    recall: float | None = None
    first_position: int = 0  # hits before it are not needed, so a scan may skip them

    @property
    def is_hamming(self) -> bool:
        """Whether the Hamming engine answers it. The vector engine answers the rest."""
        return self.scoring == "hamming" and self.rerank is None

    @classmethod
    def within(cls, radius: Any, strategy: Any = "auto") -> "Query":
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
