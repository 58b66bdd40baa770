"""The package's thread pool."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from hashindex.runtime import threads


def test_each_task_runs_once_where_no_more_threads_can_start(monkeypatch):
    def refuse(thread):
        raise RuntimeError("no more threads")

    def task(number):
        ran.append(number)
        return -number

    ran, may_continue = [], threading.Event()
    with ThreadPoolExecutor(4) as pool:
        pool.submit(may_continue.wait)  # its one thread is busy, and then finds the queued tasks
        monkeypatch.setattr(threads, "_pool", lambda: pool)
        monkeypatch.setattr(threading.Thread, "start", refuse)
        try:
            results = list(threads.run_tasks((partial(task, n) for n in range(5)), 3))
        finally:
            may_continue.set()
    assert results == [0, -1, -2, -3, -4]
    assert ran == [0, 1, 2, 3, 4]
