"""The last stage of a write: ids, attributes, and where each row came from.

These come from the caller's memory and may differ when a build is resumed, so they are no tasks.
"""

from collections.abc import Callable
from functools import partial
from itertools import chain

from hashindex.runtime.threads import run_tasks
from hashindex.store.arrays.attributes import Attribute
from hashindex.store.arrays.ids import StoredIds
from hashindex.store.arrays.source_rows import SourceRows
from hashindex.store.kinds import KINDS
from hashindex.writing.new_segment import NewSegment


def write_columns(segment: NewSegment) -> None:
    # The ids take as long as all the others, which therefore share a thread.
    shares: list[Callable[[], None]] = [partial(_write_ids, segment), partial(_write_rest, segment)]
    list(run_tasks(shares, segment.resources.for_rows(segment.n_rows).threads))


def _write_ids(segment: NewSegment) -> None:
    if segment.first_id is None:
        batches = chain.from_iterable(run.id_batches() for run in segment.runs)
        max_bytes = segment.resources.max_bytes
        StoredIds.write(segment.draft, segment.manifest, segment.n_rows, batches, max_bytes)


def _write_rest(segment: NewSegment) -> None:
    draft, manifest, runs = segment.draft, segment.manifest, segment.runs
    if manifest.sources and segment.first_source_row is None:
        numbers = chain.from_iterable(run.source_row_batches(manifest) for run in runs)
        SourceRows.write(draft, segment.n_rows, numbers)
    for name, kind in manifest.attributes.items():
        values = chain.from_iterable([run.attribute_batches(name, KINDS[kind]) for run in runs])
        Attribute.write(draft, manifest, name, segment.n_rows, values)
