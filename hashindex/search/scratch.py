"""Room for the hits that a kernel logs."""

import threading

import numpy as np

USUAL_ROOM = 2**21
_local = threading.local()


def hit_log(room: int) -> np.ndarray:
    """A thread keeps its usual log, because mapping fresh pages would outweigh a small search."""
    if room > USUAL_ROOM:
        return np.empty(room, np.int64)
    try:
        log = _local.log
    except AttributeError:
        log = _local.log = np.empty(USUAL_ROOM, np.int64)
    return log if room == USUAL_ROOM else log[:room]
