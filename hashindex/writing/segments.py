"""Writes a model, or one segment from runs of rows. Every build, add and compaction comes here."""

from collections.abc import Callable, Sequence

from hashindex.hashers.base import Hasher
from hashindex.hashers.export import export_model
from hashindex.store.draft import write_part
from hashindex.store.manifest import Manifest, ModelRecord, SegmentRecord
from hashindex.store.parts import fresh_name
from hashindex.store.writer import Writer
from hashindex.writing.columns import write_columns
from hashindex.writing.encoding import encode
from hashindex.writing.indexing import index_codes
from hashindex.writing.new_segment import NewSegment
from hashindex.writing.resources import Resources
from hashindex.writing.rows import Rows


def _index_vectors(segment: NewSegment) -> None:
    if segment.vectors:
        from hashindex.writing.ivf.stages import index_vectors

        index_vectors(segment)


# Each stage may read what the earlier ones wrote, and declares the arrays that it adds.
STAGES: tuple[Callable[[NewSegment], None], ...] = (
    encode,
    index_codes,
    _index_vectors,
    write_columns,
)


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
    segment = NewSegment(writer, manifest, runs, resources, name or fresh_name("segment"))
    for stage in STAGES:
        stage(segment)
    return segment.seal()
