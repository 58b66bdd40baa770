"""Working arrays for kernels: the log of hits, and arrays that may not fit in memory."""

import mmap
import threading

import numpy as np

from hashindex.runtime.threads import spans

USUAL_CAPACITY = 2**21
_local = threading.local()


def hit_log(capacity: int) -> np.ndarray:
    """A thread reuses one log, because mapping fresh pages would outweigh a small search."""
    if capacity > USUAL_CAPACITY:
        return np.empty(capacity, np.int64)
    try:
        log = _local.log
    except AttributeError:
        log = _local.log = np.empty(USUAL_CAPACITY, np.int64)
    return log if capacity == USUAL_CAPACITY else log[:capacity]


def zeros_within(length: int, dtype: type, max_bytes: int) -> np.ndarray:
    """In memory if they fit, and otherwise mapped from a temporary file."""
    if length * np.dtype(dtype).itemsize <= max_bytes:
        return np.zeros(length, dtype)
    from hashindex.sources.io.spool import Spool

    spool = Spool(dtype)
    block: np.ndarray = np.zeros(2**19, dtype)
    for start, stop in spans(length, len(block)):  # written, so that a full disk is an error
        spool.append(block[: stop - start])
    return spool.finish(mmap.ACCESS_WRITE)
