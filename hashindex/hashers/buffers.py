"""Reads the rows that the refinement trains on, as many at a time as the budget holds.

Neighbours are found within one buffer, so each buffer draws on the whole source.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from hashindex.hashers.encoders import Affine
from hashindex.hashers.space import pull_in, zero_vector_error
from hashindex.hashers.training import Training, skipping
from hashindex.runtime.memory import rows_within
from hashindex.runtime.threads import even_spans, run_tasks, spans

_USUAL_BYTES = 448 * 2**20  # fits the default budget, so that a larger one changes no code
_USUAL_ROWS, _LEAST_ROWS = 393_216, 1_024
_RUNS = 64  # of consecutive rows in a buffer: enough to mix sorted data, and long enough to read
_READ_BYTES = 16 * 2**20


@dataclass(frozen=True)
class Buffers:
    """`n_rows` of the source, never those set aside, projected on `axes`."""

    training: Training
    axes: np.ndarray
    n_rows: int
    most_rows: int  # of one buffer

    @classmethod
    def beyond_sample(cls, training: Training, axes: np.ndarray) -> Buffers | None:
        """Every row if the training is streamed, or else one buffer; None if the sample will do."""
        row_bytes = 8 * training.width + 512  # itself, a copy to search, and its neighbours
        n_rows = training.source.n_rows - len(training.set_aside)
        most_rows = max(_LEAST_ROWS, training.spare_bytes // row_bytes)
        if not training.streamed:
            n_rows = min(n_rows, most_rows, _USUAL_BYTES // row_bytes, _USUAL_ROWS)
        if isinstance(training.size_asked, int) or n_rows <= len(training.rows):
            return None
        return cls(training, axes, n_rows, most_rows)

    def __iter__(self) -> Iterator[np.ndarray]:
        """Each buffer overwrites the one before."""
        training, n_rows = self.training, self.n_rows
        left_out = np.sort(training.row_numbers[training.set_aside])
        n_known = training.source.n_rows - len(left_out)
        chosen = training.job.choose(n_known, n_rows) if n_rows < n_known else None
        n_buffers = -(-n_rows // self.most_rows)
        n_runs = _RUNS * n_buffers
        buffer = np.empty((-(-n_rows // n_runs) * _RUNS, training.width), np.float32)
        project, runs = Affine.of(self.axes, np.zeros(training.width)), even_spans(n_rows, n_runs)
        for first in range(n_buffers):
            numbers = np.concatenate([np.arange(*run) for run in runs[first::n_buffers]])
            numbers = skipping(numbers if chosen is None else chosen[numbers], left_out)
            _fill(buffer, numbers, project, training, training.spare_bytes - buffer.nbytes)
            yield buffer[: len(numbers)]


def _fill(
    buffer: np.ndarray, numbers: np.ndarray, project: Affine, training: Training, max_bytes: int
) -> None:
    source, space, job = training.source, training.space, training.job

    def read(start: int, stop: int) -> int:
        vectors = source.take(numbers[start:stop], training.read_bytes)
        if space.unit and not (has_direction := vectors.any(axis=1)).all():
            raise zero_vector_error(int(numbers[start + has_direction.argmin()]))
        rows = space.standardise(vectors)
        pull_in(rows, training.outlier_limit)
        buffer[start:stop] = project(rows)
        return stop

    size = source.streaming_rows(min(_READ_BYTES, max(0, max_bytes) // 8), training.read_bytes)
    ends = (numbers.searchsorted(span).tolist() for span in spans(source.n_rows, size))
    tasks = (partial(read, start, stop) for start, stop in ends if start < stop)
    threads = min(job.threads, rows_within(max_bytes, 3 * size * source.bytes_per_row))
    for done in run_tasks(tasks, threads):
        job.progress("reading", done, len(numbers))
