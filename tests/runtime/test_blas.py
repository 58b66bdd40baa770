"""A fit holds BLAS to one thread on all of its threads, and leaves the host's setting alone."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import hashindex as hi
from hashindex.learning.job import Job
from hashindex.runtime import blas

VECTORS = np.random.default_rng(0).normal(size=(300, 8)).astype(np.float32)


def numpy_threads():
    paths = {library.filepath for library in blas._libraries()}
    return {pool["num_threads"] for pool in threadpool_info() if pool["filepath"] in paths}


@pytest.fixture
def two_blas_threads():
    """The main thread sets the limit, after which threadpoolctl ignores the others."""
    with threadpool_limits(2, "blas"):
        if numpy_threads() != {2}:
            pytest.skip("this BLAS has no threads that can be set")
        yield


def test_overlapping_fits_leave_blas_as_they_found_it(two_blas_threads):
    started = threading.Event(), threading.Event()
    first_ended, seen = threading.Event(), set()

    def fit(own, awaited):
        def progress(stage, done, total):
            if stage == "rotating":
                own.set()
                assert awaited.wait(60)
                seen.update(numpy_threads())

        hi.ITQ(8).fit(VECTORS, progress=progress)

    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(fit, *started)
        assert started[0].wait(600)
        second = pool.submit(fit, started[1], first_ended)
        first.result()
        first_ended.set()
        second.result()
    assert seen == {1}
    assert numpy_threads() == {2}


def test_a_failed_fit_leaves_blas_as_it_found_it(two_blas_threads):
    with pytest.raises(hi.InputError, match="all zeros"):
        hi.ITQ(8, metric="cosine").fit(VECTORS * 0)
    assert numpy_threads() == {2}


class PerThreadLibrary(threading.local):
    """As MKL and OpenBLAS with OpenMP are."""

    num_threads = 4

    def set_num_threads(self, threads):
        self.num_threads = threads


def test_a_limit_that_holds_for_one_thread_is_set_on_each(monkeypatch):
    library = PerThreadLibrary()
    monkeypatch.setattr(blas, "_libraries", lambda: [library])
    job = Job(np.random.default_rng(0), threads=3)

    def limits():
        return set(job.map(lambda block: library.num_threads, 12, 1)) | {library.num_threads}

    with blas.serial_blas():
        assert limits() == {1}
    assert limits() == {4}


def test_the_threads_change_no_code_where_blas_would_use_its_own():
    vectors = np.random.default_rng(0).normal(size=(9_000, 200)).astype(np.float32)
    one, three = (hi.BAE(48).fit(vectors, threads=threads) for threads in (1, 3))
    assert np.array_equal(one.transform(vectors), three.transform(vectors))
