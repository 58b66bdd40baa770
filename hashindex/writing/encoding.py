"""The first stage of a write: each row's code, and its norm and vector where those are stored."""

from dataclasses import dataclass
from functools import partial

from hashindex.hashers.base import Hasher
from hashindex.runtime.memory import rows_within
from hashindex.runtime.threads import spans
from hashindex.sources.source import Source
from hashindex.store.files import BATCH_BYTES, ArrayFile
from hashindex.store.output import Output
from hashindex.writing import tasks
from hashindex.writing.new_segment import NewSegment
from hashindex.writing.rows import KeptRows, NewRows
from hashindex.writing.tasks import Task
from hashindex.writing.vectors import as_float16

_COPY_BYTES = 8 * 2**20


@dataclass(frozen=True)
class _Encoding:
    """What the tasks of one run of rows share."""

    hasher: Hasher | None
    codes: ArrayFile
    norms: ArrayFile | None
    vectors: ArrayFile | None
    shift: int  # from a row of the source to its row in the segment
    max_bytes: int


def encode(segment: NewSegment) -> None:
    """Encode the new rows, and copy the kept ones unless the model has changed."""
    for run, first_row in zip(segment.runs, segment.starts, strict=True):
        if isinstance(run, NewRows):
            _encode_run(segment, run, first_row)
        elif run.hasher:
            _encode_run(segment, NewRows(run.vectors, run.hasher, 0, {}, 0, run.n_rows), first_row)
        else:
            _copy_run(segment, run, first_row)


def encode_rows(output: Output, job: _Encoding, source: Source, start: int, stop: int) -> None:
    hasher, is_lean = job.hasher, not (job.norms or job.vectors)
    size = source.streaming_rows(
        BATCH_BYTES, job.max_bytes * 3 // 4 if is_lean else job.max_bytes // 6
    )
    for first, last in spans(stop, size, start):
        rows, row = source.read(first, last), first + job.shift
        vectors = rows if source.kind == "vectors" else None
        codes = hasher.encode(rows, first_row=first) if hasher and vectors is not None else rows
        output.write(job.codes, row, codes)
        if hasher and job.norms:
            output.write(job.norms, row, hasher.decoder_.norms(codes, vectors))
        if hasher and job.vectors:
            if job.vectors.dtype == "float16":
                rows = as_float16(rows, hasher.decoder_, first)
            output.write(job.vectors, row, rows)
        del rows, vectors, codes


def _encode_run(segment: NewSegment, run: NewRows, first_row: int) -> None:
    source = run.source
    size = tasks.task_rows(run.n_rows, source.bytes_per_row, source.chunk_rows)
    job = _Encoding(
        run.hasher,
        segment.codes.packed,
        segment.norms.values if segment.norms else None,
        segment.vectors.values if segment.vectors else None,
        first_row - run.start,
        segment.resources.task_bytes(-(-run.n_rows // size)),
    )
    listed = []
    for first, stop in spans(run.stop, size, run.start - run.start % size):
        start = max(first, run.start)
        section = source.section(start, stop)
        work = partial(encode_rows, job=job, source=section, start=start, stop=stop)
        listed.append(Task(f"{start + job.shift} {start} {stop}", stop - start, work))
    segment.run("encoding", listed, segment.resources)


def _copy_run(segment: NewSegment, run: KeptRows, first_row: int) -> None:
    run.verify(segment.root)
    old = run.segment
    pairs = [(old.codes.packed, segment.codes.packed)]
    if old.norms and segment.norms:
        pairs.append((old.norms.values, segment.norms.values))
    if old.vectors and segment.vectors:
        pairs.append((old.vectors.values, segment.vectors.values))
    for rows in old.row_batches(run.live):
        for array, file in pairs:
            for start, stop in spans(len(rows), rows_within(_COPY_BYTES, array[:1].nbytes)):
                segment.draft.write(file, first_row + start, array.take(rows[start:stop], axis=0))
        first_row += len(rows)
