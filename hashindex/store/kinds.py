"""The kinds of attribute, and how each is stored."""

from typing import NamedTuple

DAY_NS = 86_400 * 10**9


class Kind(NamedTuple):
    name: str  # as the manifest and `Index.attributes` give it
    stored_as: str  # the kind of its column
    holds: str  # for messages
    is_indexed: bool = True  # whether a large segment lists the rows of each value
    tick_ns: int = 0  # dates and times are counted from 1970 in these units
    is_utc: bool = False


INT = Kind("int", "int", "numbers")
FLOAT = Kind("float", "float", "numbers")
FLOAT32 = Kind("float32", "float32", "numbers")
BOOL = Kind("bool", "bool", "booleans", is_indexed=False)  # a scan reads less than a list would
TEXT = Kind("str", "str", "strings")
TAGS = Kind("tags", "str", "lists of tags")  # each tag is followed by a NUL
JSON = Kind("json", "str", "JSON", is_indexed=False)
DATE = Kind("date", "int", "dates", tick_ns=DAY_NS)
NULL = Kind("null", "bool", "only nulls", is_indexed=False)  # until a value settles the kind
TIMESTAMPS = (
    Kind("timestamp", "int", "timestamps", tick_ns=1_000),
    Kind("timestamp[ns]", "int", "timestamps", tick_ns=1),
    Kind("timestamp[utc]", "int", "timestamps", tick_ns=1_000, is_utc=True),
    Kind("timestamp[ns, utc]", "int", "timestamps", tick_ns=1, is_utc=True),
)
KINDS = {
    kind.name: kind
    for kind in (INT, FLOAT, FLOAT32, BOOL, TEXT, TAGS, JSON, DATE, NULL, *TIMESTAMPS)
}
