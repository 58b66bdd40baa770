"""Makes an index cold, and measures what a search then reads. It needs Linux."""

import ctypes
import gc
import mmap
import os
import re
from pathlib import Path

import numpy as np
import psutil

from benchmarks.timing import timed

# hashindex maps these. Lance has its own in private memory.
ROUTING = re.compile(r"/(model-\w+|centroids|centroid_blocks|group_blocks|list_sizes|list_radii)/")


def evict(folder):
    """Drop a folder's files from the page cache, but for the routing data."""
    folder = folder.resolve()
    for line in Path("/proc/self/maps").read_text().splitlines():  # the system keeps mapped pages
        if f" {folder}/" in line and not ROUTING.search(line):
            start, stop = (int(word, 16) for word in line.split()[0].split("-"))
            span = ctypes.c_void_p(start), ctypes.c_size_t(stop - start)
            assert ctypes.CDLL(None).madvise(*span, mmap.MADV_DONTNEED) == 0
    for path in folder.rglob("*"):
        if path.is_file() and not ROUTING.search(str(path)):
            with path.open("rb") as file:
                os.fdatasync(file)
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def reading(call, *args):
    """The seconds that a call takes, and the bytes that it reads from the disk."""
    before = psutil.Process().io_counters().read_bytes
    seconds, _ = timed(call, *args)
    return seconds, psutil.Process().io_counters().read_bytes - before


def cold(folder, open_search, queries):
    """A query's mean bytes, and its median seconds, since a disk stalls now and then.

    For each, the index is opened anew, so that a library's own cache is empty too. One other query
    loads its routing data, and then its files are evicted.
    """
    measured = []
    for query in queries[1:]:
        evict(folder)
        search = open_search()
        search(queries[0])
        evict(folder)
        gc.collect()
        measured.append(reading(search, query))
    seconds, n_bytes = np.transpose(measured)
    return {"cold_seconds": np.median(seconds), "cold_bytes": n_bytes.mean()}
