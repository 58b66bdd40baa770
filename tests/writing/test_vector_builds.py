"""The stages of an inverted file: the same bytes wherever they run, and after any kill."""

import multiprocessing
import os
import signal
import sys

import numpy as np
import oracle
import pytest
from stored import leftovers, stored_bytes

import hashindex as hi
from hashindex.runtime import cluster
from hashindex.writing import building, new_segment, resources, shuffle, tasks
from hashindex.writing.ivf import clustering

pytestmark = [
    pytest.mark.usefixtures("skip_syncing"),
    pytest.mark.skipif(sys.platform != "linux", reason="forks"),
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
]

ROWS = np.random.default_rng(0).normal(size=(4_500, 8)).astype(np.float32)
STAGES = (
    *("encoding", "partitioning", "quantising", "clustering", "refining", "centring"),
    *("assigning", "numbering", "listing", "linking", "joining", "calibrating"),
)


@pytest.fixture
def build(quick_path, monkeypatch):
    """Builds as a large source is built: in many tasks, which are shared and recorded."""
    monkeypatch.setattr(building, "RESUMABLE_BYTES", 0)
    monkeypatch.setattr(resources, "_PARALLEL_ROWS", 0)
    monkeypatch.setattr(
        tasks, "task_rows", lambda n_rows, size, each: -(-n_rows // (3 * each)) * each
    )
    monkeypatch.setattr(shuffle, "_LEAST_RUN_BYTES", 1)
    np.save(source := quick_path / "rows.npy", ROWS)
    hasher = hi.LSH(24).fit(ROWS)

    def build(name, **options):
        hi.build(source, quick_path / name, hasher=hasher, store_vectors=True, **options).close()
        return quick_path / name

    return build


def test_little_memory_takes_fewer_threads_and_neither_changes_the_bytes(build, monkeypatch):
    def run_on(executor, works, threads, window):
        used[stages[-1]] = threads
        return cluster.run_on(executor, works, threads, window)

    monkeypatch.setattr(new_segment, "run_on", run_on)
    used, stages = {}, []
    options = {"threads": 3, "progress": lambda stage, *_: stages.append(stage)}
    shared = "quantising", "clustering", "assigning", "listing", "linking", "calibrating"
    expected = stored_bytes(build("ample", **options))
    assert all(used[stage] > 1 for stage in shared)
    assert stored_bytes(build("little", max_memory="16M", **options)) == expected
    assert [used[stage] for stage in shared] == [1] * 6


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


def killed_at(build, stage):
    def progress(name, done, total):
        if name == stage and done:
            os.kill(os.getpid(), signal.SIGKILL)

    context = multiprocessing.get_context("fork")
    child = context.Process(target=build, args=["killed"], kwargs={"progress": progress})
    child.start()
    child.join()
    assert child.exitcode == -signal.SIGKILL


@pytest.mark.parametrize("lost", ["quantised", "list_blocks", "links"])
def test_a_lost_array_is_made_again_though_its_input_was_released(build, quick_path, lost):
    expected = stored_bytes(build("whole"))
    for stage in ("linking", "calibrating"):  # the second run makes the released files again, empty
        killed_at(build, stage)
        assert not list(quick_path.glob("killed/scratch-*/rows/0*"))
    (chunk,) = quick_path.glob(f"killed/segment-*/{lost}/0*")
    os.truncate(chunk, 100)
    assert stored_bytes(build("killed")) == expected


@pytest.mark.parametrize("stage", ["clustering", "listing", "joining"])
def test_a_task_whose_record_is_damaged_gets_its_released_input_again(build, quick_path, stage):
    expected = stored_bytes(build("whole"))
    killed_at(build, "calibrating")
    journal = quick_path / "killed/hashindex-writer/journal"
    journal.write_bytes(journal.read_bytes().replace(f" {stage} ".encode(), b" ", 1))
    assert stored_bytes(build("killed")) == expected


def test_a_coarse_cluster_that_outgrows_its_memory_is_placed_in_shares(tmp_path, monkeypatch):
    monkeypatch.setattr(clustering, "_MOST_SORTED_BYTES", 10_000)
    rows = np.vstack([ROWS, np.ones((3_000, 8), np.float32)])
    index = hi.build(rows, tmp_path / "i", hasher=hi.LSH(64), store_vectors=True)
    distances = oracle.true_distances(ROWS[:200] + 0.1, rows, "l2")
    for recall in (0.95, 1):
        ids = index.search(ROWS[:200] + 0.1, 10, recall=recall).ids
        assert oracle.recall_of(ids, distances) >= recall - 0.02 * (recall < 1)
