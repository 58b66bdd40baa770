"""The stages of an inverted file: the same bytes wherever they run, and after any kill."""

import multiprocessing
import os
import signal
import sys

import numpy as np
import pytest
from stored import leftovers, stored_bytes

import hashindex as hi
from hashindex.runtime import cluster
from hashindex.writing import building, new_segment, resources, tasks

pytestmark = [
    pytest.mark.usefixtures("skip_syncing"),
    pytest.mark.skipif(sys.platform != "linux", reason="forks"),
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
]

ROWS = np.random.default_rng(0).normal(size=(4_500, 8)).astype(np.float32)
STAGES = (
    *("encoding", "quantising", "clustering", "assigning", "sorting", "listing"),
    *("linking", "joining", "calibrating"),
)


@pytest.fixture
def build(quick_path, monkeypatch):
    """Builds as a large source is built: in many tasks, which are shared and recorded."""
    monkeypatch.setattr(building, "RESUMABLE_BYTES", 0)
    monkeypatch.setattr(resources, "_PARALLEL_ROWS", 0)
    monkeypatch.setattr(
        tasks, "task_rows", lambda n_rows, size, each: -(-n_rows // (3 * each)) * each
    )
    np.save(source := quick_path / "rows.npy", ROWS)
    hasher = hi.LSH(24).fit(ROWS)

    def build(name, **options):
        hi.build(source, quick_path / name, hasher=hasher, store_vectors=True, **options).close()
        return quick_path / name

    return build


def test_little_memory_takes_fewer_threads_and_neither_changes_the_bytes(build, monkeypatch):
    def run_on(executor, works, threads):
        used[stages[-1]] = threads
        return cluster.run_on(executor, works, threads)

    monkeypatch.setattr(new_segment, "run_on", run_on)
    used, stages = {}, []
    options = {"threads": 3, "progress": lambda stage, *_: stages.append(stage)}
    shared = "quantising", "assigning", "listing", "linking"
    expected = stored_bytes(build("ample", **options))
    assert [used[stage] for stage in shared] == [3] * 4
    assert stored_bytes(build("little", max_memory="16M", **options)) == expected
    assert [used[stage] for stage in shared] == [1] * 4


def test_a_kill_in_any_stage_repeats_no_finished_task(build):
    def resume(reached, last=None):
        """Goes on from one report of the whole build, and is killed at another."""

        def check():
            cut = reports.index(whole[reached])
            assert reports[cut:] == whole[reached:][: len(reports) - cut]
            assert all(done == total for _, done, total in reports[:cut])

        def progress(*report):
            reports.append(report)
            if report == last:
                check()
                os.kill(os.getpid(), signal.SIGKILL)

        reports = []
        path = build("killed", progress=progress)
        check()
        return path

    whole, reached = [], 0
    expected = stored_bytes(build("whole", progress=lambda *report: whole.append(report)))
    for stage in STAGES:
        last = next(report for report in whole if report[0] == stage and report[1])
        child = multiprocessing.get_context("fork").Process(target=resume, args=[reached, last])
        child.start()
        child.join()
        assert child.exitcode == -signal.SIGKILL
        reached = whole.index(last)
    path = resume(reached)
    assert stored_bytes(path) == expected and not leftovers(path)
    hi.open(path).verify()
