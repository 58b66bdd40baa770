"""One self-contained web page of the largest groups of duplicates."""

import base64
import heapq
import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from html import escape
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hashindex.errors import InputError, MissingExtraError
from hashindex.export.fields import with_fields
from hashindex.export.targets import binary_stream
from hashindex.results import Members
from hashindex.runtime.memory import format_size
from hashindex.runtime.progress import Progress
from hashindex.runtime.threads import run_tasks
from hashindex.sources.images.files import open_image
from hashindex.sources.images.hashing import IMAGE_ATTRIBUTES
from hashindex.sources.matrix import runs

_MOST_GROUPS, _MOST_OF_A_GROUP, _MOST_ROWS = 500, 48, 2_000
_MOST_CHARACTERS = 600
_THUMBNAIL = (200, 200)
_START = '<!doctype html>\n<meta charset="utf-8">\n<meta name="generator" content="hashindex">\n'
_HEAD = """<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
:root { color-scheme: light dark; font: 14px/1.4 system-ui, sans-serif }
body { margin: 2em auto; max-width: 90em; padding: 0 1.5em; overflow-wrap: anywhere }
h2 { font-size: 1.1em; margin: 2em 0 .6em }
ul { display: grid; gap: .6em; list-style: none; margin: 0; padding: 0 }
ul.images { grid-template-columns: repeat(auto-fill, 228px) }
li { border: 2px solid #8884; border-radius: 6px; padding: 8px 12px }
li.kept { border-color: #1a7f37; background: #1a7f3718 }
li.kept b { background: #1a7f37; color: white; border-radius: 4px; padding: 1px 7px }
figure { display: grid; place-items: center; height: 200px; margin: 4px 0 }
li p { margin: .2em 0; white-space: pre-wrap; unicode-bidi: isolate }
small { opacity: .7; font-size: .9em }
</style>
"""


class _Row(NamedTuple):
    id: Any
    kept: Any
    distance: float


@dataclass
class _Group:
    number: int
    size: int = 0
    n_kept: int = 0
    kept: list[_Row] = field(default_factory=list)  # only as many of each as can be shown
    dropped: list[_Row] = field(default_factory=list)

    def __lt__(self, other: _Group) -> bool:
        return (self.size, other.number) < (other.size, self.number)

    def shown(self) -> list[_Row]:
        """Each kept row, followed by those that match it."""
        places = {row.id: place for place, row in enumerate(self.kept)}
        listed = sorted(self.dropped, key=lambda row: row.distance)
        rows = sorted([*self.kept, *listed], key=lambda row: places.get(row.kept, len(places)))
        return rows[:_MOST_OF_A_GROUP]


