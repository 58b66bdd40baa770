"""Makes a new index: trains, writes its segments and commits, or takes up an interrupted build."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from hashindex.errors import DamagedIndexError, IndexExistsError, InputError, SourceChangedError
from hashindex.hashers.base import Hasher
from hashindex.hashers.export import export_model
from hashindex.hashers.registry import import_model
from hashindex.sources.changes import watched
from hashindex.sources.source import Source
from hashindex.store.checksums import checksum
from hashindex.store.durability import sync_folder
from hashindex.store.manifest import Manifest, ModelRecord, to_json
from hashindex.store.parts import fresh_name
from hashindex.store.writer import Writer, hold_target
from hashindex.version import __version__
from hashindex.writing.code_recall import CodeRecall
from hashindex.writing.identifiers import label_rows
from hashindex.writing.resources import Resources
from hashindex.writing.retraining import placeholder_row
from hashindex.writing.segments import write_model, write_segment
from hashindex.writing.vectors import with_source

RESUMABLE_BYTES = 64 * 2**20  # a smaller source is as quickly built again


@dataclass(frozen=True, kw_only=True)
class Build:
    """Everything that a build was asked for, checked."""

    root: Path
    source: Source
    hasher: Hasher | None = None  # None for codes. An unfitted one is fitted, so pass a copy
    vectors: str | None = None  # the type in which to store them
    ids: Any
    attributes: Any
    tables: int | None  # None to choose for each segment
    overwrite: bool
    resources: Resources


def build_index(build: Build) -> CodeRecall | None:
    """Returns a measurement for the finished index, if it ranks by codes and one is wanted."""
    was_fitted, code_recall = build.hasher and build.hasher.is_fitted, None
    root, source, hasher, resources = build.root, build.source, build.hasher, build.resources
    _require_apart(root, source)
    with (
        hold_target(root, resources.lock_timeout, build.overwrite) as writer,
        watched(source) as writer.before_commit,
    ):
        blank = with_source(_blank_manifest(build), source)
        manifest, rows = label_rows(blank, source, build.ids, build.attributes, resources)
        is_long = source.n_rows * source.bytes_per_row >= RESUMABLE_BYTES and source.location()
        job = _describe(source, hasher, blank) if is_long else None
        plan = _plan_to_resume(writer, job, build.overwrite)
        if plan is None:
            plan = _start(writer, build, job, len(rows.split(blank.segment_rows)))
        if plan["model"]:
            model = ModelRecord.from_json(plan["model"])
            hasher = import_model(model.settings, model.part.open(root, check_all=True))
            manifest = replace(manifest, n_bits=hasher.n_bits_, model=model)
            rows = replace(rows, source=hasher.open_rows(source, to_index=True))
        if hasher and not build.vectors and CodeRecall.is_wanted(source):
            # A model that came fitted, or from an interrupted build, has no record of its rows.
            held_out = [] if was_fitted else getattr(build.hasher, "held_out_rows_", [])
            code_recall = CodeRecall(source, hasher, np.array(held_out), resources)
            rows = replace(rows, source=code_recall.observed)
        runs = replace(rows, hasher=hasher).split(manifest.segment_rows)
        try:
            segments = tuple(
                write_segment(writer, manifest, [run], resources, name)
                for run, name in zip(runs, plan["parts"], strict=False)
            )
            if code_recall:
                code_recall.catch_up()
            writer.commit(replace(manifest, segments=segments))
        except InputError, SourceChangedError:
            writer.journal.discard()  # the source has to change, so no rerun could resume
            raise
    return code_recall


def _blank_manifest(build: Build) -> Manifest:
    """An index stores what its usual searches read. The rest can do without."""
    hasher, tables, vectors = build.hasher, build.tables, build.vectors
    is_decoded = hasher is not None and hasher.default_scoring == "asymmetric"
    has_norms = is_decoded or vectors is not None
    tables = 0 if tables is None and is_decoded else tables
    n_bits, image_hash = build.source.width, build.source.image_hash
    return Manifest(n_bits, tables, vectors=vectors, has_norms=has_norms, image_hash=image_hash)


def _require_apart(root: Path, source: Source) -> None:
    location = (source.location() or {}).get("source")
    if isinstance(location, str) and root.resolve().is_relative_to(Path(location).resolve()):
        raise InputError(f"{root} lies in the source; give the index a path of its own")


def _describe(source: Source, hasher: Hasher | None, blank: Manifest) -> dict[str, str]:
    """What must be the same for finished work to count. Ids and attributes are written anew."""

    def settings() -> Iterator[Any]:
        yield from (__version__, blank.tables, blank.vectors, source.width)
        if hasher:
            yield from (type(hasher).__name__, hasher.checked().get_params())
            if hasher.is_fitted:
                yield [checksum(np.array(array).data) for array in export_model(hasher)[1].values()]

    return {
        "source": checksum(to_json([source.location(), source.fingerprint()]).encode()),
        "settings": checksum(to_json(list(settings())).encode()),
    }


def _plan_to_resume(
    writer: Writer, job: dict[str, str] | None, overwrite: bool
) -> dict[str, Any] | None:
    plan = writer.journal.plan
    if plan is None:
        return None
    if plan["job"] == job:
        with suppress(DamagedIndexError):
            if plan["model"]:
                ModelRecord.from_json(plan["model"]).part.open(writer.root, check_all=True)
            return plan
    elif not overwrite:
        changed = "settings" if job and job["source"] == plan["job"]["source"] else "source"
        raise IndexExistsError(
            f"{writer.root} holds an interrupted build, and the {changed} changed since; "
            "repeat that build to resume it, or start afresh with --overwrite (overwrite=True)"
        )
    writer.journal.discard()
    writer.remove_leftovers()
    return None


def _start(
    writer: Writer, build: Build, job: dict[str, str] | None, n_segments: int
) -> dict[str, Any]:
    """Store the model and name the segments. The segments' names come first in "parts"."""
    source, hasher = build.source, build.hasher
    names = [fresh_name("segment") for _ in range(n_segments)]
    model = None
    if hasher:
        n_learned = None if hasher.is_fitted else source.n_rows
        if not hasher.is_fitted:
            build.resources.fit(hasher, source if source.n_rows else placeholder_row(source.width))
        hasher.check_width(source.width)
        model = write_model(writer, hasher, n_learned)
        names.append(model.part.name)
    plan = json.loads(to_json({"job": job, "model": model, "parts": names}))
    if job:
        sync_folder(writer.root)
        writer.journal.begin(plan)
    return plan
