"""The processors and memory that this process may use, which in a container are not the host's."""

import math
import os
from functools import cache

import proclimits


@cache
def container_limits() -> tuple[float, float]:
    """The processors and the bytes that cgroups or a Windows job allow; infinite if unlimited."""
    memory = proclimits.get_memory_budget()
    return proclimits.get_cpu_limit() or math.inf, memory.limit if memory else math.inf


def usable_processors() -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(count or 1, container_limits()[0]))


def memory_limit() -> float:
    return container_limits()[1]


def free_memory() -> int:
    """The bytes that this process could still allocate."""
    import psutil  # few runs need it

    # The container's own figure counts the mapped pages of an index as used, though they give way.
    own = psutil.Process().memory_info()
    private = own.rss - getattr(own, "shared", 0)
    free = min(psutil.virtual_memory().available, memory_limit() - private)
    if hasattr(psutil, "RLIMIT_AS"):  # as `ulimit -v` sets it
        address_space, _ = psutil.Process().rlimit(psutil.RLIMIT_AS)
        if address_space != psutil.RLIM_INFINITY:
            free = min(free, address_space - own.vms)
    return int(max(0, free))
