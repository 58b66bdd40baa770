"""The vectors or codes in a table's columns, and their ids."""

import threading
from bisect import bisect
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hashindex.errors import InputError
from hashindex.runtime.memory import rows_within
from hashindex.sources.codes import Codes
from hashindex.sources.io.addresses import common_location, common_stamp
from hashindex.sources.io.spool import Spool, StringSpool
from hashindex.sources.matrix import Matrix, MemoryMatrix
from hashindex.sources.notation import CodeOptions, Notation
from hashindex.sources.tables import arrow, text_values
from hashindex.sources.tables.clues import ID_NAMES, names_hashes
from hashindex.sources.tables.parquet import BATCH_BYTES, Parquet
from hashindex.sources.tables.roles import Roles
from hashindex.sources.tables.table import Batch, in_parallel
from hashindex.sources.tables.values import checked_strings, integers_or_strings
from hashindex.sources.vectors import Vectors
from hashindex.strings import Column, Strings


def table_vectors(roles: Roles) -> Vectors:
    matrix, ids = _matrix(roles)
    vectors, titles = Vectors(matrix), roles.table.titles
    vectors.ids, vectors.roles = ids, roles
    if roles.holds == "dimensions" and any(titles):
        vectors.dimension_titles = tuple(titles[i] for i in roles.row_positions)
    return vectors


def table_codes(roles: Roles, options: CodeOptions) -> Codes:
    """Hashes that are written as text are parsed now."""
    head = roles.table.head[roles.row_positions[0]]
    if roles.holds != "hashes" or (pa.types.is_integer(head.type) and not roles.table.is_text):
        matrix, ids = _matrix(roles)
        codes = Codes(matrix, options.n_bits, options.layout, options.bit_order)
    else:
        notation = notation_of(roles, options)
        parsed, _, ids = _scan(roles, partial(codes_in, notation), Spool(np.uint8))
        codes = notation.source(parsed)
    codes.ids, codes.roles = ids, roles
    return codes


def natural_kind_of(roles: Roles) -> str | None:
    """See `natural_kind`."""
    title = roles.table.titles[roles.row_positions[0]]
    if roles.holds == "hashes" or (roles.holds == "bytes" and names_hashes(title)):
        return "codes"
    dtype = _Numbers(roles).dtype
    return None if dtype.itemsize == 1 or dtype == np.uint64 else "vectors"


def notation_of(roles: Roles, options: CodeOptions) -> Notation:
    table, (position,) = roles.table, roles.row_positions
    head = arrow.bare(table.head[position])
    if pa.types.is_integer(head.type) or pa.types.is_decimal(head.type):
        options = options._replace(layout=options.layout or "integers")
    elif not (arrow.is_text(head.type) or head.null_count == len(head)):
        raise InputError(f"column {position + 1} of {table.name} holds {head.type}, not hashes")
    sample = arrow.to_strings(head).tolist()
    if not any(table.titles) and sample[:1] == ["0"] and len(min(sample[1:4] or [""], key=len)) > 7:
        raise InputError(
            f"line 1 of {table.name} could be pandas' header or a code of zero; remove it, or "
            "write the code with all its digits"
        )
    return Notation(table.name, sample, options)


def codes_in(notation: Notation, batch: Batch) -> np.ndarray:
    return notation.parse(arrow.to_strings(batch.columns[0]), batch.place)


def ids_in(batch: Batch, roles: Roles) -> Strings:
    """The batch's last column as text, in which no id may be blank."""
    ids = arrow.to_strings(batch.columns[-1])
    if (is_blank := ids.offsets[1:] == ids.offsets[:-1]).any():
        raise InputError(
            f"{batch.place(int(is_blank.argmax()))} has no id in the column "
            f"{roles.id_title or (roles.id_position or 0) + 1!r}; give it one, or choose another "
            "column or none with id_column= (--id-column)"
        )
    return ids


