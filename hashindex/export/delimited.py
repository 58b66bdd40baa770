"""Columns of numbers and strings as TSV, CSV or JSON lines."""

import json
from collections.abc import Iterator, Sequence

import numpy as np

from hashindex.export.fields import Field
from hashindex.kernels.text import formatting
from hashindex.runtime.memory import rows_within
from hashindex.runtime.threads import spans
from hashindex.store import kinds
from hashindex.strings import Strings

_STYLES = {"tsv": formatting.TSV, "csv": formatting.CSV, "jsonl": formatting.JSON}
_DELIMITERS = {"tsv": "\t", "csv": ","}
_ROWS_AT_ONCE = 8_192  # so that the text stays in the processor's cache
_TEXT_BYTES_AT_ONCE = 2**20


def header(names: Sequence[str], form: str) -> bytes:
    """The first line of the output; JSON lines have none.

    Args:
        names: The titles of the columns.
        form: "tsv", "csv" or "jsonl".
    """
    if form == "jsonl":
        return b""
    return b"".join(lines(names, [Strings.from_list([name]) for name in names], form))


def lines(
    names: Sequence[str], columns: Sequence[np.ndarray | Strings | Field], form: str
) -> Iterator[memoryview]:
    """The rows as UTF-8, in pieces of whole lines.

    Args:
        names, form: As for `header`.
        columns: Numbers, strings or attributes, one column for each name, all of one length.
    """
    if form == "jsonl":
        punctuation = [f"{',' if i else '{'}{json.dumps(name)}:" for i, name in enumerate(names)]
        punctuation += ["}\n", "null"]
    else:
        punctuation = ["", *[_DELIMITERS[form]] * (len(names) - 1), "\n", ""]
    between, null = Strings.from_list(punctuation), -(len(punctuation) - 1)
    for start, stop in spans(len(columns[0]), _rows_at_once(columns)):
        # A field is an integer, or the number of a string in the pool.
        pool, styles = [between], np.full(len(columns), formatting.INTEGER)
        fields = np.empty((len(columns), stop - start), np.int64)
        for i, whole in enumerate(columns):
            column = whole[start:stop]
            if isinstance(column, np.ndarray) and column.dtype.kind in "iu":
                fields[i] = column
                continue
            fields[i] = np.arange(stop - start) + sum(map(len, pool))
            strings, styles[i] = _as_text(column, form)
            pool.append(strings)
            if isinstance(column, Field) and column.values.present is not None:
                fields[i, ~column.values.present] = null
        offsets, text = _joined(pool)
        row_bytes = len(between.text) + 20 * len(columns)
        out = np.empty((stop - start) * row_bytes + 6 * len(text), np.uint8)
        yield out[: formatting.format_rows(fields, styles, offsets, text, out)].data


def _rows_at_once(columns: Sequence[np.ndarray | Strings | Field]) -> int:
    longest_row = 0
    for each in columns:
        column = each.values.column if isinstance(each, Field) else each
        if isinstance(column, Strings):
            longest_row += int(np.diff(column.offsets).max(initial=0))
        elif column.dtype == object:
            longest_row += max(map(len, column), default=0)
    return min(_ROWS_AT_ONCE, rows_within(_TEXT_BYTES_AT_ONCE, longest_row))


def _as_text(column: np.ndarray | Strings | Field, form: str) -> tuple[Strings, int]:
    if isinstance(column, Field):
        is_json = form == "jsonl" and column.kind in (kinds.TAGS, kinds.JSON)
        if is_json or column.is_number:
            return column.text(as_ascii=True), formatting.VERBATIM
        column = column.text()
    if isinstance(column, np.ndarray) and column.dtype.kind == "f":
        return Strings.from_list(column.astype(str).tolist()), formatting.VERBATIM
    strings = column if isinstance(column, Strings) else Strings.from_list(column.tolist())
    if form == "jsonl":
        try:
            str(strings.text[strings.offsets[0] : strings.offsets[-1]].data, "utf-8")
        except UnicodeDecodeError:  # JSON holds a file name that is not UTF-8 only as escapes
            return Strings.from_list(list(map(json.dumps, strings.tolist()))), formatting.VERBATIM
    return strings, _STYLES[form]


def _joined(pool: list[Strings]) -> tuple[np.ndarray, np.ndarray]:
    lengths = np.concatenate([[0], *(np.diff(strings.offsets) for strings in pool)])
    texts = [strings.text[strings.offsets[0] : strings.offsets[-1]] for strings in pool]
    return np.cumsum(lengths), np.concatenate(texts)
