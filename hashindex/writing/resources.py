"""What a write may use."""

from concurrent.futures import Executor
from dataclasses import dataclass, replace

from hashindex.hashers.base import Hasher
from hashindex.runtime.cluster import Workers
from hashindex.runtime.memory import rows_within, working_bytes
from hashindex.runtime.progress import Progress
from hashindex.sources.source import Source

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

    @property
    def slots(self) -> int:
        """The tasks that can run at once."""
        return self.threads if self.executor is None else Workers(self.executor).slots

    def task_bytes(self, n_tasks: int) -> int:
        """The memory for each of the tasks of one stage."""
        if self.executor is None:
            return self.max_bytes // min(self.threads, n_tasks)
        workers = Workers(self.executor)
        return min(self.max_bytes // min(workers.slots_here, n_tasks), workers.task_bytes)

    def threads_within(self, thread_bytes: int) -> int:
        """The threads that the memory allows, for work that cannot be done in less."""
        return min(self.threads, rows_within(self.max_bytes, thread_bytes))

    def fit(self, hasher: Hasher, source: Source) -> Hasher:
        return hasher.fit(
            source,
            max_memory=self.max_memory,
            threads=self.threads,
            progress=self.progress,
            executor=self.executor,
        )

    def for_rows(self, n_rows: int) -> Resources:
        return self if n_rows >= _PARALLEL_ROWS else replace(self, threads=1, executor=None)
