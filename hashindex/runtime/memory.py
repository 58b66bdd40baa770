"""Turns a memory budget into batch sizes."""

import humanfriendly
import psutil

from hashindex.errors import InputError, LimitError

DEFAULT_MAX_MEMORY = "1G"
# The interpreter with NumPy, Numba and Zarr loaded, which a budget has to cover too.
_RUNTIME_BYTES = 300 * 2**20


def working_bytes(max_memory: int | str) -> int:
    """The bytes that arrays may take, so that the process stays under `max_memory`."""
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


def format_size(n_bytes: int) -> str:
    return humanfriendly.format_size(n_bytes, binary=True)


def require_memory(n_bytes: int, what: str, remedy: str) -> None:
    """Refuse an allocation that the machine cannot hold."""
    if n_bytes > 2**26 and n_bytes > (available := psutil.virtual_memory().available):
        raise LimitError(
            f"{what} needs at least {format_size(n_bytes)}, and {format_size(available)} of "
            f"memory is free; {remedy}"
        )
