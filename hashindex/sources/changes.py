"""Notices a source that is written to while its rows are being indexed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from hashindex.errors import InputError, StorageError
from hashindex.limits import MAX_ROWS
from hashindex.sources.io.files import changed
from hashindex.sources.source import Source
from hashindex.validation import whole_number


@contextmanager
def watched(source: Source) -> Iterator[Callable[[], None]]:
    """Yields a check that the source is as it was on entry, to call before its rows are committed.

    A half-written source also shows as bad input, which is then reported by its real cause.
    """
    whole_number(source.n_rows, "the number of rows", 0, MAX_ROWS)  # before any are read
    before = source.version()

    def require_unchanged() -> None:
        try:
            is_same = source.version() == before
        except InputError:
            is_same = False
        if not is_same:
            raise changed(source.name)

    try:
        yield require_unchanged
    except InputError as error:
        try:
            require_unchanged()
        except StorageError:
            raise error from None
        raise
