"""Adds, deletes and compacts. Each starts from the newest state, under the writer's lock."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hashindex.errors import InputError
from hashindex.hashers.base import Hasher
from hashindex.search.selection import Selection
from hashindex.store.arrays.inverted_file import LEAST_ROWS
from hashindex.store.arrays.live_rows import LiveRows
from hashindex.store.ids import id_at
from hashindex.store.manifest import Manifest, SegmentRecord
from hashindex.store.snapshot import Snapshot
from hashindex.store.writer import Writer
from hashindex.strings import Column
from hashindex.writing import table_plan
from hashindex.writing.resources import Resources
from hashindex.writing.retraining import first_fitted, has_drifted, is_outgrown, refitted
from hashindex.writing.rows import KeptRows, NewRows, Rows
from hashindex.writing.segments import write_model, write_segment
from hashindex.writing.vectors import with_source

# An add takes in the last segments until the one before is this many times as large. So the
# number of segments, and the times that a row is rewritten, grow with the logarithm of the rows.
_SIZE_RATIO = 4
# Rows that trickle in have paid for so many commits that a quick rewrite adds little. So once they
# need tables they also take in segments up to this size, and searches have fewer to visit.
_TRICKLE_ROWS, _QUICK_BYTES = 16, 128 * 2**20


def add_rows(
    writer: Writer,
    snapshot: Snapshot,
    manifest: Manifest,
    rows: NewRows,
    replacing: bool,
    resources: Resources,
) -> None:
    """`manifest` is the snapshot's, with the next id and the columns that suit `rows`."""
    replaced = np.empty(0, np.int64)
    if not isinstance(rows.ids, int) and snapshot.segments:
        positions = snapshot.positions_of(rows.ids)
        replaced = positions[positions >= 0]
        if len(replaced) and not replacing:
            raise InputError(
                f"the id {id_at(rows.ids, int((positions >= 0).argmax()))!r} is in the index "
                "already; to update it, add with --replace (replace=True)"
            )
    kept = _without(snapshot, replaced)
    manifest = with_source(manifest, rows.source)
    if rows.hasher and manifest.is_unlearned:
        hasher = first_fitted(rows.hasher, rows.source, resources)
        manifest = replace(manifest, model=write_model(writer, hasher, rows.n_rows))
        rows = replace(rows, hasher=hasher, source=hasher.open_rows(rows.source, to_index=True))
    elif rows.hasher and is_outgrown(manifest, _total([*kept, rows])):
        _relearn(writer, manifest, rows.hasher, [*kept, rows], resources)
        return
    first, *others = rows.split(manifest.segment_rows)
    merged: list[Rows] = [first]
    n_rows = first.n_rows
    while (
        kept
        and _is_worth_merging(kept[-1], n_rows, rows.n_rows)
        and kept[-1].n_rows + n_rows <= manifest.segment_rows
    ):
        n_rows += kept[-1].n_rows
        merged.insert(0, kept.pop())
    # Only a write that builds an inverted file looks for drift, so that small adds stay quick.
    runs = [*kept, *merged, *others]
    if n_rows >= LEAST_ROWS and has_drifted(manifest, rows.hasher, runs, resources.max_bytes):
        assert rows.hasher
        _relearn(writer, manifest, rows.hasher, runs, resources)
        return
    segments = [_record(writer, manifest, each, resources) for each in kept]
    segments.append(write_segment(writer, manifest, merged, resources))
    segments += [write_segment(writer, manifest, [run], resources) for run in others]
    writer.commit(replace(manifest, segments=tuple(segments)))


def delete_rows(
    writer: Writer, snapshot: Snapshot, ids: Column, missing_ok: bool, resources: Resources
) -> int:
    positions = snapshot.positions_of(ids)
    if not missing_ok and (positions < 0).any():
        raise InputError(
            f"the id {id_at(ids, int(positions.argmin()))!r} is not in the index, so nothing was "
            "deleted; to skip such ids, use --missing-ok (missing_ok=True)"
        )
    positions = np.sort(positions[positions >= 0])
    positions = positions[np.diff(positions, prepend=-1) != 0]
    return _keep_only(writer, snapshot, _without(snapshot, positions), resources)


