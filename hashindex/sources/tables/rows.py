"""The vectors or codes in a table's columns, and their ids."""

import threading
from collections.abc import Iterator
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
from hashindex.sources.tables.table import Batch
from hashindex.sources.tables.values import checked_strings, integers_or_strings
from hashindex.strings import Column, Strings


def table_matrix(roles: Roles) -> Matrix:
    """Rows of numbers. Parquet's are decoded as they are read, and any others now."""
    table, numbers = roles.table, _Numbers(roles)
    matrix: Matrix
    if isinstance(table, Parquet):
        matrix = _ParquetMatrix(table, roles.row_positions, numbers)
        if roles.id_position is not None:
            (ids,) = table.columns([roles.id_position])
            matrix.ids = arrow.to_column(ids.chunks, f"the ids in {table.name}")
    else:
        scan, spool = _Scan(roles), Spool(numbers.dtype, may_spill=table.is_text)
        for batch in scan:
            spool.append(numbers.of(batch))
        matrix = MemoryMatrix(spool.finish().reshape(scan.n_rows, numbers.width), table.name)
        matrix.ids = scan.ids()
    if roles.holds == "dimensions" and any(table.titles):
        matrix.dimension_titles = tuple(table.titles[i] for i in roles.row_positions)
    matrix.roles = roles
    return matrix


def table_codes(roles: Roles, options: CodeOptions) -> Codes:
    """Hashes that are written as text are parsed now."""
    head = roles.table.head[roles.row_positions[0]]
    if roles.holds != "hashes" or (pa.types.is_integer(head.type) and not roles.table.is_text):
        return Codes(table_matrix(roles), options.n_bits, options.layout, options.bit_order)
    notation, scan, spool = notation_of(roles, options), _Scan(roles), Spool(np.uint8)
    for batch in scan:
        spool.append(notation.parse(arrow.to_strings(batch.columns[0]), batch.place))
    return notation.source(spool.finish(), scan.ids(), roles)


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


class _Scan:
    """One pass over the rows' columns, which collects the ids on its way."""

    def __init__(self, roles: Roles) -> None:
        self._roles, self._ids, self.n_rows = roles, StringSpool(), 0

    def __iter__(self) -> Iterator[Batch]:
        roles = self._roles
        has_ids = roles.table.is_text and roles.id_position is not None
        for batch in roles.table.batches(roles.row_positions + [roles.id_position or 0] * has_ids):
            if has_ids:
                self._ids.append(ids_in(batch, roles))
            self.n_rows += len(batch.columns[0])
            yield batch._replace(columns=batch.columns[: len(roles.row_positions)])

    def ids(self) -> Column | None:
        table, position = self._roles.table, self._roles.id_position
        if position is None:
            late = (
                {*table.titles[len(table.head) :]} & {*ID_NAMES} if self._roles.is_guessed else ()
            )
            if late:
                raise InputError(
                    f"{table.name} has the key {min(late)!r}, which its first records lack; give "
                    "it to every record"
                )
            return None
        name = f"the ids in {table.name}"
        if table.is_text:
            return integers_or_strings(checked_strings(self._ids.finish(), name))
        return arrow.to_column(table.columns([position])[0].chunks, name)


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
        if self.dtype.kind == "i":
            return strings.cast(pa.int64())
        return text_values.floats(strings, self._has_commas)

    def _values(self, values: Any, batch: Batch, per_row: int) -> np.ndarray:
        arrow.require_values(values, batch.place, per_row)
        if arrow.is_text(values.type):
            try:
                values = self._parsed(values)
            except pa.ArrowInvalid:
                low, high = 0, len(values)  # halved until the first bad value stands alone
                while high - low > 1:
                    try:
                        self._parsed(values[low : (middle := (low + high) // 2)])
                        low = middle
                    except pa.ArrowInvalid:
                        high = middle
                value = arrow.to_strings(values[low:high]).tolist()[0]
                raise InputError(
                    f"{batch.place(low // per_row)} holds {value[:40]!r}, which is no "
                    f"{'byte or bit of a code' if self.dtype.kind == 'i' else 'number'}; "
                    "mend or remove it"
                ) from None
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
        return {**vars(self), "_cursors": None, "ids": None, "roles": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _cursors=threading.local())

    def read(self, start: int, stop: int) -> np.ndarray:
        rows = np.empty((stop - start, self.shape[1]), self.dtype)
        if start == stop:
            return rows
        first, held, batches = vars(self._cursors).pop("place", (stop, rows[:0], None))
        if first > start or (group := self._table.group_start(start)) > first + len(held):
            group, size = self._table.group_start(start), rows_within(BATCH_BYTES, self.row_bytes)
            first, held, batches = (
                group,
                rows[:0],
                self._table.batches(self._positions, group, size),
            )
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
