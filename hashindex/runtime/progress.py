"""The progress callback."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Called on the caller's thread with a stage's name, the work done and the stage's total."""


def no_progress(stage: str, done: int, total: int) -> None:
    """The default callback."""
