"""Runs tasks inline, or on the package's one thread pool."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from functools import cache, partial
from itertools import pairwise

from hashindex.runtime.machine import usable_processors
from hashindex.validation import whole_number

_MAX_POOL_THREADS = 8_192  # the most processors that Linux supports


class _Thread(threading.local):
    is_pooled = False
    abandoned: threading.Event | None = None  # set once nobody wants the task in hand


_thread = _Thread()


@cache
def _pool() -> ThreadPoolExecutor:
    """Its threads start on demand."""
    return ThreadPoolExecutor(_MAX_POOL_THREADS, "hashindex", setattr, (_thread, "is_pooled", True))


if hasattr(os, "register_at_fork"):
    # A forked child inherits the pool without its threads.
    os.register_at_fork(after_in_child=_pool.cache_clear)


def thread_count(threads: int | None) -> int:
    """The caller's `threads`, checked; by default, the cores that this process may use."""
    if threads is not None:
        return whole_number(threads, "threads", 1, _MAX_POOL_THREADS)
    return min(usable_processors(), _MAX_POOL_THREADS)


def run_tasks[T](tasks: Iterable[Callable[[], T]], threads: int, window: int = 0) -> Generator[T]:
    """Yield the tasks' results in order, with at most `threads` tasks under way.

    Threads go on past a slow task until `window` results are outstanding.

    No task is still running when the iterator ends, however it ends, so the caller may then remove
    the files that tasks write. If it ends early, they stop at their next span.
    """
    if threads == 1 or _on_pool_thread():
        yield from (task() for task in tasks)
        return
    pending: deque[Future[T]] = deque()
    abandoned = threading.Event()
    try:
        for task in tasks:
            pending.append(_submit(partial(run_until, abandoned, task)))
            while len(pending) >= threads:
                running = [future for future in pending if not future.done()]
                if len(pending) >= window or pending[0].done():
                    yield _next_result(pending)
                elif len(running) >= threads:
                    wait(running, return_when=FIRST_COMPLETED)
                else:
                    break
        while pending:
            yield _next_result(pending)
    finally:
        abandoned.set()
        wait([future for future in pending if not future.cancel()])


def run_until[T](abandoned: threading.Event, task: Callable[[], T]) -> T:
    """Run a task that gives up between two `spans`, once `abandoned` is set.

    Ctrl-C reaches only the main thread, which would otherwise wait for the whole task.
    """
    outer, _thread.abandoned = _thread.abandoned, abandoned
    try:
        return task()
    finally:
        _thread.abandoned = outer


def run_split[T](work: Callable[[int, int], T], n: int, threads: int, min_size: int = 1) -> list[T]:
    """Call `work(start, stop)` on one even share of `range(n)` for each thread.

    Choose `min_size` so that a share takes 0.2 ms or more; smaller ones run inline.
    """
    shares = max(1, min(threads, n // min_size))
    if shares == 1 or _on_pool_thread():
        return [work(0, n)]
    first, *rest = [partial(work, *span) for span in even_spans(n, shares)]
    futures = [_submit(task) for task in rest]
    try:
        return [first(), *(future.result() for future in futures)]
    except BaseException:
        wait(futures)
        raise


def run_shared(work: Callable[[int, int], None], n: int, size: int, threads: int) -> None:
    """Call `work(start, stop)` on each span of `size`, by whichever thread is free.

    For work of uneven cost. After a failure or Ctrl-C, no further span is begun.
    """
    left = deque(spans(n, size))

    def drain(*_: int) -> None:
        try:
            while left:
                try:
                    span = left.popleft()
                except IndexError:  # another thread took the last
                    return
                work(*span)
        finally:
            left.clear()

    run_split(drain, len(left), threads)


def even_spans(n: int, count: int) -> list[tuple[int, int]]:
    """`range(n)` as `count` spans of nearly equal length."""
    return list(pairwise(n * part // count for part in range(count + 1)))


def spans(stop: int, size: int, start: int = 0) -> Iterator[tuple[int, int]]:
    """`range(start, stop)` as spans of `size`, the last one shorter. See `run_until`."""
    for first in range(start, stop, size):
        if _thread.abandoned and _thread.abandoned.is_set():
            raise CancelledError
        yield first, min(first + size, stop)


class _Once[T]:
    """A task that runs on its first call. A later one waits for the same outcome."""

    def __init__(self, task: Callable[[], T]) -> None:
        self._task: Callable[[], T] | None = task
        self._lock = threading.Lock()
        self._error: BaseException | None = None

    def __call__(self) -> T:
        with self._lock:
            task, self._task = self._task, None
            if task:
                try:
                    self._result = task()
                except BaseException as error:
                    self._error = error
        if self._error:
            raise self._error
        return self._result


def _submit[T](task: Callable[[], T]) -> Future[T]:
    once = _Once(task)
    try:
        return _pool().submit(once)
    except RuntimeError:
        # Python shuts pools down when the main thread ends, though other threads may go on
        # searching. Or no thread could start, and then the task is in the pool's queue as well.
        future: Future[T] = Future()
        future.set_result(once())
        return future


def _next_result[T](pending: deque[Future[T]]) -> T:
    result = pending[0].result()  # still listed, so that an interrupted wait is cleaned up
    pending.popleft()
    return result


def _on_pool_thread() -> bool:
    """Tasks run their own subtasks inline: waiting on the pool from inside it can deadlock."""
    return _thread.is_pooled
