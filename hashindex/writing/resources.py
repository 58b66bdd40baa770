"""What a write may use."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, replace

from hashindex.hashers.base import Hasher
from hashindex.runtime.cluster import Workers, run_on
from hashindex.runtime.memory import working_bytes
from hashindex.runtime.progress import Progress
from hashindex.sources.base import Source
from hashindex.store.journal import Journal

Tasks = dict[str, tuple[int, Callable[[], None]]]  # by a lasting name: its rows, and the work

_PARALLEL_ROWS = 2**15  # fewer are done before another thread could start


@dataclass(frozen=True)
class Resources:
    max_memory: int | str
    threads: int
    executor: Executor | None
    progress: Progress
    lock_timeout: float

    def __post_init__(self) -> None:
        if self.executor is not None:
            Workers(self.executor)  # refused now, not after the training

    @property
    def max_bytes(self) -> int:
        return working_bytes(self.max_memory)

    def task_bytes(self, n_tasks: int) -> int:
        """The memory for each of the tasks of one stage."""
        if self.executor is None:
            return self.max_bytes // min(self.threads, n_tasks)
        workers = Workers(self.executor)
        return min(self.max_bytes // min(workers.slots_here, n_tasks), workers.task_bytes)

    def fit(self, hasher: Hasher, source: Source) -> Hasher:
        return hasher.fit(
            source,
            max_memory=self.max_memory,
            threads=self.threads,
            progress=self.progress,
            executor=self.executor,
        )

    def for_rows(self, n_rows: int) -> "Resources":
        return self if n_rows >= _PARALLEL_ROWS else replace(self, threads=1, executor=None)

    def run(self, stage: str, tasks: Tasks, journal: Journal) -> None:
        """Run the tasks that the journal does not list, and list them."""
        left = {name: task for name, task in tasks.items() if name not in journal.finished}
        total = sum(size for size, _ in tasks.values())
        done = total - sum(size for size, _ in left.values())
        if tasks:
            self.progress(stage, done, total)
        threads = max(1, min(self.threads, len(left)))
        results = run_on(self.executor, (work for _, work in left.values()), threads)
        try:
            for (name, (size, _)), _ in zip(left.items(), results, strict=True):
                journal.finish(name)
                self.progress(stage, done := done + size, total)
        finally:
            results.close()  # waits for running tasks, before their files are removed
