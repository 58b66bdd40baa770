"""Chooses the columns of a table by their titles: in text, in Parquet and in data frames."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from hashindex.errors import InputError

ID_NAMES = ("id", "ids", "key", "path", "filepath", "file", "filename", "name", "image", "url")
NO_IDS = (0, "0", "none")  # as `id_column`

_ID_ENDING = re.compile(r"(?i:[\W_](id|key|path|file|filename|url))$|[a-z](Id|ID|Path|File|Url)$")
_HASH_NAME = re.compile(r"\w*(hash|hex|pdq|fingerprint|digest)\w*|(binary)?codes?|bits")
_VECTOR_NAME = re.compile(r"\w*(emb|vec|feat|descriptor)\w*")
_LISTED_COLUMNS = 30


class Table(NamedTuple):
    """Where a source's ids came from. Titles are empty in a table without a header."""

    titles: Sequence[str]
    id_position: int | None
    is_guessed: bool  # or else the user chose the column

    @property
    def id_title(self) -> str | None:
        return (
            None if self.id_position is None or not self.titles else self.titles[self.id_position]
        )

    @property
    def is_titled_id(self) -> bool:
        return plain(self.id_title or "") in ID_NAMES


def plain(title: str) -> str:
    """A title without its letter case and punctuation."""
    return re.sub(r"[\W_]", "", title).casefold()


def names_hashes(title: str) -> bool:
    return bool(_HASH_NAME.fullmatch(plain(title)))


def id_column_in(titles: Sequence[str]) -> int | None:
    """The one with the likeliest of the usual titles, or else the only one such as `image_id`."""
    names = list(map(plain, titles))
    endings = [i for i, title in enumerate(titles) if _ID_ENDING.search(title.strip())]
    usual = (names.index(name) for name in ID_NAMES if name in names)
    return next(usual, endings[0] if len(endings) == 1 else None)


def title_for(role: str) -> str:
    """The column that a role such as "ids" or "attribute 'year'" reads by default."""
    return plain(role.removeprefix("attribute "))


def column_number(wanted: str | int, titles: Sequence[str], n_fields: int, name: str) -> int:
    """The position of a column that is given by its name, or by its number from 1."""
    for names, key in ((list(titles), wanted), (list(map(plain, titles)), plain(str(wanted)))):
        if isinstance(wanted, str) and key in names:
            if names.count(key) > 1:
                raise InputError(f"{name} has several columns named {wanted!r}; give a number")
            return names.index(key)
    if str(wanted).isdecimal() and 1 <= int(wanted) <= n_fields:
        return int(wanted) - 1
    raise InputError(f"{name} has no column {wanted!r}; it has {column_list(titles, n_fields)}")


def column_list(titles: Sequence[str], n_fields: int) -> str:
    listed = ", ".join(map(repr, titles[:_LISTED_COLUMNS]))
    more = f" and {len(titles) - _LISTED_COLUMNS:,} more" * (len(titles) > _LISTED_COLUMNS)
    return listed + more or f"columns 1 to {n_fields}, without names"


def typed_columns(
    name: str,
    titles: Sequence[str],
    lists: Sequence[int],
    wanted: str | int | None,
    id_column: str | int | None,
) -> tuple[list[int], Table]:
    """The columns that could hold the rows, and that of the ids. `lists` hold lists of numbers."""
    if wanted is not None:
        found = [column_number(wanted, titles, len(titles), name)]
    else:
        found = [i for i in lists if _VECTOR_NAME.fullmatch(plain(titles[i]))]
        found = found or sorted({*lists, *(i for i, t in enumerate(titles) if names_hashes(t))})
    if id_column is None:
        position = id_column_in(["" if i in found else title for i, title in enumerate(titles)])
        position = position if len(titles) > 1 else None
    elif id_column not in NO_IDS:
        position = column_number(id_column, titles, len(titles), name)
    else:
        position = None
    others = [i for i in range(len(titles)) if i != position]
    return found or others, Table(titles, position, id_column is None)


def several_columns(name: str, titles: Sequence[str]) -> InputError:
    return InputError(
        f"{name} has several columns; choose the one that holds a whole vector or hash with "
        f"array= (--array): {column_list(titles, len(titles))}"
    )
