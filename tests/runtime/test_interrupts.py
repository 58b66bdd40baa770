"""Ctrl-C ends training and evaluation during a step that Python cannot interrupt."""

import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

import hashindex as hi
from hashindex.runtime.interrupts import is_work_left_behind

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="sends signals")

VECTORS = np.random.default_rng(0).normal(size=(300, 8)).astype(np.float32)


def join_other_threads(before):
    for thread in set(threading.enumerate()) - before:
        if "interruptible" in thread.name:
            thread.join()


@pytest.mark.parametrize("job", ["fit", "evaluate"])
def test_ctrl_c_does_not_wait_for_a_long_step(job, monkeypatch):
    svd, may_end, steps = np.linalg.svd, threading.Event(), []

    def long_svd(*args, **options):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        steps.append(may_end.wait(600))
        return svd(*args, **options)

    monkeypatch.setattr(np.linalg, "svd", long_svd)
    hasher, before = hi.ITQ(8), set(threading.enumerate())
    try:
        with pytest.raises(KeyboardInterrupt):
            hasher.fit(VECTORS) if job == "fit" else hi.evaluate(VECTORS, methods=hasher)
        assert is_work_left_behind() and not steps
    finally:
        may_end.set()
        join_other_threads(before)
    assert steps == [True]  # of 50 rounds
    assert not hasher.is_fitted


def test_progress_is_reported_on_the_callers_thread_and_may_stop_the_fit():
    threads = set()

    def progress(stage, done, total):
        threads.add(threading.current_thread())
        if stage == "rotating":
            raise TimeoutError

    before = set(threading.enumerate())
    with pytest.raises(TimeoutError):
        hi.ITQ(8).fit(VECTORS, progress=progress)
    join_other_threads(before)
    assert threads == {threading.current_thread()}


def test_the_command_exits_during_a_long_step_and_leaves_nothing(tmp_path):
    np.save(tmp_path / "x.npy", VECTORS)
    script = """
import os, signal, threading, numpy
from hashindex.cli.main import main

def endless_svd(*args, **options):
    os.kill(os.getpid(), signal.SIGINT)
    threading.Event().wait()

signal.signal(signal.SIGINT, signal.default_int_handler)
numpy.linalg.svd = endless_svd
main(["build", "x.npy", "x.hx", "--method", "itq"])
"""
    command = [sys.executable, "-P", "-c", script]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert (ran.returncode, ran.stderr.split()[-1]) == (130, "Interrupted.")
    assert not (tmp_path / "x.hx").exists()
