"""Ids as users give them, checked against the kind that an index holds."""

import numpy as np

from hashindex.errors import InputError
from hashindex.store import columns
from hashindex.strings import Column, Strings


def as_id_kind(ids: Column, id_kind: str, name: str) -> Column:
    """A file of ids that all look like numbers is read as numbers, so those suit strings too."""
    if not len(ids):
        return Strings.from_list([]) if id_kind == "str" else np.empty(0, np.int64)
    given = columns.kind_of(ids)
    if given.startswith("float"):
        raise InputError(f"{name} holds floats, which are not exact; give integers or strings")
    if given == "str" and id_kind != "str":
        raise InputError(
            f"{name} holds strings such as {id_at(ids, 0)!r}, but this index's ids are integers"
        )
    if isinstance(ids, np.ndarray) and id_kind == "str":
        return Strings.of_integers(ids)
    return ids


def id_at(ids: Column, row: int) -> int | str:
    return ids[row : row + 1].tolist()[0]


def require_distinct(ids: Column, max_bytes: int, other_remedy: str) -> None:
    if isinstance(ids, np.ndarray) and len(ids) and ids.min() < 0 and (ids == -1).any():
        raise InputError(
            f"row {(ids == -1).argmax():,} has the id -1, which marks a missing hit; choose another"
        )
    first_rows: dict[int | str, int] = {}
    for row in columns.rows_sharing_hashes(ids, max_bytes):
        value = id_at(ids, row)
        if first_rows.setdefault(value, row) != row:
            raise InputError(
                f"the id {value!r} is given twice, for rows {first_rows[value]:,} and {row:,}; "
                f"give each row its own{other_remedy}"
            )
