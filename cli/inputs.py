"""From arguments to the library's sources and columns."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import hashindex as hi

from .status import count

if TYPE_CHECKING:
    from hashindex.sources.source import Source
    from hashindex.strings import Column

STDIN = "-"


@dataclass
class Reading:
    """The reading options, as given."""

    array: str | None
    id_column: str | None
    allow_missing_chunks: bool
    codes: bool = False
    layout: str | None = None
    bit_order: str | None = None
    column: str | None = None

    @property
    def declares_codes(self) -> bool:
        return bool(self.codes or self.layout or self.bit_order or self.column)

    def kind_of(self, argument: str, attributes: Sequence[str] = ()) -> str | None:
        """Either "vectors" or "codes", or None for bytes and booleans, which could be both."""
        from hashindex.sources.open import natural_kind

        if self.declares_codes or argument == STDIN:
            return "codes"
        return natural_kind(
            argument, array=self.array, id_column=self.id_column, attributes=attributes
        )

    def open_vectors(self, argument: str, attributes: Sequence[str] = ()) -> Source:
        return hi.open_vectors(argument, attributes=attributes, **self._array_options)

    def open_codes(self, source: Any, n_bits: int | None, strict: bool = True) -> Source:
        source = sys.stdin.buffer if source == STDIN else source
        return hi.open_codes(source, **self.code_options(n_bits, strict) | self._array_options)

    def open_for(self, index: Any, argument: str, attributes: Sequence[str] = ()) -> Source:
        """Rows to add to an index or to search it with."""
        from hashindex.sources.open import is_hex

        if is_hex(argument):
            self._check_typed_code(argument, index.n_bits)
        beside = index.hasher.intake_.beside(index.attributes) if index.hasher else []
        beside = [*beside, *attributes]
        if index.hasher is None or self.kind_of(argument, beside) == "codes":
            return self.open_codes(argument, index.n_bits)
        return self.open_vectors(argument, beside)

    def queries_for(self, index: Any, arguments: Sequence[str]) -> Iterator[Source | None]:
        """Each file, all hex arguments together, or None in the place of standard input."""
        from hashindex.sources.open import is_hex

        for argument in filter(is_hex, arguments):
            self._check_typed_code(argument, index.n_bits)
        if all(map(is_hex, arguments)):
            yield self.open_codes(list(arguments), index.n_bits)
            return
        for argument in arguments:
            yield None if argument == STDIN else self.open_for(index, argument)

    def ids(self, argument: str | None) -> hi.ColumnFile | None:
        return None if argument is None else column_file(argument, self.allow_missing_chunks)

    def attributes(
        self, arguments: Sequence[str], source: str, known: Iterable[str]
    ) -> dict[str, hi.ColumnFile] | None:
        """The index's own attributes, `known`, need not be named again."""
        columns = {}
        named = {argument.partition("=")[0].removesuffix(":text") for argument in arguments}
        for argument in [*arguments, *(name for name in known if name not in named)]:
            declared, _, file = argument.partition("=")
            name = declared.removesuffix(":text")
            if not name or name in columns:
                raise click.BadParameter(
                    f"give each attribute once, as NAME=FILE, not {argument!r}",
                    param_hint="--attribute",
                )
            if not file and not self._may_hold_columns(source):
                raise click.UsageError(
                    f"the attribute {name!r} cannot be read from {source_name(source)}; give a "
                    "table saved as a file, or name another file as --attribute NAME=FILE"
                )
            own = hi.ColumnFile(source, name, allow_missing_chunks=self.allow_missing_chunks)
            place = column_file(file, self.allow_missing_chunks) if file else own
            columns[name] = replace(place, as_text=declared != name)
        return columns or None

    def _check_typed_code(self, argument: str, n_bits: int) -> None:
        """A short argument is more often a slip, or a number meant for -k, than a small code."""
        from hashindex.sources.tables.clues import digits_of

        digits, expected = digits_of(argument), -(-n_bits // 4)
        if self.layout not in (None, "hex") or not digits.strip("0"):
            return
        if len(digits) < expected and "x" not in argument.lower():
            remedy = "if it lacks leading zeros, write them or put 0x in front"
        elif len(digits) > expected and not digits.isdecimal() and not self.bit_order:
            remedy = "give a code of the same length"
        else:
            return
        raise click.ClickException(
            f"{argument} is not a file, and has {count(len(digits), 'hex digit')} where the "
            f"index's codes of {n_bits} bits have {expected}; {remedy}"
        )

    @staticmethod
    def _may_hold_columns(source: str) -> bool:
        """A pipe can be read only once, and a file of one array has nothing beside it."""
        from hashindex.sources.detection import origin_of
        from hashindex.sources.open import is_hex

        if source == STDIN or is_hex(source) or Path(source).is_fifo():
            return False
        return origin_of(source).form not in ("npy", "vecs", "bin", "json")

    @property
    def _array_options(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("array", "id_column", "allow_missing_chunks")}

    def code_options(self, n_bits: int | None, strict: bool) -> dict[str, Any]:
        given = {key: getattr(self, key) for key in ("layout", "column", "id_column")}
        return given | {"n_bits": n_bits, "strict": strict, "bit_order": self.bit_order or "big"}


def source_name(argument: str) -> str:
    """For a message: a URL loses its credentials."""
    from hashindex.sources.io.addresses import locate

    return locate(argument).name


def own_columns(arguments: Sequence[str]) -> list[str]:
    """The attributes that are to be read from the source itself."""
    return [argument.removesuffix(":text") for argument in arguments if "=" not in argument]


def read_ids(argument: str, name: str, index: Any) -> Column:
    """Ids of the index's rows. They are read now, and once, since they may come from a pipe."""
    from hashindex.sources.tables.columns import open_column

    return open_column(column_file(argument), name, as_text=index.id_kind == "str")


def listed_ids(arguments: Sequence[str], index: Any) -> list[Any]:
    return [value if index.id_kind == "str" else click.INT(value) for value in arguments]


def column_file(argument: str, allow_missing_chunks: bool = False) -> hi.ColumnFile:
    """From FILE or FILE:COLUMN."""
    file, column = file_and_column(argument)
    place = sys.stdin.buffer if file == STDIN else file
    return hi.ColumnFile(place, column, allow_missing_chunks=allow_missing_chunks)


def file_and_column(argument: str) -> tuple[str, str | None]:
    file, _, column = argument.rpartition(":")
    if (
        file
        and (file == STDIN or Path(file).exists() or ("*" in file and "/" not in column))
        and not Path(argument).exists()
    ):
        return file, column
    return argument, None