class GroupReport:
    """Holds only what it will show, however many groups pass through `noting`."""

    def __init__(
        self, index: Any, target: str, fields: Sequence[str], radius: Any, distance: Any
    ) -> None:
        self._index, self._target, self._fields = index, Path(target).expanduser(), list(fields)
        self._limit = f"a radius of {radius}" if distance is None else f"a distance of {distance:g}"
        self._largest: list[_Group] = []  # a heap
        self.n_groups = self.n_dropped = self._n_rows = 0
        self._require_free_target()

    def noting(self, batches: Iterable[Members]) -> Iterator[Members]:
        group = None
        for members in batches:
            numbers, ids, is_kept, kept, distances = members
            assert is_kept is not None and kept is not None and distances is not None
            self._n_rows += len(ids)
            self.n_dropped += int(np.count_nonzero(~is_kept))
            for start, stop in runs(numbers):
                if group is None or group.number != numbers[start]:
                    self._offer(group)
                    group = _Group(int(numbers[start]))
                flags = is_kept[start:stop]
                group.size += stop - start
                group.n_kept += int(np.count_nonzero(flags))
                for rows, is_listed in ((group.kept, flags), (group.dropped, ~flags)):
                    for at in start + is_listed.nonzero()[0][: _MOST_OF_A_GROUP - len(rows)]:
                        rows.append(_Row(ids.item(at), kept.item(at), distances.item(at)))
            yield members
        self._offer(group)

    def write(self, progress: Progress) -> None:
        shown: list[tuple[_Group, list[_Row]]] = []
        ids: list[Any] = []
        for group in sorted(self._largest, reverse=True):
            if len(ids) + len(rows := group.shown()) > _MOST_ROWS:
                break
            shown.append((group, rows))
            ids += [row.id for row in rows]
        details = dict(zip(ids, self._details(ids, progress), strict=True))
        parts = [_START, _HEAD, self._summary(len(shown))]
        kind = "images" if self._index.image_hash else "rows"
        for group, rows in shown:
            parts.append(
                f"<h2>{group.size:,} {kind}, {group.n_kept:,} kept "
                f'<small>group {group.number}</small></h2>\n<ul class="{kind}">\n'
            )
            parts += [_item(row, details[row.id], group.n_kept > 1) for row in rows]
            n_cut = group.size - len(rows)
            parts.append("</ul>\n" + f"<p>And {n_cut:,} more in this group.</p>\n" * bool(n_cut))
        self._require_free_target()
        with binary_stream(self._target, overwrite=True) as stream:
            stream.write("".join(parts).encode(errors="replace"))

    def _offer(self, group: _Group | None) -> None:
        if group:
            self.n_groups += 1
            is_full = len(self._largest) == _MOST_GROUPS
            (heapq.heappushpop if is_full else heapq.heappush)(self._largest, group)

    def _require_free_target(self) -> None:
        """Only an earlier report is replaced."""
        if not self._target.parent.is_dir():
            raise InputError(f"the folder {self._target.parent} does not exist; make it first")
        if self._target.is_file():
            with self._target.open("rb") as file:
                if file.read(len(_START)) == _START.encode():
                    return
        if self._target.exists():
            raise InputError(f"{self._target} exists and is not a report; choose another name")

    def _summary(self, n_shown: int) -> str:
        title, n_cut = f"Duplicates in {_text(self._index.path.name)}", self.n_groups - n_shown
        cut = f" The {n_shown:,} largest groups are shown, and {n_cut:,} more are not."
        return (
            f"<title>{title}</title>\n<h1>{title}</h1>\n<p>Groups within {self._limit}: "
            f"{self.n_groups:,}. They hold {self._n_rows:,} of the {len(self._index):,} rows, with "
            f"{self.n_dropped:,} to drop. Nothing has been deleted.{cut * bool(n_cut)}</p>\n"
        )

    def _details(self, ids: list[Any], progress: Progress) -> Iterator[str]:
        """What is shown of each row, below its mark."""
        index = self._index
        sizes = [name for name in IMAGE_ATTRIBUTES if index.image_hash and name in index.attributes]
        names = list(dict.fromkeys([*sizes, *self._fields]))
        records: list[dict[str, Any]] = [{} for _ in ids] if not names else []
        for columns in with_fields(index, names, ids, ()) if names and ids else ():
            rows = zip(*(map(_cut, column.tolist()) for column in columns), strict=True)
            records += [dict(zip(names, row, strict=True)) for row in rows]
        describe = _image_details if index.image_hash else _row_details
        tasks = (partial(describe, *each) for each in zip(ids, records, strict=True))
        for done, details in enumerate(run_tasks(tasks, index._threads), 1):
            progress("drawing", done, len(ids))
            yield details


def _item(row: _Row, details: str, names_match: bool) -> str:
    if row.id == row.kept:
        return f'<li class="kept"><b>Keep</b>{details}</li>\n'
    match = f"<p><small>matches {_text(_cut(row.kept))}</small></p>" * names_match
    return f"<li><b>Drop</b> <small>at {row.distance:.4g}</small>{details}{match}</li>\n"


def _row_details(id: Any, record: dict[str, Any]) -> str:
    return f"<p><small>id</small> {_text(_cut(id))}</p>{_listed(record)}"


def _image_details(id: Any, record: dict[str, Any]) -> str:
    file, size = Path(str(id)), ""
    if all(type(record.get(name)) is int for name in IMAGE_ATTRIBUTES):
        n_bytes, width, height = map(record.pop, IMAGE_ATTRIBUTES)
        size = f"<p>{width:,} × {height:,}, {format_size(n_bytes)}</p>"
    return (
        f"<figure>{_thumbnail(str(id))}</figure><p>{_text(file.name)}</p>{size}"
        f"<p><small>{_text(file.parent)}</small></p>{_listed(record)}"
    )


def _thumbnail(file: str) -> str:
    try:
        with open_image(file) as image:
            from PIL import Image, ImageOps

            image.thumbnail(_THUMBNAIL)
            upright = ImageOps.exif_transpose(image).convert("RGBA")
        flat = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright)
        flat.convert("RGB").save(jpeg := io.BytesIO(), "JPEG", quality=80)
    except MissingExtraError:
        raise
    except Exception:  # Pillow's decoders raise many kinds on a damaged file
        return "<small>The file cannot be read now.</small>"
    return f'<img alt="" src="data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}">'


def _listed(record: dict[str, Any]) -> str:
    present = ((name, value) for name, value in record.items() if value is not None)
    return "".join(f"<p><small>{_text(name)}</small> {_text(value)}</p>" for name, value in present)


def _cut(value: Any) -> Any:
    if isinstance(value, str) and len(value) > _MOST_CHARACTERS:
        return f"{value[:_MOST_CHARACTERS]}… ({len(value):,} characters)"
    return value


def _text(value: Any) -> str:
    return escape(f"{value:.6g}" if isinstance(value, float) else str(value))
