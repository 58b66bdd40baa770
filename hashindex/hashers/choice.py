"""Settles which hasher a build uses."""

from hashindex.errors import InputError
from hashindex.hashers.base import METRICS, Hasher
from hashindex.hashers.registry import METHODS
from hashindex.validation import one_of


def default_method(metric: str | None, stores_vectors: bool) -> str:
    return "bae" if stores_vectors or str(metric).lower() == "ip" else "ash"


def shortlist_bits(width: int) -> int:
    """The code length with which a recall target is reached soonest, for most data."""
    return min(max(-(-width // 64) * 64, min(256, -(-2 * width // 64) * 64)), 384)


def hasher_for_build(
    hasher: Hasher | None, metric: str | None, stored_width: int | None = None
) -> Hasher:
    """A fitted hasher as it is, or else a checked copy that has its metric.

    `stored_width` is the dimension, if the index is to store its vectors.
    """
    if hasher is None:
        hasher = METHODS[default_method(metric, stored_width is not None)]()
    if not isinstance(hasher, Hasher):
        raise InputError(f"hasher must be one such as hashindex.ASH(n_bits=128), not {hasher!r}")
    chosen = hasher if hasher.is_fitted else hasher.checked()
    if stored_width and not chosen.is_fitted and chosen.n_bits is None and chosen.for_decoding:
        chosen.n_bits = shortlist_bits(stored_width)
    own = chosen.metric_ if chosen.is_fitted else chosen.metric
    if metric is not None:
        metric = one_of(metric, "metric", METRICS)
        if own not in (None, metric):
            raise InputError(f"the hasher's metric is {own}, but the build's is {metric}; give one")
    return chosen if own else chosen.set_params(metric=metric)
