"""JSON lines, rewritten as CSV so that the rules for tables apply to them."""

import json
import re
from array import array

from hashindex.errors import InputError
from hashindex.sources.tables import ID_NAMES

START = re.compile(rb'(\s*#.*\n)*[\s\[]*\{\s*"')

_LONGEST = 2**14  # a longer value is no hash, id or attribute, so its start is refused as well
_BREAK = re.compile(r"\r\n?|\n")


class Records:
    """The keys of the first record are the header, which is on line 0."""

    def __init__(self, name: str) -> None:
        self._name, self._n_lines = name, 0
        self._titles: list[str] = []
        self.added_lines = array("q")  # the lines of the CSV that breaks within values add

    def as_csv(self, lines: bytes) -> bytes:
        rows = []
        for line in lines.splitlines():
            self._n_lines += 1
            if not line.strip() or line.lstrip().startswith(b"#"):
                rows.append("")
                continue
            record = self._parse(line)
            if not self._titles:
                self._titles = list(record)
                rows.append(",".join(map(_cell, record)))
            rows.append(row := ",".join([_cell(record.get(title)) for title in self._titles]))
            for _ in _BREAK.findall(row):
                self.added_lines.append(self._n_lines + len(self.added_lines) + 1)
        try:
            return "\n".join([*rows, ""]).encode("utf-8", "surrogateescape")
        except UnicodeEncodeError:
            raise InputError(
                f"{self._name} has a lone surrogate, which UTF-8 cannot hold"
            ) from None

    def _parse(self, line: bytes) -> dict[str, object]:
        try:
            record = json.loads(line)
            new = record.keys() - self._titles
        except (ValueError, AttributeError, RecursionError):
            raise InputError(
                f"line {self._n_lines:,} of {self._name} is no JSON object; put one on each line"
            ) from None
        if (
            new
            and self._titles
            and (ids := new & {*ID_NAMES})
            and not {*ID_NAMES} & {*self._titles}
        ):
            raise InputError(
                f"line {self._n_lines:,} of {self._name} has the key {ids.pop()!r}, which the "
                "first record lacks; give it to every record"
            )
        return record


def _cell(value: object) -> str:
    if value is None:
        return ""
    text = str(value)[:_LONGEST]
    # The reader of CSV takes one apostrophe off what looks like a guarded formula.
    is_guarded = text[:1] == "'" and text.lstrip("'").startswith(("=", "+", "-", "@"))
    return '"' + "'" * is_guarded + text.replace('"', '""') + '"'
