"""ASH's rounds, on the sample and then, for `train_size="all"`, as tasks over the whole source."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from hashindex.hashers.space import Space, pull_in
from hashindex.hashers.training import Training
from hashindex.learning.alternation import Alternation, Rounds, RowStep, Sums, add_up
from hashindex.learning.anchors import Anchors, Neighborhoods
from hashindex.learning.pca import Subspace
from hashindex.learning.rotation import random_rotation
from hashindex.runtime.blas import serial_blas
from hashindex.runtime.cluster import run_on
from hashindex.runtime.threads import spans
from hashindex.sources.source import Source

_STREAMED_ROUNDS = 3
_TASK_ROWS = 32_768
_SIMILAR_BYTES = 2**15  # for each anchor that a row is similar to, over a block of rows


def principal_start(training: Training) -> np.ndarray:
    """The papers' start: the leading principal axes, or a random rotation if they are too few."""
    if training.n_bits <= training.width:
        return np.eye(training.width, training.n_bits, dtype=np.float32)
    return random_rotation(training.width, training.n_bits, training.job)


def alternate(
    training: Training,
    subspace: Subspace,
    start: np.ndarray,
    anchor_kind: type[Anchors],
    sizes: Neighborhoods,
    rounds: Rounds,
    most_rows: int | None = None,
) -> Alternation:
    """Run the rounds from the hyperplanes `start`, on at most `most_rows` of the sample.

    Without that limit, a streamed training goes on over the whole source.
    """
    rows, row_numbers = subspace.rows, training.row_numbers
    n_anchors, (width, n_bits) = min(sizes.n_anchors, len(rows)), start.shape
    sums_bytes = 8 * n_bits * (n_anchors + n_bits + width) + 8 * width**2
    anchors_bytes = n_anchors * (8 * width + int(_SIMILAR_BYTES * sizes.similar_share))
    job = training.job_within(sums_bytes * 3 + anchors_bytes, sums_bytes * 3)
    anchors = anchor_kind(rows, row_numbers, sizes._replace(n_anchors=n_anchors), job)
    if most_rows is not None and most_rows < len(rows):
        chosen = job.choose(len(rows), most_rows)
        rows, row_numbers = rows[chosen], row_numbers[chosen]
    alternation = Alternation(anchors, start, rounds, job)
    for _ in alternation.rounds_in_memory(rows, row_numbers, training.spare_bytes // 3):
        pass
    if training.streamed and most_rows is None:
        _stream_rounds(alternation, subspace.axes, replace(training, job=job))
    return alternation


def _stream_rounds(alternation: Alternation, axes: np.ndarray, training: Training) -> None:
    """Continue the alternation on every row. Codes of rows are not kept between passes."""
    source, job, space, limit = (
        training.source,
        training.job,
        training.space,
        training.outlier_limit,
    )
    batch_rows = source.batch_rows(training.spare_bytes // (2 * job.threads))

    def reported(parts: Iterable[Sums], stage: str, size: int) -> Iterator[Sums]:
        for sums, (_, stop) in zip(parts, spans(source.n_rows, size), strict=True):
            job.progress(stage, stop, source.n_rows)
            yield sums

    for round_number in range(_STREAMED_ROUNDS):
        step = alternation.row_step(first_pass=round_number == 0)
        # Blocks start at the same rows whatever the chunks, and their sums add exactly.
        wanted = min(batch_rows, max(_TASK_ROWS, 4 * source.chunk_rows))
        size = step.block_rows * max(1, wanted // step.block_rows)
        tasks = (
            partial(_sum_rows, step, source.section(*span), *span, space, limit, axes)
            for span in spans(source.n_rows, size)
        )
        parts = run_on(training.executor, tasks, job.threads)
        stage = f"pass {round_number + 1} of {_STREAMED_ROUNDS}"
        alternation.finish_round(add_up(reported(parts, stage, size)))


def _sum_rows(
    step: RowStep,
    source: Source,
    start: int,
    stop: int,
    space: Space,
    limit: float,
    axes: np.ndarray,
) -> Sums:
    vectors = source.read(start, stop)

    def visit(first: int, last: int) -> Sums:
        rows = space.standardise(vectors[first - start : last - start], first)
        pull_in(rows, limit)
        rows = rows @ axes
        return step(rows, step.anchors.tie(rows, np.arange(first, last)))[1]

    with serial_blas():
        return add_up(visit(*span) for span in spans(stop, step.block_rows, start))
