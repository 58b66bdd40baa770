"""JSON lines, rewritten as CSV so that the rules for tables apply to them."""

import contextlib
import csv
import io
import json
import re
from array import array
from typing import Any

from hashindex.errors import InputError
from hashindex.sources.tables.roles import ID_NAMES

START = re.compile(rb'(\s*#.*\n)*[\s\[]*\{\s*"')

_LONGEST = 2**14  # a longer value is no hash, id or attribute, so its start is refused as well
_BREAK = re.compile(r"\r\n?|\n")
# The reader of CSV takes one apostrophe off what looks like a guarded formula.
_GUARDED = re.compile(r"""((?:^|,)")(?='+[=+@-])""", re.MULTILINE)


class Records:
    """The keys of the first record are the header, which is on line 0."""

    def __init__(self, name: str) -> None:
        self._name, self._n_lines = name, 0
        self._titles: list[str] = []
        self.added_lines = array("q")  # the lines of the CSV that breaks within values add

    def restart(self, first_line: int) -> None:
        self._n_lines, self.added_lines = first_line - 1, array("q")

    def as_csv(self, text: bytes) -> bytes:
        lines, first_line, header = text.splitlines(), self._n_lines + 1, []
        self._n_lines += len(lines)
        records = self._parse(lines, first_line)
        if not self._titles:
            self._titles = list(next(filter(None, records), ()))
            header = [self._titles] * bool(self._titles)
        self._refuse_late_ids(records, first_line)
        rows: list[Any] = [record and [*map(record.get, self._titles)] for record in records]
        if max(map(len, lines), default=0) > _LONGEST:
            rows = [[value and str(value)[:_LONGEST] for value in row] for row in rows]
        out = io.StringIO()
        csv.writer(out, quoting=csv.QUOTE_ALL, lineterminator="\n").writerows(header + rows)
        table = out.getvalue()
        if table.count("\n") > len(header + rows) or "\r" in table:
            self._note_breaks(rows, first_line)
        if "\"'" in table:
            table = _GUARDED.sub(r"\1'", table)
        try:
            return table.encode("utf-8", "surrogateescape")
        except UnicodeEncodeError:
            raise InputError(
                f"{self._name} has a lone surrogate, which UTF-8 cannot hold"
            ) from None

    def _parse(self, lines: list[bytes], first_line: int) -> list[dict[str, Any]]:
        """A record for each line; an empty one for a blank line or a comment."""
        lines = [b"{}" if line.lstrip()[:1] in b"#" else line for line in lines]
        with contextlib.suppress(ValueError, RecursionError):
            records = json.loads(b"[" + b",\n".join(lines) + b"]")  # far quicker than one by one
            if len(records) == len(lines) and set(map(type, records)) <= {dict}:
                return records
        if len(lines) == 1:
            raise InputError(
                f"line {first_line:,} of {self._name} is no JSON object; put one on each line"
            )
        return [self._parse([line], number)[0] for number, line in enumerate(lines, first_line)]

    def _refuse_late_ids(self, records: list[dict[str, Any]], first_line: int) -> None:
        if not {*ID_NAMES} & {*self._titles} and (late := set().union(*records) & {*ID_NAMES}):
            line = first_line + [bool(late & record.keys()) for record in records].index(True)
            raise InputError(
                f"line {line:,} of {self._name} has the key {min(late)!r}, which the first record "
                "lacks; give it to every record"
            )

    def _note_breaks(self, rows: list[Any], first_line: int) -> None:
        for line, row in enumerate(rows, first_line):
            for _ in _BREAK.findall(" ".join(map(str, row))):
                self.added_lines.append(line + len(self.added_lines) + 1)
