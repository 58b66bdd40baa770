"""JSON lines, rewritten as CSV so that the rules for tables apply to them."""

import csv
import io
import json

from hashindex.errors import InputError


class Records:
    """The keys of the first record are the header. Each later line stays one row."""

    def __init__(self, name: str) -> None:
        self._name, self._n_lines = name, 0
        self._titles: list[str] = []

    def as_csv(self, lines: bytes) -> bytes:
        out = io.StringIO()
        writer = csv.writer(out, quoting=csv.QUOTE_ALL, lineterminator="\n")
        for line in lines.splitlines():
            self._n_lines += 1
            if not line.strip():
                out.write("\n")
                continue
            try:
                record = json.loads(line)
                if not self._titles:
                    self._titles = list(record.keys())
                    writer.writerow(self._titles)
                writer.writerow([_cell(record.get(title)) for title in self._titles])
            except (ValueError, AttributeError, RecursionError):
                raise InputError(
                    f"line {self._n_lines:,} of {self._name} is no JSON object; mend or remove it"
                ) from None
        try:
            return out.getvalue().encode("utf-8", "surrogateescape")
        except UnicodeEncodeError:
            raise InputError(
                f"{self._name} has a lone surrogate, which UTF-8 cannot hold"
            ) from None


def _cell(value: object) -> object:
    """The reader of CSV takes one apostrophe off what looks like a guarded formula."""
    is_guarded = isinstance(value, str) and value[:1] == "'" and value.lstrip("'")[:1] in (*"=+-@",)
    return f"'{value}" if is_guarded else value
