"""Writes a model, or one segment from runs of rows. Every build, add and compaction comes here."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import accumulate, chain

from hashindex.hashers.base import Hasher
from hashindex.hashers.registry import export_model, import_model
from hashindex.kernels.hamming.planes import BLOCK_ROWS
from hashindex.kernels.hamming.tables import make_ring
from hashindex.runtime.threads import run_tasks, spans
from hashindex.store import columns
from hashindex.store.files import ArrayFile
from hashindex.store.manifest import Manifest, ModelRecord, SegmentRecord
from hashindex.store.parts import Draft, fresh_name, write_part
from hashindex.store.segment import (
    CALIBRATED_ROWS,
    Layout,
    attribute_array,
    code_layout,
    id_table_layout,
    stored_id_kind,
    table_layout,
    vector_layout,
)
from hashindex.store.writer import Writer
from hashindex.strings import Column
from hashindex.writing.resources import Resources, Tasks
from hashindex.writing.rows import KeptRows, Rows, task_rows
from hashindex.writing.table_plan import plan_tables
from hashindex.writing.tasks import write_norm_planes, write_planes, write_table


def write_model(writer: Writer, hasher: Hasher, n_learned: int | None) -> ModelRecord:
    settings, arrays = export_model(hasher)
    return ModelRecord(settings, write_part(writer.root, "model", arrays), n_learned)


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
    layout = code_layout(n_rows, manifest.n_bits) | vector_layout(manifest, n_rows)
    codes, planes, *_ = _create(draft, layout)
    by_row = {name: file for name, file in draft.files.items() if not name.endswith("planes")}

    def run_stage(stage: str, tasks: Tasks, using: Resources) -> None:
        using.run(stage, {f"{draft.name} {key}": tasks[key] for key in tasks}, writer.journal)

    for run, start in zip(runs, starts, strict=True):
        if isinstance(run, KeptRows) and run.hasher is None:
            run.verify(writer.root)
            run.copy_rows(by_row, start)
        else:
            run_stage("encoding", run.code_tasks(by_row, start, resources), resources)

    resources = resources.for_rows(n_rows)
    key_bits, tasks = _table_tasks(draft, manifest, codes, resources)
    for start, stop in spans(n_rows, task_rows(n_rows, codes.shape[1], BLOCK_ROWS)):
        work = partial(write_planes, codes, manifest.n_bits, start, stop, planes)
        tasks[f"planes {start} {stop}"] = stop - start, work
        if manifest.has_norms:
            work = partial(
                write_norm_planes, by_row["norms"], start, stop, draft.files["norm_planes"]
            )
            tasks[f"norms {start} {stop}"] = stop - start, work
    run_stage("indexing", tasks, resources)

    if manifest.vectors and manifest.model and n_rows >= CALIBRATED_ROWS:
        from hashindex.writing.calibration import calibrate

        arrays = manifest.model.part.open(writer.root, check_all=True)
        decoder = import_model(manifest.model.settings, arrays).decoder_
        calibrate(draft, decoder, manifest.n_bits, resources)
    first_id, first_serial = _write_columns(draft, manifest, runs, starts, n_rows, resources)
    part = draft.seal(resources.threads)
    return SegmentRecord(part, n_rows, n_rows, first_id, key_bits, None, first_serial)


def _write_columns(
    draft: Draft,
    manifest: Manifest,
    runs: Sequence[Rows],
    starts: list[int],
    n_rows: int,
    resources: Resources,
) -> tuple[int | None, int | None]:
    """The first id and the first serial, where those count up and so need no column."""
    tasks: list[Callable[[], object]] = []

    def add_column(name: str, kind: str, batches: Iterable[Iterator[Column]]) -> None:
        joined = chain.from_iterable(list(batches))
        tasks.append(partial(columns.write_column, draft, name, kind, n_rows, joined))

    first_serial = None
    if manifest.sources:
        first_serial = _first_of([run.first_serial(manifest) for run in runs], starts)
        if first_serial is None:
            add_column("serials", "int", (run.serial_batches(manifest) for run in runs))
    for name, kind in manifest.attributes.items():
        batches = (run.attribute_batches(name) for run in runs)
        add_column(attribute_array(manifest, name), kind, batches)
    if (first_id := _first_of([run.first_id for run in runs], starts)) is None:
        tasks.append(partial(_write_ids, draft, manifest, runs, n_rows, resources.max_bytes))
    # The ids take as long as all the others, which therefore share one task.
    shares = [tasks[-1:], tasks[:-1]]
    list(run_tasks((partial(_run_all, share) for share in shares), resources.threads))
    return first_id, first_serial


def _run_all(tasks: Iterable[Callable[[], object]]) -> None:
    for task in tasks:
        task()


def _first_of(firsts: list[int | None], starts: list[int]) -> int | None:
    """The first run's first number, if the numbers count up through all the runs."""
    first = firsts[0]
    return first if first is not None and firsts == [first + row for row in starts] else None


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
