"""Writes one segment from runs of rows. Building, adding and compacting all come here."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate, chain

from hashindex.execution import spans
from hashindex.kernels.planes import BLOCK_ROWS
from hashindex.kernels.tables import make_ring
from hashindex.store import columns
from hashindex.store.files import ArrayFile
from hashindex.store.manifest import Manifest, SegmentRecord
from hashindex.store.parts import Draft, fresh_name
from hashindex.store.segment import (
    Layout,
    attribute_array,
    code_layout,
    id_table_layout,
    stored_id_kind,
    table_layout,
)
from hashindex.store.writer import Writer
from hashindex.writing.resources import Resources, Tasks
from hashindex.writing.rows import KeptRows, Rows, task_rows
from hashindex.writing.table_plan import plan_tables
from hashindex.writing.tasks import write_planes, write_table

_PARALLEL_ROWS = 2**15  # a smaller segment is written before another thread could start


def write_segment(
    writer: Writer,
    manifest: Manifest,
    runs: Sequence[Rows],
    resources: Resources,
    name: str | None = None,
) -> SegmentRecord:
    """`manifest` gives the code length and the columns. A resumed build gives the `name`."""
    draft = Draft(writer.root, name or fresh_name("segment"))
    *starts, n_rows = accumulate((run.n_rows for run in runs), initial=0)
    codes, planes = _create(draft, code_layout(n_rows, manifest.n_bits))

    def run_stage(stage: str, tasks: Tasks, using: Resources) -> None:
        using.run(stage, {f"{draft.name} {key}": tasks[key] for key in tasks}, writer.journal)

    for run, start in zip(runs, starts, strict=True):
        if isinstance(run, KeptRows):
            run.segment.record.part.verify(writer.root)  # damage must not get a fresh checksum
            if run.record.live:
                run.record.live.verify(writer.root)
            run.copy_codes(codes, start)
        else:
            run_stage("encoding", run.code_tasks(codes, start, resources), resources)

    if n_rows < _PARALLEL_ROWS:
        resources = resources.inline()
    key_bits, tasks = _table_tasks(draft, manifest, codes, resources)
    for start, stop in spans(n_rows, task_rows(n_rows, codes.shape[1], BLOCK_ROWS)):
        work = partial(write_planes, codes, manifest.n_bits, start, stop, planes)
        tasks[f"planes {start} {stop}"] = stop - start, work
    run_stage("indexing", tasks, resources)

    first_id = runs[0].first_id
    if first_id is None or [run.first_id for run in runs] != [first_id + row for row in starts]:
        first_id = None
        _write_ids(draft, manifest, runs, n_rows, resources.max_bytes)
    for attribute, kind in manifest.attributes.items():
        batches = chain.from_iterable(run.attribute_batches(attribute) for run in runs)
        columns.write_column(draft, attribute_array(manifest, attribute), kind, n_rows, batches)
    return SegmentRecord(draft.seal(resources.threads), n_rows, n_rows, first_id, key_bits)


def _create(draft: Draft, layout: Layout) -> list[ArrayFile]:
    return [draft.create(name, *form) for name, form in layout.items()]


def _table_tasks(
    draft: Draft, manifest: Manifest, codes: ArrayFile, resources: Resources
) -> tuple[int, Tasks]:
    """The length of a key, and a task for each table."""
    plan = plan_tables(codes.read(), manifest.n_bits, manifest.tables)
    if plan is None:
        return 0, {}
    (bits, key_bits), n_rows = plan, codes.shape[0]
    draft.put("table_bits", bits)
    offsets, sketches, rows = _create(draft, table_layout(n_rows, len(bits), key_bits))
    ring = make_ring(bits, key_bits, manifest.n_bits)
    max_bytes = resources.task_bytes(len(bits))
    work = partial(write_table, codes, ring, files=(offsets, sketches, rows), max_bytes=max_bytes)
    return key_bits, {
        f"table {table}": (n_rows, partial(work, table)) for table in range(len(bits))
    }


def _write_ids(
    draft: Draft, manifest: Manifest, runs: Sequence[Rows], n_rows: int, max_bytes: int
) -> None:
    batches = chain.from_iterable(run.id_batches() for run in runs)
    ids = columns.write_column(draft, "ids", stored_id_kind(manifest), n_rows, batches)
    hashes_file, rows_file = _create(draft, id_table_layout(n_rows))
    start = 0
    for hashes, rows in columns.sorted_hashes(ids, max_bytes):
        hashes_file.write(start, hashes)
        rows_file.write(start, rows)
        start += len(rows)
