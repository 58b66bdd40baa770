"""From --fields to the attributes that are printed beside each id."""

import csv
from collections.abc import Iterator, Sequence
from typing import Any

from hashindex.export.fields import with_fields
from hashindex.runtime.threads import spans
from hashindex.search.records import Records, field_names, titles_after
from hashindex.store import columns

_IDS_AT_ONCE = 4_096


class ChosenFields:
    def __init__(self, index: Any, option: str | None) -> None:
        """`option` lists names as a line of CSV does, or is * for all."""
        listed = next(csv.reader((option or "").splitlines(True), skipinitialspace=True), [])
        self._index = index
        self.names = field_names(index._snapshot, None if option == "*" else listed)

    def titles(self, *fixed: str) -> list[str]:
        return titles_after(fixed, self.names)

    def after(self, fixed: Sequence[Any], ids: Any) -> Iterator[list[Any]]:
        """Batches of the fixed columns, followed by the fields of the rows with these ids."""
        return with_fields(self._index, self.names, ids, fixed)

    def of_ids(self, ids: Any) -> Iterator[list[Any]]:
        """Batches of ids and their fields. An unknown id is refused before the first."""
        known = Records(self._index._snapshot, ids).ids
        for start, stop in spans(len(known), _IDS_AT_ONCE):
            yield from self.after([columns.to_array(known[start:stop])], known[start:stop])
