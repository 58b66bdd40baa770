"""Holds BLAS to one thread, since it rounds differently for each number of threads.

A limit applies to the whole process in OpenBLAS as NumPy's wheels have it, but only to the calling
thread in MKL and in OpenBLAS built with OpenMP. So both are set: the process's once for all
overlapping callers, and a thread's by each thread that multiplies.
"""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import OpenBLASController, ThreadpoolController

_Limits = list[tuple[Any, int]]  # a library and its number of threads


@cache
def _libraries() -> list[Any]:
    import numpy  # noqa: F401  (only a loaded library can be found)

    return ThreadpoolController().select(user_api="blas").lib_controllers


def _set(limits: _Limits) -> None:
    for library, threads in limits:
        # threadpoolctl ignores every thread but the one that first set a limit, until this call.
        OpenBLASController.clear_controlling_thread(force=True)
        library.set_num_threads(threads)
        OpenBLASController.clear_controlling_thread()


def _limit_to_one(former: _Limits) -> None:
    """Notes in `former` what `_set` has to restore."""
    former[:] = [(library, n) for library in _libraries() if (n := library.num_threads) != 1]
    _set([(library, 1) for library, _ in former])


class _ProcessLimit:
    """Set by the first of any overlapping holders, and restored by the last."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.holders: set[object] = set()
        self._former: _Limits = []

    def hold(self, holder: object) -> None:
        with self.lock:
            self.holders.add(holder)
            if len(self.holders) == 1:
                self._on_new_thread(_limit_to_one)

    def release(self, holder: object) -> None:
        with self.lock:
            if self.holders == {holder}:
                self._on_new_thread(_set)
            self.holders.discard(holder)

    def _on_new_thread(self, change: Callable[[_Limits], None]) -> None:
        """A limit that applies to one thread ends with this one, so only the process's lasts."""
        thread = threading.Thread(target=change, args=(self._former,))
        thread.start()
        thread.join()


_process = _ProcessLimit()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_process.lock.acquire,
        after_in_parent=_process.lock.release,
        after_in_child=_process.lock.release,
    )


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread for the calling thread, and then leave it as it was."""
    holder = object()
    former: _Limits = []
    try:
        _process.hold(holder)
        _limit_to_one(former)
        yield
    finally:
        _set(former)
        _process.release(holder)


def inheriting_limit[T](work: Callable[..., T]) -> Callable[..., T]:
    """`work` for another thread, which is then under the caller's `serial_blas` too."""
    return serial_blas()(work) if _process.holders else work
