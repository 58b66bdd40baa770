"""`hashindex verify`"""

import click

import hashindex as hi

from . import options
from .status import progress_bars, report


@click.command(
    short_help="Check every byte against its checksum.",
    epilog=options.examples("hashindex verify photos.hx"),
)
@options.index_argument
@options.resources
def verify(path: str, threads: int | None, max_memory: str) -> None:
    """Check every file of INDEX. Damage is named, and the exit status is then 1."""
    with (
        hi.open(path, threads=threads, max_memory=max_memory) as index,
        progress_bars() as progress,
    ):
        index.verify(progress=progress)
    report(f"{path} is intact.")
