"""Hashes that arrive a few lines at a time."""

import io
from typing import Any

from hashindex.errors import InputError
from hashindex.sources.codes import Codes
from hashindex.sources.notation import CodeOptions
from hashindex.sources.tables.delimited import Block
from hashindex.sources.tables.layout import Purpose
from hashindex.sources.tables.roles import assign_roles
from hashindex.sources.tables.rows import codes_in, ids_in, notation_of
from hashindex.sources.tables.text import TextTable


class HashLines:
    """Learns how hashes are written from some first lines. The options are `open_codes`'s."""

    def __init__(self, text: bytes, name: str, column: Any, id_column: Any, **options: Any) -> None:
        named = [str(each) for each in (column, id_column) if each is not None]
        self._table = TextTable([io.BytesIO(text)], name, Purpose(named))
        self._roles = assign_roles(self._table, "codes", column, id_column, options["n_bits"])
        if self._roles.holds != "hashes":
            raise InputError("it holds numbers where a hash is needed")
        self._notation = notation_of(self._roles, CodeOptions(**options))

    def parse_lines(self, text: bytes, first_line: int) -> Codes:
        """Whole lines in that form, of which the first has this number."""
        roles, block = self._roles, Block(text, first_line, self._table.name)
        named = [] if roles.id_position is None else [roles.id_position]
        batch = self._table.batch_of(block, roles.row_positions + named)
        codes = self._notation.source(codes_in(self._notation, batch))
        codes.ids, codes.roles = ids_in(batch, roles) if named else None, roles
        return codes
