"""The stage that lays out a segment's codes for searches: as hash tables, and as bit planes."""

from functools import partial

from hashindex.kernels.hamming.planes import BLOCK_ROWS
from hashindex.runtime.threads import spans
from hashindex.store.arrays.hash_tables import HashTables
from hashindex.writing import tasks
from hashindex.writing.new_segment import NewSegment
from hashindex.writing.table_plan import plan_tables
from hashindex.writing.tasks import Task

_LEAST_ENTRIES = 2**20  # of a task that has only a share of a table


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
    tables = HashTables.declare(segment.draft.create, codes, bits.shape, segment.key_bits)
    segment.draft.write(tables.bits, 0, bits)
    n_rows, n_tables = segment.n_rows, len(bits)
    resources = segment.resources.for_rows(n_rows)
    # Each task reads all the codes, so a table is shared out only among idle workers.
    n_shares = max(1, min(resources.slots // n_tables, n_rows // _LEAST_ENTRIES))
    max_bytes = resources.task_bytes(n_tables * n_shares)
    work = partial(tables.write_entries, codes=codes, max_bytes=max_bytes)
    return [
        Task(f"table {table} {a} {b}", b - a, partial(work, table=table, span=(a, b)))
        for table in range(n_tables)
        for a, b in spans(n_rows, 8 * -(-n_rows // (8 * n_shares)))
    ]
