"""Keeps Ctrl-C quick during work that Python cannot interrupt, such as one large decomposition.

Python handles a signal on the main thread, between calls. So the work runs on another thread, and
the main one only waits and reports progress. Interrupted work is left behind, and ends at its
next report. Its thread is no daemon, since BLAS crashes if the process exits under it.
"""

import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from queue import Empty, SimpleQueue

from hashindex.runtime.progress import Progress

_THREAD_NAME = "hashindex-interruptible"
_POLL_SECONDS = 0.1  # on Windows a signal does not end a wait
_GRACE_SECONDS = 0.25


def run_interruptibly[T](work: Callable[[Progress], T], progress: Progress) -> T:
    """The result of `work(progress)`, which must change nothing outside itself."""
    if threading.current_thread() is not threading.main_thread():
        return work(progress)
    reports: SimpleQueue[tuple[str, int, int] | None] = SimpleQueue()
    may_continue: SimpleQueue[bool] = SimpleQueue()
    result: Future[T] = Future()

    def report(stage: str, done: int, total: int) -> None:
        reports.put((stage, done, total))
        if not may_continue.get():
            may_continue.put(False)
            raise CancelledError

    def run() -> None:
        try:
            result.set_result(work(report))
        except BaseException as error:
            result.set_exception(error)
        reports.put(None)

    thread = threading.Thread(target=contextvars.copy_context().run, args=(run,), name=_THREAD_NAME)
    try:
        thread.start()
        while (reported := _next(reports)) is not None:
            progress(*reported)
            may_continue.put(True)
    finally:
        may_continue.put(False)
        with suppress(RuntimeError):  # it has not started
            thread.join(_GRACE_SECONDS)
    return result.result()


def is_work_left_behind() -> bool:
    """Whether Python would wait for interrupted work before it exits."""
    return any(thread.name == _THREAD_NAME for thread in threading.enumerate())


def _next[T](queue: SimpleQueue[T]) -> T:
    while True:
        with suppress(Empty):
            return queue.get(timeout=_POLL_SECONDS)