def delete_selection(writer: Writer, selection: Selection, resources: Resources) -> int:
    selection.verify_rows()  # damage must not choose the rows
    dropped, kept = {each.segment: each for each in selection.segments}, []
    for segment in selection.snapshot.segments:
        if (chosen := dropped.get(segment)) is None:
            kept.append(KeptRows.of(segment))
        elif chosen.mask is not None and chosen.n_allowed < segment.record.n_live:
            kept.append(KeptRows.without(segment, chosen.mask, chosen.n_allowed))
    return _keep_only(writer, selection.snapshot, kept, resources)


def _keep_only(
    writer: Writer, snapshot: Snapshot, kept: Sequence[KeptRows], resources: Resources
) -> int:
    """Commit what is left, and return how many rows that deleted."""
    if n_deleted := snapshot.n_live - _total(kept):
        segments = tuple(_record(writer, snapshot.manifest, each, resources) for each in kept)
        writer.commit(replace(snapshot.manifest, segments=segments))
    return n_deleted


def compact_segments(writer: Writer, snapshot: Snapshot, resources: Resources) -> None:
    groups = _grouped([KeptRows.of(each) for each in snapshot.segments], snapshot.manifest)
    segments = tuple(
        group[0].record
        if len(group) == 1 and group[0].live is None and not group[0].segment.is_outdated
        else write_segment(writer, snapshot.manifest, group, resources)
        for group in groups
    )
    if segments != snapshot.manifest.segments:
        writer.commit(replace(snapshot.manifest, segments=segments))


def retrain_segments(
    writer: Writer, snapshot: Snapshot, hasher: Hasher | None, resources: Resources
) -> None:
    if hasher is None or not snapshot.manifest.vectors:
        raise InputError(
            "only an index that stores its vectors can learn its codes again; build a new one"
        )
    if kept := [KeptRows.of(each) for each in snapshot.segments]:
        _relearn(writer, snapshot.manifest, hasher, kept, resources)


def _relearn(
    writer: Writer, manifest: Manifest, hasher: Hasher, runs: Sequence[Rows], resources: Resources
) -> None:
    """Fit a new model to the runs, and commit all of them in its codes."""
    resources = replace(resources, executor=None)  # the stored vectors are mapped only here
    for run in runs:
        if isinstance(run, KeptRows):
            run.verify(writer.root)  # before training, which trusts its rows to be finite
    hasher = refitted(hasher, runs, resources)
    manifest = replace(manifest, model=write_model(writer, hasher, _total(runs)))
    pieces: list[Rows] = []
    for run in (replace(run, hasher=hasher) for run in runs):
        pieces += run.split(manifest.segment_rows) if isinstance(run, NewRows) else [run]
    segments = [
        write_segment(writer, manifest, group, resources) for group in _grouped(pieces, manifest)
    ]
    writer.commit(replace(manifest, segments=tuple(segments)))


def _grouped[R: Rows](runs: Sequence[R], manifest: Manifest) -> list[list[R]]:
    """As few segments as can hold the runs in order."""
    groups: list[list[R]] = []
    for run in runs:
        if groups and _total(groups[-1]) + run.n_rows <= manifest.segment_rows:
            groups[-1].append(run)
        else:
            groups.append([run])
    return groups


def _is_worth_merging(kept: KeptRows, n_merged: int, n_added: int) -> bool:
    if kept.n_rows < max(table_plan.MIN_ROWS, _SIZE_RATIO * n_merged):
        return True
    is_quick = kept.segment.part.n_bytes <= _QUICK_BYTES
    return is_quick and n_added <= _TRICKLE_ROWS and n_merged >= table_plan.MIN_ROWS


def _total(runs: Sequence[Rows]) -> int:
    return sum(run.n_rows for run in runs)


def _without(snapshot: Snapshot, positions: np.ndarray) -> list[KeptRows]:
    """What is left of each segment, leaving out the segments that are emptied."""
    dropped = (rows for _, rows in snapshot.split(positions))
    kept = list(map(KeptRows.of, snapshot.segments, dropped, strict=True))
    return [each for each in kept if each.n_rows]


def _record(
    writer: Writer, manifest: Manifest, kept: KeptRows, resources: Resources
) -> SegmentRecord:
    """The segment with a new row mask if it has lost rows, or rewritten once it has lost most."""
    if kept.live is None or kept.n_rows == kept.record.n_live:
        return kept.record
    if 2 * kept.n_rows < kept.record.n_rows:
        return write_segment(writer, manifest, [kept], resources)
    if kept.record.live:
        kept.record.live.verify(writer.root)  # damage must not get a fresh checksum
    return replace(kept.record, n_live=kept.n_rows, live=LiveRows(kept.live).write(writer.root))
