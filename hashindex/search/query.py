"""Checks how a search is to rank: its scoring, its re-ranking and its recall target."""

from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

from hashindex.errors import InputError
from hashindex.limits import MAX_K
from hashindex.validation import one_of, whole_number

if TYPE_CHECKING:
    from hashindex.hashers.base import Hasher

STRATEGIES = ("auto", "scan", "probe")
SCORINGS = ("hamming", "asymmetric")
_FLOAT16_RECALL = 0.99  # rounding swaps some nearly equal neighbours


class Goal(NamedTuple):
    k: int
    strategy: str
    scoring: str
    rerank: int | None
    recall: float | None


def scored_goal(
    hasher: "Hasher | None",
    vectors: str | None,
    k: int,
    strategy: str,
    scoring: Any,
    rerank: Any,
    recall: Any,
) -> Goal | None:
    """None for a plain Hamming ranking. `vectors` is the type in which they are stored."""
    if scoring is not None:
        scoring = one_of(scoring, "scoring", SCORINGS)
    elif hasher is None:
        scoring = "hamming"
    else:
        scoring = hasher.default_scoring if recall is None else "asymmetric"
    if scoring == "hamming" and rerank is None and recall is None:
        return None
    if hasher is None:
        raise InputError(
            "an index of codes ranks only by Hamming distance; for asymmetric scoring, "
            "re-ranking or a recall target, build it from the vectors"
        )
    if rerank is not None and (rerank := whole_number(rerank, "rerank", 1, MAX_K)) < k:
        raise InputError(f"rerank is {rerank:,}, too few for {k:,} hits; raise it or lower k")
    if recall is not None:
        if isinstance(recall, bool) or not isinstance(recall, Real) or not 0 < float(recall) <= 1:
            raise InputError(f"recall is a share above 0 and up to 1, such as 0.95; not {recall!r}")
        if rerank is not None or scoring == "hamming":
            raise InputError(
                "a recall target sets its own scoring and shortlist; leave out rerank and scoring"
            )
        recall = round(float(recall), 7) or float(recall)  # a float32 0.95 is 0.95
        if vectors == "float16" and recall > _FLOAT16_RECALL:
            raise InputError(
                f"a recall of {recall:g} cannot be met from float16 vectors; ask for "
                f"{_FLOAT16_RECALL} or less, or store float32"
            )
    return Goal(k, strategy, scoring, rerank, recall)
