"""Settles which hasher a build uses."""

import numpy as np

from hashindex.errors import InputError
from hashindex.hashers.base import METRICS, Hasher
from hashindex.hashers.registry import METHODS
from hashindex.runtime.memory import rows_within
from hashindex.sources.source import Source
from hashindex.validation import one_of

_USUAL_BITS, _MOST_BITS = 256, 1_024
_SAMPLE_ROWS, _SAMPLE_BYTES = 4_096, 16 * 2**20


def default_method(metric: str | None, stores_vectors: bool) -> str:
    return "bae" if stores_vectors or str(metric).lower() == "ip" else "ash"


def shortlist_bits(source: Source, unit: bool) -> int:
    """A code length for a recall target: longer ones slow the scan, and shorter ones the rest."""
    wanted = min(_USUAL_BITS, 2.5 * source.width, 64 + source.width)
    if source.width > _USUAL_BITS and source.n_rows:
        from hashindex.learning.code_length import bits_to_describe

        count = min(source.n_rows, _SAMPLE_ROWS, rows_within(_SAMPLE_BYTES, 4 * source.width))
        rows = source.take(np.arange(count) * source.n_rows // count, _SAMPLE_BYTES)
        wanted = min(max(wanted, bits_to_describe(rows, unit)), _MOST_BITS)
    return 32 * max(2, round(wanted / 32))


def hasher_for_build(
    hasher: Hasher | None, metric: str | None, stored: Source | None = None
) -> Hasher:
    """A fitted hasher as it is, or else a checked copy that has its metric.

    `stored` is the source, if the index is to store its vectors.
    """
    if hasher is None:
        hasher = METHODS[default_method(metric, stored is not None)]()
    if not isinstance(hasher, Hasher):
        raise InputError(
            "hasher must be one such as hashindex.ASH(n_bits=128) or hashindex.load_hasher(path), "
            f"not {hasher!r}"
        )
    chosen = hasher if hasher.is_fitted else hasher.checked()
    own = chosen.metric_ if chosen.is_fitted else chosen.metric
    if metric is not None:
        metric = one_of(metric, "metric", METRICS)
        if own not in (None, metric):
            raise InputError(f"the hasher's metric is {own}, but the build's is {metric}; give one")
    if stored and not chosen.is_fitted and chosen.n_bits is None and chosen.for_decoding:
        chosen.n_bits = shortlist_bits(stored, (own or metric) == "cosine")
    return chosen if own else chosen.set_params(metric=metric)