def _matrix(roles: Roles) -> tuple[Matrix, Column | None]:
    """Rows of numbers, and their ids. Parquet's are decoded as they are read, any others now."""
    table, numbers = roles.table, _Numbers(roles)
    if isinstance(table, Parquet):
        return _ParquetMatrix(table, roles.row_positions, numbers), _typed_ids(roles)
    rows, n_rows, ids = _scan(roles, numbers.of, Spool(numbers.dtype, table.is_text))
    return MemoryMatrix(rows.reshape(n_rows, numbers.width), table.name), ids


def _scan(
    roles: Roles, convert: Callable[[Batch], np.ndarray], rows: Spool
) -> tuple[np.ndarray, int, Column | None]:
    """One pass over the rows' columns. Returns their values, flat, their number and their ids."""
    table, positions, ids, n_rows = roles.table, roles.row_positions, StringSpool(), 0
    named = [roles.id_position] if table.is_text and roles.id_position is not None else []

    def read(batch: Batch) -> tuple[Strings | None, np.ndarray]:
        own = Batch(batch.columns[: len(positions)], batch.place)
        return ids_in(batch, roles) if named else None, convert(own)

    tasks = (partial(read, batch) for batch in table.batches(positions + named))
    for names, part in in_parallel(tasks, is_light=roles.holds == "hashes"):
        rows.append(part)
        n_rows += len(part)
        if named:
            ids.append(names)
    if named:
        checked = checked_strings(ids.finish(), f"the ids in {table.name}")
        return rows.finish(), n_rows, integers_or_strings(checked)
    if roles.is_guessed and (late := {*table.titles[len(table.head) :]} & {*ID_NAMES}):
        raise InputError(
            f"{table.name} has the key {min(late)!r}, which its first records lack; give it to "
            "every record"
        )
    return rows.finish(), n_rows, _typed_ids(roles)


def _typed_ids(roles: Roles) -> Column | None:
    if roles.id_position is None:
        return None
    (ids,) = roles.table.columns([roles.id_position])
    return arrow.to_column(ids.chunks, f"the ids in {roles.table.name}")


class _Numbers:
    """Turns batches into rows of the width and the type of the table's first."""

    def __init__(self, roles: Roles) -> None:
        table, self._holds = roles.table, roles.holds
        head = [table.head[position] for position in roles.row_positions]
        self._has_commas = table.has_decimal_commas and text_values.has_decimal_commas(
            [value for column in head[:8] for value in arrow.to_strings(column).tolist() if value]
        )
        first = [arrow.bare(column).drop_null()[:1] for column in head]
        self.width = len(head)
        if self._holds in ("lists", "bytes"):
            lengths = self._items(first[0])[0]
            self.width = int(lengths[0]) if len(lengths) else getattr(first[0].type, "list_size", 0)
            first = [self._items(first[0])[1]]
        may_widen = roles.kind == "vectors" and first[0].type == pa.int64()  # in later rows
        if table.is_text or may_widen or any(arrow.is_text(each.type) for each in first):
            is_codes = roles.kind == "codes" and not pa.types.is_floating(first[0].type)
            self.dtype = np.dtype(np.int64 if is_codes else np.float64)
        elif all(arrow.is_number(each.type) for each in first):
            self.dtype = np.result_type(*{arrow.as_numpy(each).dtype for each in first})
        else:
            raise InputError(f"the chosen columns of {table.name} do not hold numbers")

    def of(self, batch: Batch) -> np.ndarray:
        columns = list(map(arrow.bare, batch.columns))
        if not len(columns[0]):
            return np.empty((0, self.width), self.dtype)
        if self._holds not in ("lists", "bytes"):
            return np.stack([self._values(each, batch, 1) for each in columns]).T.copy()
        arrow.require_values(columns[0], batch.place)
        lengths, items = self._items(columns[0])
        if len(wrong := np.flatnonzero(lengths != self.width)):
            raise InputError(
                f"{batch.place(wrong[0])} has {lengths[wrong[0]]:,} values, and the first row "
                f"{self.width:,}; give rows of one length"
            )
        return self._values(items, batch, self.width).reshape(len(lengths), self.width)

    def _items(self, values: Any) -> tuple[np.ndarray, Any]:
        """The length of each row, and all their values."""
        if arrow.is_bytes(values.type):
            strings = arrow.to_strings(values)
            flat = strings.text[strings.offsets[0] : strings.offsets[-1]]
            return np.diff(strings.offsets), arrow.from_column(flat)
        if arrow.is_text(values.type):  # as JSON, NumPy or PostgreSQL prints a list
            values = pc.replace_substring(pc.ascii_trim(values, "[]{} \n"), ",", " ")
            values = pc.ascii_split_whitespace(values)
        if not arrow.is_list(values.type):
            raise InputError(f"a column of lists also holds {values.type}; give only lists")
        return arrow.as_numpy(pc.list_value_length(values)), values.flatten()

    def _parsed(self, strings: Any) -> Any:
        """None if a value is no number."""
        with suppress(pa.ArrowInvalid):
            if self.dtype.kind == "i":
                return strings.cast(pa.int64())
            return text_values.floats(strings, self._has_commas)
        return None

    def _values(self, values: Any, batch: Batch, per_row: int) -> np.ndarray:
        arrow.require_values(values, batch.place, per_row)
        if arrow.is_text(values.type) and (values := self._parsed(text := values)) is None:
            bad = bisect(range(len(text)), False, key=lambda n: self._parsed(text[: n + 1]) is None)
            value = arrow.to_strings(text[bad : bad + 1]).tolist()[0]
            raise InputError(
                f"{batch.place(bad // per_row)} holds {value[:40]!r}, which is no "
                f"{'byte or bit of a code' if self.dtype.kind == 'i' else 'number'}; "
                "mend or remove it"
            )
        found = arrow.as_numpy(values) if arrow.is_number(values.type) else np.empty(0, object)
        if not np.can_cast(found.dtype, self.dtype):
            raise InputError(
                f"{batch.place(0)} and those after it hold {values.type}, and the first rows "
                f"{self.dtype}; give rows of one type"
            )
        return found.astype(self.dtype, copy=False)


