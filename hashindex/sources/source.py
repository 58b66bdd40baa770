"""The batch reader that every input format stands behind."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from hashindex.runtime.memory import rows_within
from hashindex.runtime.threads import spans
from hashindex.strings import Strings

if TYPE_CHECKING:
    from hashindex.sources.tables.roles import Roles


class Source(ABC):
    """Rows of vectors (finite float32) or of codes (packed uint8 with zero padding bits).

    Threads may read at once. A source on disk pickles as its location, never as its rows.
    """

    kind: Literal["vectors", "codes"]
    name: str  # for messages; holds no credentials
    n_rows: int
    width: int  # dimensions of a vector, or bits of a code
    bytes_per_row: int  # memory that a row takes while it is read, copies included
    chunk_rows: int = 1  # reads aligned to this decode each chunk once
    ids: np.ndarray | Strings | None = None  # where the file itself names its rows
    roles: Roles | None = None  # of its columns, if it is a table
    dimension_titles: tuple[str, ...] | None = None  # where a table has a column for each
    image_hash: str | None = None  # the kind, where the codes were made from image files
    own_attributes: Mapping[str, np.ndarray] = {}  # stored without being asked for

    @abstractmethod
    def read(self, start: int, stop: int) -> np.ndarray:
        """Rows `start` to `stop`, checked and C-ordered. The array may be read-only."""

    @abstractmethod
    def take(self, rows: np.ndarray, max_bytes: int) -> np.ndarray:
        """The given rows, which are sorted, reading each chunk at most once."""

    @abstractmethod
    def fingerprint(self) -> str:
        """Text that changes when the rows change."""

    def version(self) -> str:
        """As `fingerprint`, but only for comparing within one run, so it may be quicker."""
        return self.fingerprint()

    def unrounded(self) -> Source:
        """The same vectors as float64, or this source if rounding to float32 loses nothing."""
        return self

    def location(self) -> dict[str, Any] | None:
        """JSON without credentials, from which `open.reopen` opens the rows; None in memory."""
        return None

    def section(self, start: int, stop: int) -> Source:
        """What a task needs in order to `read` these rows, which keep their numbers."""
        return self

    def __repr__(self) -> str:
        return f"<{self.n_rows:,} {self.kind} of width {self.width:,} from {self.name}>"

    def batch_rows(self, max_bytes: int) -> int:
        """Rows to read at a time: whole chunks, where one fits in `max_bytes`."""
        rows = rows_within(max_bytes, self.bytes_per_row)
        return rows - rows % self.chunk_rows or rows

    def streaming_rows(self, usual_bytes: int, max_bytes: int) -> int:
        """Rows to read at a time where small batches do: `usual_bytes`, or else one chunk."""
        rows = max(self.chunk_rows, rows_within(usual_bytes, self.bytes_per_row))
        return min(rows - rows % self.chunk_rows, self.batch_rows(max_bytes))

    def batches(self, max_bytes: int) -> Iterator[tuple[int, np.ndarray]]:
        """Every row, as pairs of a first row number and an array."""
        for start, stop in spans(self.n_rows, self.batch_rows(max_bytes)):
            yield start, self.read(start, stop)
