"""Reads the labels of rows and queries: one for each, or any number."""

import json
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from hashindex.errors import InputError
from hashindex.learning.relevance import Classes, Labels, LabelSets
from hashindex.sources.detection import open_matrix
from hashindex.sources.tables import columns
from hashindex.strings import Column, Strings

_ROLE = "labels"  # a table's column has that title for queries too
_SEVERAL = (list, tuple, set, frozenset, np.ndarray)
_FLAGS_LINE = re.compile(r"[01](?:[\s,;]+[01])+")


@dataclass(frozen=True)
class Listed:
    """The labels of all rows, end to end."""

    values: np.ndarray
    counts: np.ndarray | None = None  # for each row; None where each has one
    n_flags: int = 0  # the width of the matrix of 0s and 1s that they came from, if any

    def __len__(self) -> int:
        return len(self.values if self.counts is None else self.counts)

    def where(self, is_kept: np.ndarray) -> Listed:
        if self.counts is None:
            return Listed(self.values[is_kept])
        return Listed(self.values[is_kept.repeat(self.counts)], self.counts[is_kept], self.n_flags)

    def incidence(self, numbers: np.ndarray, n_labels: int) -> csr_array:
        counts = np.ones(len(self), np.int64) if self.counts is None else self.counts
        parts = np.ones(len(numbers), bool), numbers, np.append(0, counts.cumsum())
        return csr_array(parts, shape=(len(self), n_labels))


def read_labels(labels: Any, name: str, count: int, separator: str | None = None) -> Listed:
    """`name` is for messages. With a `separator`, each row is text that lists its labels."""
    file = columns.column_file(labels, as_text=separator is not None)
    values = labels if file is None else _stored(file)
    if issparse(values) or _is_wide(getattr(values, "shape", ())):
        listed = _from_flags(values, name)
    elif (lists := _lists_in(values)) is not None:
        listed = _from_lists(lists, name)
    else:
        column = columns.open_column(values, _ROLE, as_text=bool(file and file.as_text))
        lists = _spelled_lists(column, name, separator)
        listed = Listed(_checked(column, name)) if lists is None else _from_lists(lists, name)
    columns.require_length(listed, name, count)
    return listed


def relevance(of_queries: Listed, of_rows: Listed) -> Labels:
    """Both by number, equal where the labels are equal."""
    if len({of_queries.n_flags, of_rows.n_flags} - {0}) > 1:
        raise InputError(
            f"labels has {of_rows.n_flags:,} columns and query_labels {of_queries.n_flags:,}; "
            "give both a column for each label, in the same order"
        )
    values = [of_queries.values, of_rows.values]
    if any(each.dtype.kind == "T" for each in values):
        values = [each.astype("T") for each in values]
    distinct, numbers = np.unique(np.concatenate(values), return_inverse=True)
    queries, rows = np.split(numbers.astype(np.int32), [len(values[0])])
    if not np.isin(queries, rows).any():
        raise InputError(
            "no row has the label of any query; check that the labels are classes, and if a text "
            "lists several, give label_separator (--label-separator)"
        )
    if of_queries.counts is None and of_rows.counts is None:
        return Classes(queries, rows)
    return LabelSets(
        of_queries.incidence(queries, len(distinct)), of_rows.incidence(rows, len(distinct))
    )


def _is_wide(shape: tuple[int, ...]) -> bool:
    return len(shape) == 2 and shape[1] > 1


def _stored(file: columns.ColumnFile) -> Any:
    if table := columns.table_of([file], [_ROLE]):
        position = columns.position_in(table, file, _ROLE)
        return columns.typed_columns(table, [position], [_ROLE], [file.as_text])[0]
    if (origin := columns.column_origin(file, _ROLE)).form != "json":
        array = None if file.column is None else str(file.column)
        matrix = open_matrix(origin, array, file.allow_missing_chunks)
        if _is_wide(matrix.shape):
            return matrix.read(0, matrix.shape[0])
    return columns.array_values(file)


def _lists_in(values: Any) -> list[Any] | None:
    """Each row's collection of labels, if that is what the values are."""
    if hasattr(values, "to_arrow"):
        values = values.to_arrow()
    if hasattr(values, "null_count") and hasattr(values, "type"):
        from hashindex.sources.tables.arrow import is_list

        return values.to_pylist() if is_list(values.type) else None
    is_objects = getattr(getattr(values, "dtype", None), "kind", "") == "O" and values.ndim == 1
    if is_objects or isinstance(values, list | tuple):
        return list(values) if any(isinstance(value, _SEVERAL) for value in values) else None
    return None


def _spelled_lists(column: Column, name: str, separator: str | None) -> list[Any] | None:
    """The lists that text spells: by the separator, as JSON, or as a line of 0s and 1s."""
    if not isinstance(column, Strings):
        return None
    texts = column.tolist()
    if all(_FLAGS_LINE.fullmatch(text.strip()) for text in texts):
        return [list(map(int, re.findall("[01]", text))) for text in texts]
    if separator is not None:
        return [list(filter(None, map(str.strip, text.split(separator)))) for text in texts]
    if not (any(texts) and all(text[0] + text[-1] == "[]" for text in texts if text)):
        return None
    lists = []
    for row, text in enumerate(texts):
        try:
            lists.append(json.loads(text or "[]"))
        except ValueError, RecursionError:
            raise InputError(
                f"row {row:,} of {name} holds {text!r:.60}, which is not a JSON list; write it as "
                '["sky", "sea"], or as sky|sea with label_separator (--label-separator)'
            ) from None
    return lists


def _from_lists(lists: list[Any], name: str) -> Listed:
    for row, each in enumerate(lists):
        if not isinstance(each, _SEVERAL):
            raise InputError(
                f"row {row:,} of {name} is {each!r:.60} among lists; give each row a list, "
                "which may be empty"
            )
    counts = np.array([len(each) for each in lists], np.int64)
    name = f"the joined lists of {name}"
    values = _checked(columns.open_column([v for each in lists for v in each], name), name)
    is_matrix = len(set(counts.tolist())) == 1 and counts[0] > 1 and values.dtype.kind != "T"
    if is_matrix and np.isin(values, (0, 1)).all():
        return _from_flags(values.reshape(len(lists), -1), name)
    return Listed(values, counts)


def _from_flags(matrix: Any, name: str) -> Listed:
    """A label is the number of a column that holds 1."""
    matrix = matrix.tocsr() if issparse(matrix) else np.asarray(matrix)
    entries = matrix.data if issparse(matrix) else matrix
    if entries.dtype.kind not in "biuf" or ((entries != 0) & (entries != 1)).any():
        raise InputError(
            f"{name} is a matrix, so it must hold only 0 and 1, with a column for each label; "
            "or give a list of labels for each row"
        )
    flags = csr_array(matrix != 0)
    return Listed(flags.indices, np.diff(flags.indptr), flags.shape[1])


def _checked(column: Column, name: str) -> np.ndarray:
    if isinstance(column, Strings):
        if (is_blank := np.diff(column.offsets) == 0).any():
            raise InputError(f"row {is_blank.argmax():,} of {name} is blank; give it a label")
        return np.array(column.tolist(), np.dtypes.StringDType())
    if np.isnan(column).any():
        raise InputError(f"row {np.isnan(column).argmax():,} of {name} is NaN; give it a label")
    return column
