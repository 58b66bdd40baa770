"""A segment that is being written: what its stages share, and how they run their tasks."""

from collections.abc import Sequence
from contextlib import closing, suppress
from functools import cached_property
from itertools import accumulate
from typing import Any

from hashindex.hashers.base import Hasher
from hashindex.hashers.registry import import_model
from hashindex.runtime.cluster import run_on
from hashindex.store.arrays.codes import Codes
from hashindex.store.arrays.norms import Norms
from hashindex.store.arrays.vectors import StoredVectors
from hashindex.store.draft import Draft
from hashindex.store.files import ArrayFile
from hashindex.store.manifest import Manifest, SegmentRecord
from hashindex.store.writer import Writer
from hashindex.writing.resources import Resources
from hashindex.writing.rows import NewRows, Rows
from hashindex.writing.tasks import Task, as_callable

_TASKS_AHEAD = 4  # for each thread, since tasks differ in length and their results are small


class NewSegment:
    """The groups whose shapes follow from the rows are made here. A stage makes any other."""

    def __init__(
        self,
        writer: Writer,
        manifest: Manifest,
        runs: Sequence[Rows],
        resources: Resources,
        name: str,
    ) -> None:
        self.root, self._journal = writer.root, writer.journal
        self.manifest, self.runs, self.resources = manifest, runs, resources
        *self.starts, self.n_rows = accumulate((run.n_rows for run in runs), initial=0)
        self.draft = draft = Draft(writer.root, name)
        self.codes = Codes.declare(draft.create, self.n_rows, manifest.n_bits)
        self.vectors = StoredVectors.declare(draft.create, manifest, self.n_rows)
        self.norms = Norms.declare(draft.create, manifest, self.n_rows)
        self.key_bits = 0  # until it has hash tables
        self.first_id = self._first_of([run.first_id for run in runs])
        self.first_source_row = None
        if manifest.sources:
            self.first_source_row = self._first_of([run.first_source_row(manifest) for run in runs])

    @cached_property
    def hasher(self) -> Hasher:
        """The index's model. An index of codes has none."""
        for run in self.runs:
            if isinstance(run, NewRows) and run.hasher:  # loading it would slow a small add
                return run.hasher
        model = self.manifest.model
        assert model is not None
        return import_model(model.settings, model.part.open(self.root, check_all=True))

    def run(
        self, stage: str, tasks: Sequence[Task], resources: Resources | None = None
    ) -> list[Any]:
        """Run the tasks that an interrupted build has not finished, and return every task's result.

        By default they run on the executor or the threads, unless the segment is small.
        """
        resources, journal = resources or self.resources.for_rows(self.n_rows), self._journal
        named = {f"{self.draft.name} {stage} {task.name}": task for task in tasks}
        results: dict[str, Any] = {}
        for name in named:
            if finished := journal.recall(name):
                results[name], receipts = finished
                self.draft.accept(receipts)
        left = {name: task for name, task in named.items() if name not in results}
        total = sum(task.n_rows for task in tasks)
        done = total - sum(task.n_rows for task in left.values())
        if tasks:
            resources.progress(stage, done, total)
        threads = max(1, min(resources.threads, len(left)))
        if threads > 1:
            threads = min(threads, resources.threads_within(max(task.n_bytes for task in tasks)))
        works = map(as_callable, left.values())
        # Closing waits for the running tasks, before their files are removed.
        with closing(
            run_on(resources.executor, works, threads, _TASKS_AHEAD * threads)
        ) as outcomes:
            for (name, task), (result, receipts) in zip(left.items(), outcomes, strict=True):
                self.draft.accept(receipts)
                journal.finish(name, result, receipts)
                results[name] = result
                resources.progress(stage, done := done + task.n_rows, total)
        return [results[name] for name in named]

    def release(self, *files: ArrayFile) -> None:
        """Free the disk of scratch arrays that only tasks read, once all of those have run."""
        self._journal.release(files)
        for file in files:
            with suppress(OSError):  # on Windows a worker may still have it mapped
                file.chunk.unlink()

    def seal(self) -> SegmentRecord:
        part, n_rows = self.draft.seal(self.resources.for_rows(self.n_rows).threads), self.n_rows
        return SegmentRecord(
            part, n_rows, n_rows, self.first_id, self.key_bits, None, self.first_source_row
        )

    def _first_of(self, firsts: list[int | None]) -> int | None:
        """The first run's first number, if the numbers count up through all the runs."""
        first = firsts[0]
        is_counted = first is not None and firsts == [first + row for row in self.starts]
        return first if is_counted else None
