"""Maps a file without keeping its descriptor, as Python's `mmap` does before 3.13.

An index can have thousands of arrays, and a process on macOS gets 256 descriptors.
"""

import ctypes
import mmap
import os
import sys
import weakref
from functools import cache

import numpy as np


def map_file(descriptor: int, size: int) -> np.ndarray:
    """The file's bytes, read-only. They stay mapped while any view of them lives."""
    if sys.platform == "win32":  # a map holds a handle there, and those are plentiful
        return np.frombuffer(mmap.mmap(descriptor, size, access=mmap.ACCESS_READ), np.uint8)
    return np.asarray(_Map(descriptor, size))


class _Map:
    def __init__(self, descriptor: int, size: int) -> None:
        libc = _libc()
        address = libc.mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)
        if address == ctypes.c_void_p(-1).value:
            raise OSError(number := ctypes.get_errno(), os.strerror(number))
        weakref.finalize(self, libc.munmap, address, size).atexit = False  # threads may still read
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": (size,),
            "data": (address, True),
        }


@cache
def _libc() -> ctypes.CDLL:
    libc, address, size = ctypes.CDLL(None, use_errno=True), ctypes.c_void_p, ctypes.c_size_t
    libc.mmap.restype = address
    libc.mmap.argtypes = address, size, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long
    libc.munmap.argtypes = address, size
    return libc
