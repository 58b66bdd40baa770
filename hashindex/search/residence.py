"""Keeps a Dask worker under its memory limit, against which Dask counts mapped pages."""

import mmap
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakSet

import numpy as np
import psutil

from hashindex.store.files import SMALL_FILE

_RESIDENT_SHARE = 0.5  # of the limit
_WATCH_SECONDS = 0.002

_maps: WeakSet[mmap.mmap] = WeakSet()
_maps_lock = threading.Lock()


def note_maps(arrays: Iterable[np.ndarray]) -> None:
    """List an index's arrays as ones whose pages may be handed back."""
    for array in arrays:
        if array.nbytes > SMALL_FILE:  # the others were read, not mapped
            owner: Any = array
            while isinstance(owner, np.ndarray):
                owner = owner.base
            with _maps_lock:
                _maps.add(owner.obj)


@contextmanager
def within_worker_memory() -> Iterator[None]:
    """Hand pages back, from another thread, whenever the worker nears its limit.

    They stay in the system's cache and the maps stay valid, so a kernel that touches one again
    pays only a soft fault.
    """
    limit = _dask_memory_limit()
    if not limit or not hasattr(mmap, "MADV_DONTNEED"):
        yield
        return
    done = threading.Event()
    watcher = threading.Thread(target=_watch, args=(_RESIDENT_SHARE * limit, done), daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()


def _watch(most: float, done: threading.Event) -> None:
    process, is_last = psutil.Process(), False
    while not is_last:
        is_last = done.wait(_WATCH_SECONDS)
        if process.memory_info().rss > most:
            with _maps_lock:
                for pages in _maps:
                    pages.madvise(mmap.MADV_DONTNEED)


def _dask_memory_limit() -> int | None:
    try:
        return sys.modules["distributed"].get_worker().memory_manager.memory_limit
    except (KeyError, ValueError):
        return None
