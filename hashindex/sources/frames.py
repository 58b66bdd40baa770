"""Data frames in memory, from pandas, Arrow or Polars, read as their Parquet files would be."""

from typing import Any

import numpy as np

from hashindex.errors import InputError
from hashindex.sources.matrix import Matrix, MemoryMatrix
from hashindex.sources.tables import NO_IDS, names_hashes, several_columns, typed_columns
from hashindex.sources.values import column_of
from hashindex.strings import Column

_NAME = "the data frame"


def is_frame(source: Any) -> bool:
    return type(source).__name__ in ("DataFrame", "Table") and hasattr(source, "columns")


def open_frame(frame: Any, wanted: str | int | None, id_column: str | int | None) -> Matrix:
    """One column of vectors or hashes, or else a column for each dimension."""
    keys = list(getattr(frame, "column_names", frame.columns))
    titles, columns = list(map(str, keys)), [np.asarray(frame[key]) for key in keys]
    lists = [i for i, column in enumerate(columns) if _holds_lists(column)]
    found, table = typed_columns(_NAME, titles, lists, wanted, id_column)
    are_numbers = all(columns[i].dtype.kind in "biuf" and columns[i].ndim == 1 for i in found)
    if len(found) == 1 and not (are_numbers and columns[found[0]].dtype.kind == "f"):
        matrix = MemoryMatrix(as_array(columns[found[0]]), _NAME)
    elif found and are_numbers and not any(names_hashes(titles[i]) for i in found):
        matrix = MemoryMatrix(np.stack([columns[i] for i in found], axis=1), _NAME)
    else:
        raise several_columns(_NAME, titles)
    matrix.table = table
    if table.id_position is not None:
        matrix.ids = column_of(frame[keys[table.id_position]], f"the ids in {_NAME}")
    elif id_column not in NO_IDS:
        matrix.ids = names_in_index(frame)
    return matrix


def names_in_index(source: Any) -> Column | None:
    """The index of a pandas object, if it is strings."""
    index = getattr(source, "index", None)
    return (
        column_of(index, "the index") if getattr(index, "inferred_type", "") == "string" else None
    )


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
