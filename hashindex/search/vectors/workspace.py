"""The memory in which a thread runs the vector kernels. It is kept from one search to the next."""

import threading
from typing import NamedTuple

import numpy as np

from hashindex.kernels.bundles import Bundle
from hashindex.kernels.vectors.lanes import LANES, aligned_zeros
from hashindex.kernels.vectors.layout import MOST_ROUNDS, STATE, Workspace

MOST_QUERIES = 256  # in one call of a kernel
_PADDING = 128  # kernels write whole lanes past the end of a list


class Sizes(NamedTuple):
    """What a search needs room for."""

    width: int
    k: int
    n_measured: int
    n_rows: int = 0
    n_bits: int = 0
    n_lists: int = 0
    n_blocks: int = 0
    n_kept: int = 0


class _Kept(threading.local):
    def __init__(self) -> None:
        self.sizes = Sizes(0, 0, 0)
        self.bundles: dict[Sizes, Bundle] = {}  # the same one, for all that it is known to fit


_kept = _Kept()


def workspace_for(sizes: Sizes) -> Bundle:
    if bundle := _kept.bundles.get(sizes):
        return bundle
    widest = Sizes(*map(max, sizes, _kept.sizes, strict=True))
    if widest != _kept.sizes or len(_kept.bundles) > 256:
        _kept.sizes, _kept.bundles = widest, {widest: Bundle(_allocate(widest))}
    return _kept.bundles.setdefault(sizes, _kept.bundles[_kept.sizes])


def _allocate(sizes: Sizes) -> Workspace:
    """Most pages are never touched, and so take no memory."""

    def arrays(length: int, **types: type) -> dict[str, np.ndarray]:
        return {name: aligned_zeros(length + _PADDING, kind) for name, kind in types.items()}

    real, number = np.float32, np.uint32
    n_entries, n_keys = sizes.n_kept, max(sizes.n_measured, sizes.n_lists)
    return Workspace(
        state=np.zeros(1, STATE),
        **arrays(sizes.width, wide=np.float64, row=real, octets=np.uint8),
        **arrays(4 * sizes.n_bits, weights=real, tables=np.uint8),
        **arrays(sizes.n_lists // LANES, closed=real, opened=number),
        **arrays(sizes.n_lists, list_keys=real, list_spreads=real, waiting=real, refined=number),
        **arrays(sizes.n_blocks, due_blocks=number, due_lengths=real),
        **arrays(n_entries, kept_slots=number, estimates=real, spreads=real),
        **arrays(sizes.n_measured, measured=number, keys=real, errors=real, unexpanded=real),
        **arrays(sizes.n_rows // 64, is_measured=np.uint64),
        **arrays(MOST_ROUNDS, confidences=real, counts=number),
        **arrays(
            max(n_entries, n_keys, sizes.n_bits), picked=number, values=real, others=real, rest=real
        ),
        **arrays(max(n_entries, n_keys), taken_estimates=real, taken_spreads=real),
        **arrays(n_keys, errors_and_steps=real, squares=real),
        **arrays(sizes.k, best_distances=real, best_positions=np.int64),
        **arrays(MOST_QUERIES, unfinished=number),
    )
