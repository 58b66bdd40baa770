"""Draws the training sample within the memory budget, and standardises it."""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from hashindex.budget import format_size, rows_within, working_bytes
from hashindex.errors import InputError, LimitError
from hashindex.execution import thread_count
from hashindex.hashers.space import Space, zero_vector_error
from hashindex.learning.job import THREAD_BYTES, Job, block_rows, serial_blas
from hashindex.progress import Progress
from hashindex.sources.base import Source

if TYPE_CHECKING:
    from hashindex.hashers.base import Hasher

_DEFAULT_SAMPLE_BYTES = 256 * 2**20


@dataclass(frozen=True)
class Training:
    """What a method learns from."""

    rows: np.ndarray  # the standardised sample, in the source's order
    row_numbers: np.ndarray  # of the sample in the source
    n_bits: int
    job: Job
    space: Space
    source: Source
    spare_bytes: int  # of the budget, beside the sample
    executor: Executor | None


@contextmanager
def start_training(
    hasher: "Hasher",
    source: Source,
    n_bits: int,
    max_memory: int | str,
    threads: int | None,
    progress: Progress,
    executor: Executor | None,
) -> Iterator[Training]:
    if source.n_rows == 0:
        raise InputError(f"{source.name} has no rows to learn from; give at least one vector")
    budget = working_bytes(max_memory)
    threads = min(thread_count(threads), rows_within(budget // 4, THREAD_BYTES))
    job = Job(np.random.default_rng(hasher.random_state), threads, progress)
    size = _sample_size(hasher, source, budget)
    row_numbers = np.sort(job.rng.choice(source.n_rows, size, replace=False))
    progress("sampling", 0, size)
    rows = np.require(source.take(row_numbers, budget // 2), requirements=["W", "O"])
    progress("sampling", size, size)
    with serial_blas():
        space = _standardise_in_place(rows, row_numbers, hasher.metric == "cosine", job)
        spare_bytes = budget - rows.nbytes
        yield Training(rows, row_numbers, n_bits, job, space, source, spare_bytes, executor)


def _sample_size(hasher: "Hasher", source: Source, budget: int) -> int:
    row_bytes = 4 * source.width
    room = rows_within(budget // 2, row_bytes + 512)  # methods keep a little for each row
    if not isinstance(hasher.train_size, int):
        usual = min(hasher._default_train_size(), rows_within(_DEFAULT_SAMPLE_BYTES, row_bytes))
        return min(usual, room, source.n_rows)
    size = min(hasher.train_size, source.n_rows)
    if size > room:
        raise LimitError(
            f"a training sample of {size:,} rows takes {format_size(size * row_bytes)}, and "
            f"max_memory leaves room for {room:,} rows; lower train_size or raise max_memory"
        )
    return size


def _standardise_in_place(rows: np.ndarray, row_numbers: np.ndarray, unit: bool, job: Job) -> Space:
    size = block_rows(4 * rows.shape[1])

    def widened(block: slice) -> np.ndarray:
        vectors = rows[block].astype(np.float64)
        if unit:
            norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
            if not norms.all():
                raise zero_vector_error(row_numbers[block][norms.argmin()])
            vectors /= norms[:, None]
        return vectors

    def scatter(block: slice) -> np.ndarray:
        centred = widened(block) - mean
        return np.vdot(centred, centred)

    def standardise(block: slice) -> None:
        rows[block] = space.standardise(rows[block])

    mean = job.total(lambda block: widened(block).sum(axis=0), len(rows), size) / len(rows)
    spread = float(np.sqrt(job.total(scatter, len(rows), size) / len(rows)))
    space = Space(unit, mean, 1 / (spread or 1))
    job.each(standardise, len(rows), size)
    return space
