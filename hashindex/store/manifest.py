"""The manifest: the root group's metadata, whose replacement is the commit of every write."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, is_dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from hashindex.errors import FormatVersionError, IndexNotFoundError
from hashindex.limits import MAX_BITS, MAX_ROWS, MAX_TABLES
from hashindex.store.checksums import checksum
from hashindex.store.files import METADATA, damaged, node_metadata
from hashindex.store.kinds import KINDS
from hashindex.store.migrations import migrate
from hashindex.store.parts import Part
from hashindex.validation import one_of, whole_number

FORMAT_VERSION = 2
MAX_SEGMENT_ROWS = 2**28
VECTOR_TYPES = ("float32", "float16")
_LOCATION_KEYS = {"kind", "source", "array", "id_column", "allow_missing_chunks", "storage_options"}
WRITER_FOLDER = "hashindex-writer"  # holds the lock; also marks a folder as an index
_MAX_MANIFEST_BYTES = 2**28


@dataclass(frozen=True)
class SegmentRecord:
    part: Part
    n_rows: int
    n_live: int
    first_id: int | None  # where the ids count up from one number, and so are not stored
    key_bits: int  # 0 without tables
    live: Part | None = None  # the row mask, once a row is deleted
    first_source_row: int | None = None  # where those count up, and so are not stored

    @classmethod
    def from_json(cls, fields: Any) -> SegmentRecord:
        n_rows = whole_number(fields["n_rows"], "n_rows", 1, MAX_SEGMENT_ROWS)
        first_id, source_row = fields["first_id"], fields["first_source_row"]
        return cls(
            Part.from_json(fields["part"]),
            n_rows,
            whole_number(fields["n_live"], "n_live", 1, n_rows),
            None if first_id is None else whole_number(first_id, "first_id", 0, 2**63 - n_rows),
            whole_number(fields["key_bits"], "key_bits", 0, 30),
            None if fields["live"] is None else Part.from_json(fields["live"]),
            None if source_row is None else whole_number(source_row, "first_source_row", 0, 2**62),
        )


@dataclass(frozen=True)
class ModelRecord:
    settings: Mapping[str, Any]
    part: Part
    n_learned: int | None  # the rows that the index had then; None if the hasher came fitted

    @classmethod
    def from_json(cls, fields: Any) -> ModelRecord:
        count = fields["n_learned"]
        n_learned = None if count is None else whole_number(count, "n_learned", 0, MAX_ROWS)
        return cls(dict(fields["settings"]), Part.from_json(fields["part"]), n_learned)


@dataclass(frozen=True)
class SourceRecord:
    """A file that rows came from."""

    location: Mapping[str, Any]
    fingerprint: str
    n_rows: int

    @classmethod
    def from_json(cls, fields: Any) -> SourceRecord:
        location = fields["location"]
        is_known = location.keys() <= _LOCATION_KEYS and location["kind"] == "vectors"
        paths = location["source"] if isinstance(location["source"], list) else [location["source"]]
        if not (is_known and set(map(type, paths)) == {str}):
            raise ValueError("a source's location")
        n_rows = whole_number(fields["n_rows"], "n_rows", 0, MAX_ROWS)
        return cls(location, fields["fingerprint"], n_rows)


@dataclass(frozen=True)
class Manifest:
    n_bits: int
    tables: int | None  # None to choose for each segment
    model: ModelRecord | None = None
    id_kind: str = "auto"
    next_id: int = 0
    attributes: Mapping[str, str] = field(default_factory=dict)  # each one's kind
    segments: tuple[SegmentRecord, ...] = ()
    vectors: str | None = None  # the type in which they are stored
    has_norms: bool = False  # whether segments store each row's norm, for asymmetric scoring
    sources: tuple[SourceRecord, ...] = ()  # of every row, or else empty
    id_column: str | None = None  # the title under which the first rows had their ids
    image_hash: str | None = None  # the kind of the codes, in an index of images
    format_version: int = FORMAT_VERSION  # as read; a commit always writes the newest

    @property
    def is_unlearned(self) -> bool:
        """Whether an index of vectors started empty, and its first rows are yet to come."""
        return self.model is not None and self.model.n_learned == 0

    @classmethod
    def from_json(cls, fields: Any) -> Manifest:
        tables, model = fields["tables"], fields["model"]
        return cls(
            whole_number(fields["n_bits"], "n_bits", 1, MAX_BITS),
            None if tables is None else whole_number(tables, "tables", 0, MAX_TABLES),
            None if model is None else ModelRecord.from_json(model),
            one_of(fields["id_kind"], "id_kind", ("auto", "int", "str")),
            whole_number(fields["next_id"], "next_id", 0, 2**63),
            {name: one_of(kind, name, tuple(KINDS)) for name, kind in fields["attributes"].items()},
            tuple(map(SegmentRecord.from_json, fields["segments"])),
            None if fields["vectors"] is None else one_of(fields["vectors"], "type", VECTOR_TYPES),
            bool(fields["has_norms"]),
            tuple(map(SourceRecord.from_json, fields["sources"])),
            fields["id_column"] and str(fields["id_column"]),
            fields.get("image_hash") and str(fields["image_hash"]),
            whole_number(fields["format_version"], "format_version", 1, FORMAT_VERSION),
        )

    @property
    def n_dimensions(self) -> int:
        """Of the vectors that the model takes. Opening the model checks this number."""
        return self.model.settings.get("n_features", 0) if self.model else 0

    @property
    def segment_rows(self) -> int:
        """The most rows that a write puts in one segment."""
        return MAX_SEGMENT_ROWS

    def parts(self) -> list[Part]:
        parts = [self.model.part] if self.model else []
        for segment in self.segments:
            parts += [segment.part, segment.live] if segment.live else [segment.part]
        return parts

    def to_bytes(self) -> bytes:
        return _wrap(vars(self) | {"format_version": FORMAT_VERSION})


def to_json(record: Any) -> str:
    def fields(value: Any) -> Any:
        return vars(value) if is_dataclass(value) else value.item()

    return json.dumps(record, separators=(",", ":"), default=fields)


def _wrap(fields: Mapping[str, Any]) -> bytes:
    text = to_json(fields)
    attributes = {"hashindex": json.loads(text), "checksum": checksum(text.encode())}
    return node_metadata("group", attributes=attributes)


def read_manifest(root: Path) -> Manifest:
    path = root / METADATA
    if not is_index_folder(root):
        fault = "is not an index" if root.exists() else "does not exist"
        raise IndexNotFoundError(f"{root} {fault}; give the folder that a build made")
    if not path.exists():
        raise IndexNotFoundError(
            f"{path} is missing, so the build has not finished or the index is damaged; "
            "run the build again"
        )
    return _parse(path, _read_metadata(root))


@lru_cache(maxsize=4)  # a write reads the same manifest several times
def _parse(path: Path, content: bytes) -> Manifest:
    try:
        fields = json.loads(content)["attributes"]["hashindex"]
        if _wrap(fields) != content:
            raise damaged(path, "does not match its checksum")
        if fields["format_version"] > FORMAT_VERSION:
            raise FormatVersionError(
                f"{path} has format version {fields['format_version']}, and this hashindex reads "
                f"up to {FORMAT_VERSION}; upgrade hashindex"
            )
        return Manifest.from_json(migrate(fields))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise damaged(path, f"is not a valid manifest ({error})") from None


def is_index_folder(root: Path) -> bool:
    """Whether hashindex made this folder, even if the index is unfinished or damaged."""
    return (root / WRITER_FOLDER).is_dir() or b'{"hashindex":{' in _read_metadata(root)[:100]


def _read_metadata(root: Path) -> bytes:
    path = root / METADATA
    if path.is_symlink() or not path.is_file() or path.stat().st_size > _MAX_MANIFEST_BYTES:
        return b""
    return path.read_bytes()
