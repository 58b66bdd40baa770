"""Data frames in memory: pandas', Polars' and Arrow's."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from hashindex.runtime.memory import rows_within
from hashindex.runtime.threads import spans
from hashindex.sources.tables.arrow import from_values, in_one_piece
from hashindex.sources.tables.table import HEAD_ROWS, Batch, Table, pandas_index, rows_from

_BATCH_BYTES = 2**24


class Frame(Table):
    """A column is converted only when it is wanted."""

    name = "the data frame"

    def __init__(self, frame: Any) -> None:
        self.n_rows = len(frame)
        if hasattr(frame, "iloc"):
            frame = frame.to_frame() if frame.ndim == 1 else frame
            self.titles = list(map(str, frame.columns))
            self._columns = [column for _, column in frame.items()]
            if frame.index.nlevels == 1:
                self.index_positions = [len(self.titles)]
                self.titles.append(str(frame.index.name or ""))
                self._columns.append(frame.index.to_series())
        else:
            table = frame.to_arrow() if hasattr(frame, "to_arrow") else pa.table(frame)
            self.titles, self.index_positions, counted = pandas_index(table.schema)
            self._columns = [*table.columns, *([counted] if counted else [])]
        self.head = [self._part(i, 0, HEAD_ROWS) for i in range(len(self.titles))]

    def batches(self, positions: Sequence[int]) -> Iterator[Batch]:
        size = rows_within(
            _BATCH_BYTES * HEAD_ROWS, sum(self.head[i].nbytes for i in positions) + 1
        )
        for start, stop in spans(self.n_rows, size):
            yield Batch(
                [self._part(i, start, stop) for i in positions], rows_from(start, self.name)
            )

    def columns(self, positions: Sequence[int]) -> list[Any]:
        return [pa.chunked_array([self._part(i, 0, self.n_rows)]) for i in positions]

    def _part(self, position: int, start: int, stop: int) -> Any:
        column = self._columns[position]
        return in_one_piece(from_values(getattr(column, "iloc", column)[start:stop], self.name))
