"""The package's thread pool."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from hashindex.runtime import threads
from hashindex.runtime.cluster import run_on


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


@pytest.mark.parametrize("has_executor", [False, True])
def test_a_failure_or_ctrl_c_stops_a_running_task_at_its_next_span(has_executor):
    def fail():
        started.wait()
        raise KeyboardInterrupt

    def long_task():
        for _ in threads.spans(6_000, 1):
            started.set()
            time.sleep(0.01)
        finished.set()

    started, finished = threading.Event(), threading.Event()
    with ThreadPoolExecutor(2) as pool:
        executor = pool if has_executor else None
        with pytest.raises(KeyboardInterrupt):
            list(run_on(executor, [fail, long_task], 2))
        assert not finished.is_set()
        later = [lambda: len(list(threads.spans(3, 1)))] * 4
        assert list(run_on(executor, later, 2)) == [3] * 4


def test_threads_go_on_past_a_slow_task_as_far_as_the_window():
    def task(number):
        started.append(number)
        if number == 0:
            assert fifth.wait(30)
            return list(started)
        if number == 4:
            fifth.set()
        return number

    started, fifth = [], threading.Event()
    first, *others = threads.run_tasks((partial(task, n) for n in range(9)), 2, 5)
    assert sorted(first) == [0, 1, 2, 3, 4] and others == list(range(1, 9))
