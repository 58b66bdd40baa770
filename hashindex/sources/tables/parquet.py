"""Parquet files, alone or as the shards of one table."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hashindex.errors import InputError
from hashindex.runtime.memory import rows_within
from hashindex.runtime.threads import run_tasks
from hashindex.sources.io.files import File, LocalFile
from hashindex.sources.tables.arrow import from_column
from hashindex.sources.tables.table import (
    HEAD_ROWS,
    Batch,
    Table,
    pandas_index,
    require_same_titles,
    rows_from,
)

BATCH_BYTES = 2**21

_PARQUET = "a Parquet file"
_REQUESTS = 16


class Parquet(Table):
    """A column is decoded only when it is wanted, from any row on."""

    def __init__(self, files: Sequence[File], name: str) -> None:
        self.name, self.files = name, files
        threads = 1 if isinstance(files[0], LocalFile) else _REQUESTS
        self._groups: list[list[int]] = []  # the first row of each file's row groups, and its end
        self._counted: list[range | None] = []
        self._whole: dict[int, Any] = {}
        sizes, first = [], None
        for file, reader in zip(
            files, run_tasks((partial(_open, file) for file in files), threads), strict=True
        ):
            schema, metadata = reader.schema_arrow, reader.metadata
            titles, index_positions, counted = pandas_index(schema)
            if first is None:
                first, self.titles, self.index_positions = schema, titles, index_positions
            elif schema != first:
                require_same_titles(file.name, titles, self.titles)
                _require_same_types(file.name, schema, first)
            groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
            self._groups.append([0, *accumulate(group.num_rows for group in groups)])
            sizes += [group.total_byte_size // group.num_rows for group in groups if group.num_rows]
            is_whole = counted is None or len(counted) == metadata.num_rows
            self._counted.append(counted if is_whole else range(metadata.num_rows))
        assert first is not None
        self._names, self._row_bytes = first.names, max(sizes, default=1)
        self._starts = [0, *accumulate(groups[-1] for groups in self._groups)]
        self.n_rows = self._starts[-1]
        self.head = [pa.nulls(0, kind) for kind in [*first.types, pa.int64()][: len(self.titles)]]
        for batch in self.batches(range(len(self.titles)), size=HEAD_ROWS):
            self.head = batch.columns
            break

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "head": None, "_whole": {}}

    def columns(self, positions: Sequence[int]) -> list[Any]:
        """The attributes are read with the ids, since each pass opens every shard."""
        if unread := sorted({*positions, *self.attribute_positions} - self._whole.keys()):
            self._whole |= zip(unread, super().columns(unread), strict=True)
        return [self._whole[position] for position in positions]

    def group_start(self, row: int) -> int:
        """The nearest row, at or before this one, at which decoding can start."""
        number = bisect_right(self._starts, row, hi=len(self.files)) - 1
        groups, first = self._groups[number], self._starts[number]
        return first + groups[bisect_right(groups, row - first) - 1]

    def batches(
        self, positions: Sequence[int], start: int = 0, size: int | None = None
    ) -> Iterator[Batch]:
        """`start` is one that `group_start` gave."""
        is_alone = size is None  # or else the caller has threads of its own
        size = size or min(2**16, rows_within(8 * BATCH_BYTES, self._row_bytes))
        names = [self._names[i] for i in positions if i < len(self._names)]
        for number in range(bisect_right(self._starts, start) - 1, len(self.files)):
            file, groups, counted = self.files[number], self._groups[number], self._counted[number]
            row = max(0, start - self._starts[number])
            wanted = range(groups.index(row), len(groups) - 1)
            with file.reading(_PARQUET):
                use_threads = is_alone and len(names) > 1 and groups[-1] > size
                for batch in _open(file).iter_batches(size, wanted, names, use_threads):
                    columns = [
                        batch[self._names[i]]
                        if i < len(self._names)
                        else from_column(np.array((counted or ())[row : row + len(batch)]))
                        for i in positions
                    ]
                    yield Batch(columns, rows_from(row, file.name))
                    row += len(batch)


def _open(file: File) -> Any:
    file.require_unchanged()
    with file.reading(_PARQUET):
        place = pa.OSFile(str(file.path)) if isinstance(file, LocalFile) else file.open()
        return pq.ParquetFile(place, buffer_size=2**20, pre_buffer=False)


def _require_same_types(shard: str, schema: Any, first: Any) -> None:
    for field, expected in zip(schema, first, strict=False):
        try:
            pa.unify_schemas(
                [pa.schema([field]), pa.schema([expected])], promote_options="permissive"
            )
        except pa.ArrowException:
            raise InputError(
                f"{field.name!r} in {shard} holds {field.type}, where the first shard holds "
                f"{expected.type}; give shards with the same columns"
            ) from None
