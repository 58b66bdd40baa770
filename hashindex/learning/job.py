"""Parallel work whose result does not depend on the number of threads.

Threaded BLAS rounds differently for each thread count, and training amplifies the last bit. So
BLAS runs on one thread, on blocks whose sizes follow from the data's shape alone, and the
blocks' results are combined in order.
"""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from hashindex.runtime.blas import inheriting_limit
from hashindex.runtime.memory import rows_within
from hashindex.runtime.progress import Progress, no_progress
from hashindex.runtime.threads import run_tasks, spans

_BLOCK_BYTES = 8 * 2**20
THREAD_BYTES = 4 * _BLOCK_BYTES  # a block and its temporaries


def block_rows(width: int) -> int:
    """The rows of one block, where a row takes `width` float32 values."""
    return min(4096, rows_within(_BLOCK_BYTES, 4 * width))


@dataclass(frozen=True)
class Job:
    """The random numbers, threads and progress callback of one training run."""

    rng: np.random.Generator
    threads: int = 1
    progress: Progress = no_progress

    def map[T](self, work: Callable[[slice], T], n: int, size: int, stage: str = "") -> Iterator[T]:
        """The results of `work` on each block of `range(n)`, in order."""
        blocks = [slice(*span) for span in spans(n, size)]
        tasks = [partial(inheriting_limit(work), block) for block in blocks]
        results = run_tasks(tasks, self.threads if len(tasks) > 1 else 1)
        for result, block in zip(results, blocks, strict=True):
            if stage:
                self.progress(stage, block.stop, n)
            yield result

    def each(self, work: Callable[[slice], None], n: int, size: int, stage: str = "") -> None:
        for _ in self.map(work, n, size, stage):
            pass

    def total(self, work: Callable[[slice], np.ndarray], n: int, size: int) -> np.ndarray:
        return reduce(operator.iadd, self.map(work, n, size))

    def product(self, rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        """`rows @ matrix`."""
        out = np.empty((len(rows), matrix.shape[1]), np.float32)

        def multiply(block: slice) -> None:
            np.matmul(rows[block], matrix, out=out[block])

        self.each(multiply, len(rows), 2048)
        return out

    def correlation(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """`left.T @ right`."""
        return self.total(lambda block: left[block].T @ right[block], len(left), 4096)

    def steps(self, stage: str, count: int) -> Iterator[int]:
        """`range(count)`, with progress."""
        for step in range(count):
            self.progress(stage, step, count)
            yield step
        self.progress(stage, count, count)

    def choose(self, n: int, most: int) -> np.ndarray:
        """At most `most` random members of `range(n)`, sorted."""
        return np.sort(self.rng.choice(n, min(n, most), replace=False))

    def subsample(self, rows: np.ndarray, most: int) -> np.ndarray:
        return rows if len(rows) <= most else rows[self.choose(len(rows), most)]
