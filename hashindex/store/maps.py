"""Maps a file without keeping its descriptor.

An index can have thousands of arrays, and a process on macOS gets 256 descriptors.
"""

import mmap
import sys

import numpy as np


def map_file(descriptor: int, size: int, scattered: bool = False) -> np.ndarray:
    """The file's bytes, read-only. They stay mapped while any view of them lives.

    The system reads far ahead of a page that is missing, unless the reads are `scattered`.
    """
    if sys.platform == "win32":  # a map holds a handle there, and those are plentiful
        return np.frombuffer(mmap.mmap(descriptor, size, access=mmap.ACCESS_READ), np.uint8)
    pages = mmap.mmap(descriptor, size, access=mmap.ACCESS_READ, trackfd=False)
    if scattered:
        pages.madvise(mmap.MADV_RANDOM)
    return np.frombuffer(pages, np.uint8)
