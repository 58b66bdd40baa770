"""What a column's title, or a field of text, suggests that the column holds."""

import re
from collections.abc import Sequence

from hashindex.errors import InputError

# The usual titles of ids, the likeliest first.
ID_NAMES = (
    *("id", "ids", "docid", "documentid", "key", "path", "filepath", "file", "filename", "name"),
    *("image", "url", "uuid"),
)
LABEL_NAMES = ("labels", "label", "class", "category", "target")
NO_IDS = (0, "0", "none")  # as `id_column`

_ID_ENDING = re.compile(r"(?i:[\W_](id|key|path|file|filename|url))$|[a-z](Id|ID|Path|File|Url)$")
_HASH_NAME = re.compile(r"\w*(hash|hex|pdq|fingerprint|digest)\w*|(binary)?codes?|bits")
_VECTOR_NAME = re.compile(r"\w*(emb|vec|feat|descriptor)\w*")
_DIGITS = re.compile(r'[\s"]*(?:hash=)?(?:0x)?([0-9a-f]+|-[0-9]+)[\s"]*', re.IGNORECASE)
_LISTED_COLUMNS = 30


def plain(title: str) -> str:
    """A title without its letter case and punctuation."""
    return re.sub(r"[\W_]", "", title).casefold()


def names_hashes(title: str) -> bool:
    return bool(_HASH_NAME.fullmatch(plain(title)))


def names_vectors(title: str) -> bool:
    return bool(_VECTOR_NAME.fullmatch(plain(title)))


def id_columns(titles: Sequence[str]) -> list[int]:
    """The column with the likeliest of the usual titles, or else all such as `image_id`."""
    names = list(map(plain, titles))
    usual = [names.index(name) for name in ID_NAMES if name in names]
    return usual[:1] or [i for i, title in enumerate(titles) if _ID_ENDING.search(title.strip())]


def digits_of(field: str) -> str:
    """The digits of a code that is written as text, or "" if the field is none."""
    return found[1] if (found := _DIGITS.fullmatch(field)) else ""


def is_hashlike(field: str) -> bool:
    """Whether a field has too many digits to be a word or an everyday number."""
    return len(digits := digits_of(field)) >= (15 if digits.isdecimal() else 8)


def column_number(wanted: str | int, titles: Sequence[str], name: str) -> int:
    """The position of a column that is given by its title, or by its number from 1."""
    if isinstance(wanted, str):
        is_exact = wanted in titles
        names, key = (titles, wanted) if is_exact else (list(map(plain, titles)), plain(wanted))
        if key and names.count(key) > 1:
            raise InputError(f"{name} has several columns named {wanted!r}; give a number")
        if key and key in names:
            return names.index(key)
    if str(wanted).isdecimal() and 1 <= int(wanted) <= len(titles):
        return int(wanted) - 1
    raise InputError(f"{name} has no column {wanted!r}; it has {column_list(titles)}")


def column_list(titles: Sequence[str]) -> str:
    if not any(titles):
        return f"columns 1 to {len(titles)}, without names"
    more = f" and {len(titles) - _LISTED_COLUMNS:,} more" * (len(titles) > _LISTED_COLUMNS)
    return ", ".join(map(repr, titles[:_LISTED_COLUMNS])) + more
