"""Runs work in a process of its own, and samples that process's private memory."""

import multiprocessing
import os
import subprocess
import time
from concurrent.futures import ProcessPoolExecutor

import psutil


def _peak(process, is_running):
    """Of its resident memory that is not shared. Mapped files belong to the page cache."""
    peak = 0
    while is_running():
        memory = process.memory_info()
        peak = max(peak, memory.rss - memory.shared)
        time.sleep(0.005)
    return peak


def watched(*command):
    """The seconds that a command takes, and its peak."""
    start = time.perf_counter()
    process = psutil.Popen([str(word) for word in command], stdout=subprocess.DEVNULL)
    peak = _peak(process, lambda: process.poll() is None)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - start, peak


def watched_call(function, *args):
    """The result of a call, and its peak."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        process = psutil.Process(pool.submit(os.getpid).result())
        future = pool.submit(function, *args)
        peak = _peak(process, lambda: not future.done())
        return future.result(), peak
