"""A long build that was killed goes on from its finished tasks."""

import multiprocessing
import os
import shutil
import signal
import sys

import numpy as np
import pytest
from stored import leftovers, stored_bytes, verified_rows

import hashindex as hi
from hashindex.errors import IndexExistsError, IndexNotFoundError
from hashindex.store import manifest
from hashindex.writing import building, encoding, segments, tasks

pytestmark = [
    pytest.mark.usefixtures("skip_syncing"),
    pytest.mark.skipif(sys.platform != "linux", reason="forks"),
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
]

VECTORS = np.random.default_rng(0).normal(size=(1_200, 10)).astype(np.float32)


class Job:
    """A build of two segments, which notes what its tasks read and whether it trained."""

    def __init__(self, folder, patch):
        self.source, self.path = folder / "vectors.npy", folder / "index"
        np.save(self.source, VECTORS)
        self.encoded, self.n_fits, encode, fit = [], 0, encoding.encode_rows, hi.LSH.fit

        def noting_rows(output, *, start, stop, **others):
            self.encoded += range(start, stop)
            encode(output, start=start, stop=stop, **others)

        def noting_fits(*args, **options):
            self.n_fits += 1
            return fit(*args, **options)

        hi.build(self.source, folder / "whole", hasher=hi.LSH(16), tables=2)
        self.expected = stored_bytes(folder / "whole")
        patch.setattr(encoding, "encode_rows", noting_rows)
        patch.setattr(hi.LSH, "fit", noting_fits)

    def run(self, **options):
        options = {"hasher": hi.LSH(16), "tables": 2, "threads": 2} | options
        return hi.build(self.source, self.path, **options)

    def kill_after(self, n_tasks, **options):
        """Whether the build got that far before it ended."""

        def count(stage, done, total):
            nonlocal n_tasks
            n_tasks -= stage in ("encoding", "indexing") and done > 0
            if n_tasks == 0:
                os.kill(os.getpid(), signal.SIGKILL)

        child = multiprocessing.get_context("fork").Process(
            target=self.run, kwargs={"progress": count, **options}
        )
        child.start()
        child.join()
        assert child.exitcode in (0, -signal.SIGKILL)
        return child.exitcode != 0

    def assert_whole(self):
        assert stored_bytes(self.path) == self.expected
        assert len(verified_rows(self.path)) == len(VECTORS)
        assert not leftovers(self.path)


@pytest.fixture
def job(quick_path, monkeypatch):
    monkeypatch.setattr(building, "RESUMABLE_BYTES", 0)
    monkeypatch.setattr(manifest, "MAX_SEGMENT_ROWS", 700)
    monkeypatch.setattr(tasks, "task_rows", lambda n_rows, size, multiple: max(200, multiple))
    return Job(quick_path, monkeypatch)


def test_a_kill_after_any_task_loses_only_the_tasks_under_way(job):
    n_tasks, left = 1, []
    while job.kill_after(n_tasks):
        with pytest.raises(IndexNotFoundError, match="has not finished"):
            hi.open(job.path)
        job.encoded.clear()
        job.run(threads=1, max_memory="64M")
        job.assert_whole()
        left.append(len(job.encoded))
        shutil.rmtree(job.path)
        n_tasks += 1
    assert job.n_fits == 0
    assert sorted(set(left), reverse=True) == [1_000, 800, 600, 500, 400, 200, 0]


def test_an_overwrite_resumes_after_several_kills_and_a_torn_journal(job):
    hi.build_from_codes(np.uint8([[1]]), job.path)
    for n_tasks in (2, 3):
        assert job.kill_after(n_tasks, overwrite=True)
        assert len(verified_rows(job.path)) == 1
        journal = job.path / "hashindex-writer/journal"
        journal.write_bytes(journal.read_bytes()[:-3])
    job.encoded.clear()
    job.run(overwrite=True)
    job.assert_whole()
    assert min(job.encoded) == 400


def test_ctrl_c_keeps_the_finished_work(job):
    def interrupt(stage, done, total):
        if stage == "indexing":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        job.run(progress=interrupt)
    job.run()
    job.assert_whole()
    assert (job.n_fits, sorted(job.encoded)) == (1, list(range(1_200)))


@pytest.mark.parametrize("change", ["source", "settings"])
def test_a_changed_job_is_refused_unless_it_overwrites(job, change):
    assert job.kill_after(2)
    options = {"hasher": hi.LSH(16, random_state=1)} if change == "settings" else {}
    if change == "source":
        np.save(job.source, -VECTORS)
        os.utime(job.source, (0, 0))  # a coarse clock may not have moved yet
    with pytest.raises(IndexExistsError, match=f"the {change} changed"):
        job.run(**options)
    index = job.run(overwrite=True, **options)
    codes = index.hasher.transform(job.source)
    assert verified_rows(job.path) == list(enumerate(code.tobytes() for code in codes))
    assert not leftovers(job.path)


@pytest.mark.parametrize("pattern", ["segment-*/codes/0.0", "model-*/weights/0.0"])
@pytest.mark.parametrize("fault", [os.unlink, lambda path: os.truncate(path, 5)])
def test_finished_work_that_was_lost_is_done_again(job, pattern, fault):
    assert job.kill_after(3)
    (file,) = job.path.glob(pattern)
    fault(file)
    job.run()
    job.assert_whole()


def test_bytes_that_a_power_cut_lost_are_written_again(job):
    assert job.kill_after(3)
    (file,) = job.path.glob("segment-*/codes/0.0")
    content = file.read_bytes()
    file.write_bytes(content[:500] + bytes(len(content) - 500))
    job.encoded.clear()
    job.run()
    job.assert_whole()
    assert min(job.encoded) == 200


def test_a_stage_finds_the_results_and_scratch_of_finished_tasks(job, monkeypatch):
    def count(output):
        calls.append("counted")
        output.write(scratch, 0, np.arange(3))
        return {"length": 3}

    def stage(segment):
        nonlocal scratch
        scratch = segment.draft.scratch("counts", "int64", (3,))
        (result,) = segment.run("counting", [tasks.Task("all", 1, count)])
        assert scratch.read().tolist() == list(range(result["length"]))
        if len(calls) == 2:
            calls.append("interrupted")
            raise KeyboardInterrupt

    calls, scratch = [], None
    monkeypatch.setattr(segments, "STAGES", (*segments.STAGES, stage))
    with pytest.raises(KeyboardInterrupt):
        job.run()
    job.run()
    job.assert_whole()
    assert calls == ["counted", "counted", "interrupted"]


def test_ids_may_change_between_the_runs(job):
    assert job.kill_after(9, ids=[f"row {row}" for row in range(1_200)])
    job.run()
    job.assert_whole()


def test_a_journal_that_outlasts_its_commit_is_not_resumed(job):
    def note(stage, done, total):
        if stage == "indexing":
            versions.append(journal.read_bytes())

    journal, versions = job.path / "hashindex-writer/journal", []
    job.run(progress=note)
    journal.write_bytes(versions[-1])  # as a kill just after the commit leaves it
    committed = set(job.path.glob("segment-*"))
    job.run(overwrite=True)
    assert committed.isdisjoint(job.path.glob("segment-*"))
    job.assert_whole()
