"""A table of any format, as batches of Arrow columns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from hashindex.errors import InputError
from hashindex.runtime.threads import run_tasks, thread_count
from hashindex.sources.io.spool import ArrowSpool
from hashindex.sources.tables.arrow import joined
from hashindex.sources.tables.clues import column_list

HEAD_ROWS = 100

_MOST_THREADS = 4  # each holds a few batches' worth of memory


class Batch(NamedTuple):
    """Some rows of the wanted columns."""

    columns: list[Any]  # Arrow arrays
    place: Callable[[int], str]  # names a row in a message, as "line 3 of a.csv"


class Table(ABC):
    """Columns are known by their position, since titles may be blank or repeated."""

    name: str
    titles: list[str]
    head: list[Any]  # the first rows of each column, by which the columns get their roles
    index_positions: Sequence[int] = ()  # the levels of what was a pandas index
    attribute_positions: Sequence[int] = ()  # the columns that are known to be wanted later
    is_text = False  # whether a string may stand for an integer or a date
    is_untyped = False  # whether every value is a string
    has_decimal_commas = False  # whether 1,5 may be a number

    @abstractmethod
    def batches(self, positions: Sequence[int]) -> Iterator[Batch]:
        """Every row of these columns."""

    def load(self) -> None:  # noqa: B027
        """Do what is needed for all the titles to be known."""

    def columns(self, positions: Sequence[int]) -> list[Any]:
        """Whole columns as chunked arrays, which lie in a temporary file if they are large."""
        spool = ArrowSpool()
        for batch in self.batches(positions):
            spool.append(dict(zip(positions, batch.columns, strict=True)))
        parts = spool.finish()
        return [joined([part[i] for part in parts] or [self.head[i]]) for i in positions]


def in_parallel(tasks: Iterable[Callable[[], Any]], is_light: bool = False) -> Iterator[Any]:
    """Light tasks run inline: their bytes would take longer to reach another core's cache."""
    return run_tasks(tasks, 1 if is_light else min(thread_count(None), _MOST_THREADS))


def rows_from(first: int, name: str) -> Callable[[int], str]:
    return lambda row: f"row {first + row:,} of {name}"


def require_same_titles(shard: str, titles: Sequence[str], expected: Sequence[str]) -> None:
    if list(titles) != list(expected):
        raise InputError(
            f"{shard} has {column_list(titles)}, where the first shard has "
            f"{column_list(expected)}; give shards with the same columns"
        )


def pandas_index(schema: Any) -> tuple[list[str], list[int], range | None]:
    """A schema's titles, and which columns were a pandas index.

    pandas stores evenly spaced integers as a range, which is returned as one more column.
    """
    titles, indexes = schema.names, (schema.pandas_metadata or {}).get("index_columns", [])
    index = indexes[0] if len(indexes) == 1 else None
    if isinstance(index, dict) and index["name"]:
        counted = range(index["start"], index["stop"], index["step"])
        return [*titles, str(index["name"])], [len(titles)], counted
    positions = [titles.index(each) for each in indexes if each in titles]
    return ["" if title == "__index_level_0__" else title for title in titles], positions, None
