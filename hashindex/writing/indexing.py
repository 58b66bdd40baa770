"""The stage that lays out a segment's codes for searches: as hash tables, and as bit planes."""

from functools import partial

from hashindex.kernels.hamming.planes import BLOCK_ROWS
from hashindex.runtime.threads import spans
from hashindex.store.arrays.hash_tables import HashTables
from hashindex.writing import tasks
from hashindex.writing.new_segment import NewSegment
from hashindex.writing.table_plan import plan_tables
from hashindex.writing.tasks import Task


def index_codes(segment: NewSegment) -> None:
    listed, codes = _table_tasks(segment), segment.codes
    size = tasks.task_rows(segment.n_rows, codes.packed.shape[1], BLOCK_ROWS)
    for start, stop in spans(segment.n_rows, size):
        for name, group in ("planes", codes), ("norms", segment.norms):
            if group:
                work = partial(group.write_planes, start=start, stop=stop)
                listed.append(Task(f"{name} {start} {stop}", stop - start, work))
    segment.run("indexing", listed)


def _table_tasks(segment: NewSegment) -> list[Task]:
    codes = segment.codes
    plan = plan_tables(codes.packed.read(), codes.n_bits, segment.manifest.tables)
    if plan is None:
        return []
    bits, segment.key_bits = plan
    n_tables, share = bits.shape
    tables = HashTables.declare(segment.draft.create, codes, n_tables, share, segment.key_bits)
    segment.draft.write(tables.bits, 0, bits)
    max_bytes = segment.resources.for_rows(segment.n_rows).task_bytes(n_tables)
    work = partial(tables.write_table, codes=codes, max_bytes=max_bytes)
    return [
        Task(f"table {table}", segment.n_rows, partial(work, table=table))
        for table in range(n_tables)
    ]
