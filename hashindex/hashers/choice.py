"""Settles which hasher a build uses."""

from hashindex.errors import InputError
from hashindex.hashers.base import METRICS, Hasher
from hashindex.hashers.registry import METHODS
from hashindex.validation import one_of


def hasher_for_build(hasher: Hasher | None, metric: str | None) -> Hasher:
    """A fitted hasher as it is, or else a checked copy that has its metric."""
    if hasher is None:
        hasher = METHODS["ash"]()
    if not isinstance(hasher, Hasher):
        raise InputError(f"hasher must be one such as hashindex.ASH(n_bits=128), not {hasher!r}")
    chosen = hasher if hasher.is_fitted else hasher.checked()
    own = chosen.metric_ if chosen.is_fitted else chosen.metric
    if metric is not None:
        metric = one_of(metric, "metric", METRICS)
        if own not in (None, metric):
            raise InputError(f"the hasher's metric is {own}, but the build's is {metric}; give one")
    return chosen if own else chosen.set_params(metric=metric)
