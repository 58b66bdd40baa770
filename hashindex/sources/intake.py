"""What a model remembers of its training rows, so that later rows are read as those were.

Everything past a `Source` works in float32. Rows of a wider type that lie far from the origin,
as map coordinates do, would lose what sets them apart. So their *centre* is taken off first, which
changes no Euclidean distance.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from hashindex.errors import InputError
from hashindex.sources.source import Source
from hashindex.sources.vectors import finite_float32

_SAMPLE_RUNS, _RUN_ROWS, _SAMPLE_BYTES = 8, 64, 2**25
_LEAST_GAIN = 4  # how many times shorter a centre must make the rows
_LONE_ROW_SPREAD = 256  # is assumed where no rows differ: above embeddings, below coordinates
# A row is blurred if rounding moves it by over this share of the way to its k-th nearest.
_MOST_ROUNDING, _NEIGHBOR, _MOST_BLURRED = 1 / 32, 8, 0.1


class Intake(NamedTuple):
    """The centre to take off later rows, and the columns that they must have."""

    centre: np.ndarray | None = None  # float64
    columns: tuple[str, ...] | None = None  # the dimensions' titles in a table

    @classmethod
    def learned_from(cls, source: Source, metric: str | None) -> Intake:
        if metric not in (None, "l2") or (rows := _wide_sample(source)) is None:
            return cls(None, source.dimension_titles)
        centre = np.median(rows, axis=0)
        before, after = (np.median(abs(each).max(axis=1)) for each in (rows, rows - centre))
        after = after or _LONE_ROW_SPREAD
        return cls(centre if before > _LEAST_GAIN * after else None, source.dimension_titles)

    def beside(self, attributes: Iterable[str]) -> list[str]:
        """Those attributes that a table of dimensions may hold, and that are none of them."""
        return [name for name in attributes if name not in self.columns] if self.columns else []

    def apply(self, source: Source) -> Source:
        """The source's rows as the model sees them."""
        titles, known = source.dimension_titles, self.columns
        if titles and known and titles != known and not {*titles}.isdisjoint(known):
            place = next(i for i, title in enumerate(titles) if title != known[i])
            raise InputError(
                f"dimension {place:,} of {source.name} is the column {titles[place]!r}, where the "
                f"codes were learned from {known[place]!r}; give the same columns in the same order"
            )
        return source if self.centre is None else _Centred(source, self.centre)

    def require_resolved(self, source: Source, metric: str | None) -> None:
        """Refuse rows to be indexed if float32 would confuse their neighbours."""
        if (rows := _wide_sample(source)) is None:
            return
        rows = np.unique(rows if self.centre is None else rows - self.centre, axis=0)
        with np.errstate(all="ignore"):  # rows beyond float32, or of zeros, are refused when read
            rounded = rows.astype(np.float32).astype(np.float64)
            if metric == "cosine":
                rows, rounded = (x / np.linalg.norm(x, axis=1)[:, None] for x in (rows, rounded))
            errors = np.linalg.norm(rounded - rows, axis=1)
            if metric == "ip":  # the products are rounded too
                errors = np.linalg.norm(rows, axis=1) * 2.0**-25
            rows = rows - np.median(rows, axis=0)
            squares = np.einsum("ij,ij->i", rows, rows)
            gaps = squares[:, None] + squares - 2 * rows @ rows.T
        if len(rows) <= _NEIGHBOR:
            return
        nearest = np.sqrt(np.partition(gaps, _NEIGHBOR, axis=1)[:, _NEIGHBOR].clip(0))
        if np.mean(errors > _MOST_ROUNDING * nearest) > _MOST_BLURRED:
            raise InputError(
                f"the rows of {source.name} lie so close together, for their distance from the "
                "origin or from the other rows, that float32 cannot tell them apart; "
                + ("index each far-off group by itself" if metric in (None, "l2") else "use l2")
                + ", or convert them to float32 if those differences do not matter"
            )


def _wide_sample(source: Source) -> np.ndarray | None:
    """Some rows as float64, or None if float32 holds the source's type exactly."""
    if (wide := source.unrounded()) is source or not source.n_rows:
        return None
    # In runs, which touch few chunks and show how close the rows of a sorted source lie.
    run = max(2, min(_RUN_ROWS, _SAMPLE_BYTES // (64 * _SAMPLE_RUNS * source.width)))
    starts = np.arange(_SAMPLE_RUNS) * source.n_rows // _SAMPLE_RUNS
    rows = np.unique((starts[:, None] + np.arange(run)).clip(max=source.n_rows - 1))
    return wide.take(rows, 2**40)


class _Centred(Source):
    kind = "vectors"

    def __init__(self, source: Source, centre: np.ndarray) -> None:
        # Only the given source knows the text file that its rows were parsed from.
        self._given, self._source, self._centre = source, source.unrounded(), centre
        self.name, self.n_rows, self.width = source.name, source.n_rows, source.width
        self.chunk_rows, self.ids, self.roles = source.chunk_rows, source.ids, source.roles
        self.bytes_per_row = source.bytes_per_row + 20 * source.width

    def __reduce__(self) -> tuple[Any, ...]:
        return _Centred, (self._given, self._centre)

    def read(self, start: int, stop: int) -> np.ndarray:
        rows = self._source.read(start, stop) - self._centre
        return finite_float32(rows, self.name, range(start, stop))

    def take(self, rows: np.ndarray, max_bytes: int) -> np.ndarray:
        taken = np.empty((len(rows), self.width), np.float32)
        step = self.batch_rows(max_bytes)
        for first in range(0, len(rows), step):
            part = rows[first : first + step]
            wide = self._source.take(part, max_bytes) - self._centre
            taken[first : first + step] = finite_float32(wide, self.name, part)
        return taken

    def batch_rows(self, max_bytes: int) -> int:
        return min(super().batch_rows(max_bytes), self._source.batch_rows(max_bytes))

    def fingerprint(self) -> str:
        return self._source.fingerprint()

    def version(self) -> str:
        return self._source.version()

    def location(self) -> dict[str, Any] | None:
        return self._given.location()

    def section(self, start: int, stop: int) -> Source:
        return _Centred(self._source.section(start, stop), self._centre)
