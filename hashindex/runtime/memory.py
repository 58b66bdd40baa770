"""Turns a memory budget into batch sizes."""

import math
import mmap

import humanfriendly
import numpy as np

from hashindex.errors import InputError, LimitError
from hashindex.runtime.machine import free_memory, memory_limit

DEFAULT_MAX_MEMORY = "auto"
_USUAL_BYTES = 2**30
_CONTAINER_SHARE = 0.75  # the rest is for mapped files and for pages not yet written
# The interpreter with NumPy, Numba and Zarr loaded, which a budget has to cover too.
_RUNTIME_BYTES = 300 * 2**20


def working_bytes(max_memory: int | str) -> int:
    """The bytes that arrays may take, so that the process stays under `max_memory`."""
    if max_memory == DEFAULT_MAX_MEMORY:
        max_memory = int(min(_USUAL_BYTES, _CONTAINER_SHARE * memory_limit()))
    try:
        total = humanfriendly.parse_size(str(max_memory), binary=True)
    except humanfriendly.InvalidSize:
        raise InputError(f"max_memory {max_memory!r} is not a size such as 512M or 2G") from None
    if total < 2**20:
        raise InputError(f"max_memory {max_memory!r} is under 1M; give a size such as 512M or 2G")
    return max(total - _RUNTIME_BYTES, total // 4)


def rows_within(n_bytes: int, bytes_per_row: int) -> int:
    """How many rows fit in `n_bytes`; at least one."""
    return max(1, n_bytes // max(1, bytes_per_row))


def returnable_zeros(shape: tuple[int, ...], dtype: type | str) -> np.ndarray:
    """An array whose memory goes back to the system once it is freed.

    The C library would keep it for the thread that freed it, and tasks visit every pooled thread.
    """
    count = math.prod(shape)
    pages = mmap.mmap(-1, max(1, count * np.dtype(dtype).itemsize), access=mmap.ACCESS_COPY)
    return np.frombuffer(pages, dtype, count).reshape(shape)


def format_size(n_bytes: int) -> str:
    return humanfriendly.format_size(n_bytes, binary=True)


def require_memory(n_bytes: int, what: str, remedy: str) -> None:
    """Refuse an allocation that the machine or container cannot hold."""
    if n_bytes > 2**26 and n_bytes > (available := free_memory()):
        raise LimitError(
            f"{what} needs at least {format_size(n_bytes)}, and {format_size(available)} of "
            f"memory is free; {remedy}"
        )
