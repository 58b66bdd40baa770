"""Maps a file without keeping its descriptor.

An index can have thousands of arrays, and a process on macOS gets 256 descriptors.
"""

import mmap
import sys

import numpy as np


def map_file(descriptor: int, size: int) -> np.ndarray:
    """The file's bytes, read-only. They stay mapped while any view of them lives."""
    # On Windows a map holds a handle, and those are plentiful.
    options = {} if sys.platform == "win32" else {"trackfd": False}
    return np.frombuffer(mmap.mmap(descriptor, size, access=mmap.ACCESS_READ, **options), np.uint8)
