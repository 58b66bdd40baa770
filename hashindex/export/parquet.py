"""Columns of results as a Parquet file, written front to back so that it can go to a pipe."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hashindex.errors import InputError
from hashindex.export.fields import Field
from hashindex.store import kinds
from hashindex.store.to_arrow import to_arrow
from hashindex.store.values import Values
from hashindex.strings import Strings

_ROW_GROUP_BYTES = 16 * 2**20


def write_parquet(out: IO[bytes], names: Sequence[str], batches: Iterable[Sequence[Any]]) -> None:
    """Each batch has a column for each name. Without any batch the columns have no types."""
    groups = _row_groups(names, batches)
    first = next(groups, pa.Table.from_arrays([pa.nulls(0)] * len(names), list(names)))
    with pq.ParquetWriter(out, first.schema) as writer:
        for table in chain([first], groups):
            writer.write_table(table)


def _row_groups(names: Sequence[str], batches: Iterable[Sequence[Any]]) -> Iterator[Any]:
    tables, n_bytes = [], 0
    for columns in batches:
        tables.append(
            pa.Table.from_arrays(list(map(_array, names, columns, strict=True)), list(names))
        )
        if (n_bytes := n_bytes + tables[-1].nbytes) >= _ROW_GROUP_BYTES:
            yield pa.concat_tables(tables)
            tables, n_bytes = [], 0
    if tables:
        yield pa.concat_tables(tables)


def _array(name: str, column: np.ndarray | Field) -> Any:
    if isinstance(column, Field):
        array = to_arrow(column.kind, column.values)
    elif column.dtype == object:
        array = to_arrow(kinds.TEXT, Values(Strings.from_list(column.tolist()), None))
    else:
        array = pa.array(column)
    if getattr(array.type, "value_type", array.type) == pa.large_binary():
        raise InputError(
            f"the column {name!r} has text that is not UTF-8, which Parquet cannot hold; "
            "use --format jsonl"
        )
    return array
