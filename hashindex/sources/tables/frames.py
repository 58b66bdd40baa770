"""Data frames in memory, from pandas, Arrow or Polars, read as their Parquet files would be."""

from typing import Any

import numpy as np

from hashindex.errors import InputError
from hashindex.sources.matrix import Matrix, MemoryMatrix
from hashindex.sources.tables.roles import NO_IDS, names_hashes, several_columns, typed_columns
from hashindex.sources.tables.values import column_of
from hashindex.strings import Column

_NAME = "the data frame"


def is_frame(source: Any) -> bool:
    return type(source).__name__ in ("DataFrame", "Table") and hasattr(source, "columns")


def open_frame(frame: Any, wanted: str | int | None, id_column: str | int | None) -> Matrix:
    """One column of vectors or hashes, or else a column for each dimension."""
    keys = list(getattr(frame, "column_names", frame.columns))
    titles, columns = list(map(str, keys)), [np.asarray(frame[key]) for key in keys]
    lists = [i for i, column in enumerate(columns) if _holds_lists(column)]
    kinds = [column.dtype.kind for column in columns]
    # A column of floats holds neither ids nor hashes, whatever its title.
    hints = ["" if kind == "f" else title for kind, title in zip(kinds, titles, strict=True)]
    is_guessed = wanted is None and id_column is None
    found, table = typed_columns(_NAME, hints if is_guessed else titles, lists, wanted, id_column)
    others = [i for i in range(len(keys)) if i != table.id_position]
    other_kinds = {kinds[i] for i in others}
    are_dimensions = "f" in other_kinds or (len(others) > 1 and not any(map(names_hashes, titles)))
    dimensions = None
    if wanted is None and are_dimensions and other_kinds <= set("biuf"):
        values = np.stack([columns[i] for i in others], axis=1)
        dimensions = tuple(titles[i] for i in others)
    elif len(found) == 1:
        values = as_array(columns[found[0]])
        values = values[:, None] if kinds[found[0]] == "f" else values
    else:
        raise several_columns(_NAME, titles)
    matrix = MemoryMatrix(values, _NAME)
    matrix.table, matrix.dimension_titles = table._replace(titles=titles), dimensions
    if table.id_position is not None:
        matrix.ids = column_of(frame[keys[table.id_position]], f"the ids in {_NAME}")
    elif id_column not in NO_IDS:
        matrix.ids = names_in_index(frame)
    return matrix


def names_in_index(source: Any) -> Column | None:
    """The index of a pandas object, if it is distinct strings."""
    index: Any = getattr(source, "index", None)
    is_names = getattr(index, "inferred_type", "") == "string" and index.is_unique
    return column_of(index, "the index") if is_names else None


def as_array(source: Any) -> np.ndarray:
    """Any array-like. A column that holds a vector in each element becomes a matrix."""
    try:
        values = np.asarray(source)
        return np.stack(list(values)) if _holds_lists(values) else values
    except ValueError:
        raise InputError("the rows differ in length; give a matrix") from None


def _holds_lists(values: np.ndarray) -> bool:
    if values.dtype != object or values.ndim != 1 or not len(values):
        return False
    return isinstance(values[0], np.ndarray | list) and np.asarray(values[0]).dtype.kind in "biuf"
