"""Draws the training sample within the memory budget, and standardises it."""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from hashindex.errors import InputError, LimitError
from hashindex.hashers.space import PULLED_SHARE, Space, pull_in, widened
from hashindex.learning.job import THREAD_BYTES, Job, block_rows
from hashindex.learning.neighbors import squared_norms
from hashindex.learning.pca import Subspace
from hashindex.runtime.blas import serial_blas
from hashindex.runtime.memory import format_size, rows_within, working_bytes
from hashindex.runtime.progress import Progress
from hashindex.runtime.threads import thread_count
from hashindex.sources.source import Source

DEFAULT_ROWS = 65_536
_DEFAULT_SAMPLE_BYTES = 256 * 2**20
_LEAST_BYTES = 64 * 2**20  # small work is never refused
# An outlier is this many times as far from the mean as that share of the rows.
_OUTLIER_RATIO, _USUAL_SHARE = 4, 0.98
_LEAST_JUDGED, _OUTLIER_ROUNDS = 16, 4
_HELD_OUT_ROWS = 256


class Settings(Protocol):
    """What the sample depends on, of a hasher whose parameters are checked."""

    metric: str | None
    random_state: int | None
    train_size: int | str | None

    def _working_width(self, n_bits: int) -> int: ...


@dataclass(frozen=True)
class Training:
    """What a method learns from."""

    rows: np.ndarray  # the standardised sample, in the source's order
    row_numbers: np.ndarray  # of the sample in the source
    n_bits: int
    job: Job
    space: Space
    outlier_limit: float  # the squared length past which standardised rows are pulled in
    source: Source
    size_asked: int | str | None  # the hasher's `train_size`
    width: int  # how many principal axes the method works in
    spare_bytes: int  # of the budget, beside the sample and its subspace
    read_bytes: int  # that one read of the source may take, where its chunks are large
    executor: Executor | None
    set_aside: list[int] = field(default_factory=list)  # of `rows`, by a method that validates

    @property
    def streamed(self) -> bool:
        """Whether the method is to pass over every row of the source."""
        return self.size_asked == "all"

    def held_out_rows(self) -> np.ndarray:
        """Some numbers of the source's rows that the method did not learn from, in random order."""
        # A method that sets rows aside reads beyond the sample, unless it was given a size.
        reads_beyond = self.streamed or (self.size_asked is None and self.set_aside)
        n_outside = 0 if reads_beyond else self.source.n_rows - len(self.rows)
        if n_outside < _HELD_OUT_ROWS and self.set_aside:
            return self.row_numbers[self.set_aside[:_HELD_OUT_ROWS]]
        rng = np.random.default_rng(0)
        outside = rng.choice(n_outside, min(n_outside, _HELD_OUT_ROWS), replace=False)
        return skipping(outside, self.row_numbers)

    def subspace(self) -> Subspace:
        return Subspace.of(self.rows, self.width, self.job)

    def job_within(self, shared_bytes: int, thread_bytes: int) -> Job:
        """The job, with as many threads as the budget has room for. Refuses work that has none."""
        room = max(self.spare_bytes, _LEAST_BYTES) - shared_bytes
        if room < thread_bytes:
            raise LimitError(
                f"training {self.n_bits:,} bits this way needs {format_size(thread_bytes - room)} "
                "more than max_memory leaves; raise max_memory or shorten the codes"
            )
        threads = min(self.job.threads, rows_within(room, thread_bytes + THREAD_BYTES))
        return replace(self.job, threads=threads)


def skipping(rows: np.ndarray, left_out: np.ndarray) -> np.ndarray:
    """The original numbers of rows that were numbered without the sorted rows `left_out`."""
    return rows + np.searchsorted(left_out - np.arange(len(left_out)), rows, side="right")


@contextmanager
def start_training(
    hasher: Settings,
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
    width = min(source.width, hasher._working_width(n_bits))
    row_bytes = 4 * source.width + 8 * width + 512  # itself, two reduced copies, its neighbours
    size = _sample_size(hasher, source, budget * 3 // 4 // row_bytes)
    row_numbers = np.sort(job.rng.choice(source.n_rows, size, replace=False))
    progress("sampling", 0, size)
    rows = np.require(source.take(row_numbers, budget // 2), requirements=["W", "O"])
    progress("sampling", size, size)
    with serial_blas():
        space, limit = _standardise_in_place(rows, row_numbers, hasher.metric, job)
        spare_bytes = budget - 4 * size * (source.width + width)
        training = Training(
            rows,
            row_numbers,
            n_bits,
            job,
            space,
            limit,
            source,
            hasher.train_size,
            width,
            spare_bytes,
            budget // 2,
            executor,
        )
        training.job_within(12 * source.width * n_bits, 0)  # the model and its copies
        yield training


def _sample_size(hasher: Settings, source: Source, room: int) -> int:
    room = max(room, 1)
    if not isinstance(hasher.train_size, int):
        usual = min(DEFAULT_ROWS, rows_within(_DEFAULT_SAMPLE_BYTES, 4 * source.width))
        return min(usual, room, source.n_rows)
    size = min(hasher.train_size, source.n_rows)
    if size > room:
        raise LimitError(
            f"max_memory leaves room for a training sample of {room:,} rows, not {size:,}; "
            "lower train_size or raise max_memory"
        )
    return size


def _standardise_in_place(
    rows: np.ndarray, row_numbers: np.ndarray, metric: str | None, job: Job
) -> tuple[Space, float]:
    """The space, and the squared length in it past which rows are pulled in.

    One far row could otherwise hold most of the variance, and take every bit.
    """
    size, unit = block_rows(4 * rows.shape[1]), metric == "cosine"
    is_usual = np.ones(len(rows), bool)

    def total(block: slice) -> np.ndarray:
        wide = widened(rows[block], unit, row_numbers[block])
        wide[~is_usual[block]] = 0
        return wide.sum(axis=0)

    def squares_from_mean(block: slice) -> np.ndarray:
        return squared_norms(widened(rows[block], unit) - mean)

    def standardise(block: slice) -> None:
        rows[block] = space.standardise(rows[block])
        if not is_usual[block].all():
            pull_in(rows[block], limit * space.scale**2)

    for _ in range(_OUTLIER_ROUNDS):  # an outlier shifts the mean, which hides lesser ones
        mean = job.total(total, len(rows), size) / is_usual.sum()
        squares = np.concatenate(list(job.map(squares_from_mean, len(rows), size)))
        limit = _outlier_limit(squares)
        was_usual, is_usual = is_usual, squares <= limit
        if np.array_equal(was_usual, is_usual):
            break
    spread = np.where(is_usual, squares, limit * PULLED_SHARE**2).mean()
    if metric == "ip" and (usual_product := spread + mean @ mean):
        _require_float32(usual_product)
    space = Space(unit, mean, 1 / (float(np.sqrt(spread)) or 1))
    job.each(standardise, len(rows), size)
    return space, limit * space.scale**2


def _outlier_limit(squares: np.ndarray) -> float:
    """Copies of a row count once, or a mass of blank rows would make outliers of all the others."""
    distinct = np.unique(squares)
    if len(distinct) < _LEAST_JUDGED:
        return np.inf
    return _OUTLIER_RATIO**2 * float(distinct[int(_USUAL_SHARE * (len(distinct) - 1))])


def _require_float32(product: float) -> None:
    if not 1e-30 < product < 1e30:
        raise InputError(
            f"the vectors' inner products are near {product:.0e}, which float32 cannot rank; "
            "scale the vectors to lengths nearer 1"
        )
