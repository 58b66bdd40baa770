"""A stored column: one array of numbers, or the offsets and the text of strings."""

from collections.abc import Iterable

from hashindex.store.arrays.declaration import Reader
from hashindex.store.columns import NUMBER_TYPES
from hashindex.store.draft import Draft
from hashindex.strings import Column, Strings


def has_column(reader: Reader, name: str, kind: str) -> bool:
    return (f"{name}_offsets" if kind == "str" else name) in reader


def open_column(reader: Reader, name: str, kind: str, n_rows: int) -> Column:
    if kind != "str":
        return reader.require(name, NUMBER_TYPES[kind], (n_rows,))
    offsets = reader.require(f"{name}_offsets", "int64", (n_rows + 1,))
    return Strings(offsets, reader.require(f"{name}_text", "uint8", (None,)))


def write_column(
    draft: Draft, name: str, kind: str, n_rows: int, batches: Iterable[Column]
) -> Column:
    """Store a column that arrives in batches, and return it mapped."""
    if kind != "str":
        numbers, row = draft.create(name, NUMBER_TYPES[kind], (n_rows,)), 0
        for batch in batches:
            assert not isinstance(batch, Strings)
            draft.write(numbers, row, batch)
            row += len(batch)
        return numbers.read()
    offsets = draft.create(f"{name}_offsets", "int64", (n_rows + 1,))
    text = draft.create(f"{name}_text", "uint8", (None,))
    row = n_bytes = 0
    for batch in batches:
        assert isinstance(batch, Strings)
        first, last = int(batch.offsets[0]), int(batch.offsets[-1])
        draft.write(offsets, row + 1, batch.offsets[1:] - first + n_bytes)
        draft.write(text, n_bytes, batch.text[first:last])
        row, n_bytes = row + len(batch), n_bytes + last - first
    text = draft.create(f"{name}_text", "uint8", (n_bytes,))  # its length is known only now
    return Strings(offsets.read(), text.read())
