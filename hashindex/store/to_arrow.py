"""Turns the values of an attribute into an Arrow array, sharing their memory where it can."""

from typing import Any

import numpy as np
import pyarrow as pa

from hashindex.store import kinds
from hashindex.store.kinds import Kind
from hashindex.store.values import Values, split_tags
from hashindex.strings import Strings

_TYPES = {
    kinds.INT: pa.int64(),
    kinds.FLOAT: pa.float64(),
    kinds.FLOAT32: pa.float32(),
    kinds.BOOL: pa.bool_(),
    kinds.DATE: pa.date32(),
}
for _kind in kinds.TIMESTAMPS:
    _TYPES[_kind] = pa.timestamp(
        "ns" if _kind.tick_ns == 1 else "us", "UTC" if _kind.is_utc else None
    )
_JSON = pa.json_(pa.large_string())


def to_table(titles: list[str], listed: list[tuple[Kind, Values]]) -> Any:
    return pa.Table.from_arrays([to_arrow(*each) for each in listed], names=titles)


def to_arrow(kind: Kind, values: Values) -> Any:
    column, present = values
    if kind == kinds.NULL:
        return pa.nulls(len(column))
    validity = None if present is None else _bits(present)
    if isinstance(column, np.ndarray):
        numbers = column.astype(np.int32) if kind == kinds.DATE else column
        data = _bits(numbers) if kind == kinds.BOOL else pa.py_buffer(numbers)
        return pa.Array.from_buffers(_TYPES[kind], len(column), [validity, data])
    if kind != kinds.TAGS:
        text = _text(column, validity)
        return pa.ExtensionArray.from_storage(_JSON, text) if kind == kinds.JSON else text
    ended, starts = split_tags(column)
    content = column.text[ended.offsets[0] : ended.offsets[-1]]
    offsets = ended.offsets - ended.offsets[0] - np.arange(len(ended) + 1)
    tags = _text(Strings(offsets, content[content != 0]), None)
    buffers = [validity, pa.py_buffer(starts)]
    return pa.Array.from_buffers(pa.large_list(tags.type), len(column), buffers, children=[tags])


def _bits(flags: np.ndarray) -> Any:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def _text(strings: Strings, validity: Any) -> Any:
    """Arrow's strings must be UTF-8, so a column with a file name that is not becomes binary."""
    buffers = [validity, pa.py_buffer(strings.offsets), pa.py_buffer(strings.text)]
    text = pa.Array.from_buffers(pa.large_string(), len(strings), buffers)
    try:
        text.validate(full=True)
    except pa.ArrowInvalid:
        return text.view(pa.large_binary())
    return text
