"""`hashindex compact`"""

import click

import hashindex as hi

from . import options
from .status import count, progress_bars, report


@click.command(
    short_help="Merge segments and free the space of deleted rows.",
    epilog=options.examples("hashindex compact photos.hx --max-memory 2G"),
)
@options.index_argument
@click.option("--retrain", is_flag=True, help="Also learn the codes again from the stored vectors.")
@options.resources
@options.lock_timeout
def compact(
    path: str, retrain: bool, threads: int | None, max_memory: str, lock_timeout: float
) -> None:
    """Rewrite INDEX without its deleted rows. Ids stay the same."""
    with hi.open(path, threads=threads, max_memory=max_memory, lock_timeout=lock_timeout) as index:
        with progress_bars() as progress:
            index.compact(retrain=retrain, progress=progress)
        report(f"Compacted {path}, which has {count(len(index), 'row')}.")