class _ParquetMatrix(Matrix):
    """A row group can be far larger than memory and can be decoded only from its start, so each
    thread keeps its place in the file between reads."""

    scratch_bytes = 4 * BATCH_BYTES

    def __init__(self, table: Parquet, positions: list[int], numbers: _Numbers) -> None:
        self._table, self._positions, self._numbers = table, positions, numbers
        self._titles = [table.titles[position] for position in positions]
        self.name = f"{table.name}:{self._titles[0]}" if len(positions) == 1 else table.name
        self.shape, self.dtype = (table.n_rows, numbers.width), numbers.dtype
        self._cursors = threading.local()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_cursors": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _cursors=threading.local())

    def read(self, start: int, stop: int) -> np.ndarray:
        rows = np.empty((stop - start, self.shape[1]), self.dtype)
        if start == stop:
            return rows
        first, held, batches = vars(self._cursors).pop("place", (stop, rows[:0], None))
        if first > start or self._table.group_start(start) > first + len(held):
            first, size = self._table.group_start(start), rows_within(BATCH_BYTES, self.row_bytes)
            held, batches = rows[:0], self._table.batches(self._positions, first, size)
        while True:
            low, high = max(start, first), min(stop, first + len(held))
            if low < high:
                rows[low - start : high - start] = held[low - first : high - first]
            if high == stop:
                break
            first, held = first + len(held), self._numbers.of(next(batches))
        self._cursors.place = first, held, batches
        return rows

    def take(self, rows: np.ndarray, max_rows: int) -> np.ndarray:
        return super().take(rows, min(max_rows, rows_within(BATCH_BYTES, self.row_bytes)))

    def fingerprint(self) -> str:
        return f"{' '.join(self._titles)} {common_stamp(self._table.files)}"

    def version(self) -> str:
        return " ".join(file.require_unchanged() for file in self._table.files)

    def location(self) -> dict[str, Any]:
        array = self._titles[0] if len(self._titles) == 1 else self._titles
        return common_location(self._table.files) | {"array": array, "id_column": 0}
