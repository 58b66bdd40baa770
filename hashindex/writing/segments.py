"""Writes a model, or one segment from runs of rows. Every build, add and compaction comes here."""

from collections.abc import Callable, Sequence

from hashindex.hashers.base import Hasher
from hashindex.hashers.registry import export_model
from hashindex.store.arrays.cells import CALIBRATED_ROWS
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


def _calibrate(segment: NewSegment) -> None:
    if segment.vectors and segment.n_rows >= CALIBRATED_ROWS:
        from hashindex.writing.calibration import calibrate

        resources = segment.resources.for_rows(segment.n_rows)
        calibrate(segment.draft, segment.hasher.decoder_, segment.manifest.n_bits, resources)


# Each stage may read what the earlier ones wrote, and declares the arrays that it adds.
STAGES: tuple[Callable[[NewSegment], None], ...] = (encode, index_codes, _calibrate, write_columns)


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
