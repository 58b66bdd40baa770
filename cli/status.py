"""What goes to stderr while a verb works."""

import contextlib
import logging
import sys
import time
from collections.abc import Iterator
from typing import Any

import click

from hashindex.runtime.progress import Progress, no_progress

_QUIET_SECONDS = 0.5  # work that ends sooner shows no bar, and does not import tqdm


class _CompileNotice(logging.Handler):
    said = False

    def emit(self, record: logging.LogRecord) -> None:
        if not self.said:
            self.said = True
            from tqdm import tqdm  # which prints above a bar, and draws the bar again

            notice = "Compiling kernels, once for this machine; `hashindex compile` does them all."
            tqdm.write(notice, sys.stderr)


@contextlib.contextmanager
def _listening(name: str, handler: logging.Handler) -> Iterator[None]:
    logger = logging.getLogger(name)
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def compile_notice() -> contextlib.AbstractContextManager[None]:
    return _listening("hashindex.compile", _CompileNotice())


@contextlib.contextmanager
def build_notices() -> Iterator[list[logging.LogRecord]]:
    """What the library says of a build, kept until the progress bars are gone."""
    from logging.handlers import BufferingHandler

    handler = BufferingHandler(sys.maxsize)
    with _listening("hashindex.build", handler):
        yield handler.buffer


class _Bars:
    """One bar at a time, for the stage under way."""

    def __init__(self) -> None:
        self._started = time.monotonic()
        self._stage = ""
        self._bar: Any = None

    def __call__(self, stage: str, done: int, total: int) -> None:
        if time.monotonic() - self._started < _QUIET_SECONDS:
            return
        if self._bar is None or stage != self._stage:
            from tqdm import tqdm

            self.close()
            self._stage = stage
            self._bar = tqdm(
                desc=stage, total=total, initial=done, unit="", unit_scale=total > 9999, leave=False
            )
        self._bar.total = total
        self._bar.update(done - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


@contextlib.contextmanager
def progress_bars(prints_rows: bool = False) -> Iterator[Progress]:
    """Progress on a terminal, unless the verb prints rows there, which show it well enough."""
    if not sys.stderr.isatty() or (prints_rows and sys.stdout.isatty()):
        yield no_progress
        return
    with contextlib.closing(_Bars()) as bars:
        yield bars


def report(message: str) -> None:
    click.echo(message, err=True)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
