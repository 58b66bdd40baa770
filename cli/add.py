"""`hashindex add`"""

from typing import Any

import click

import hashindex as hi

from . import images, options
from .inputs import Reading, own_columns
from .status import count, progress_bars, report


@click.command(
    short_help="Add rows to an index.",
    epilog=options.examples(
        "hashindex add photos.hx new.npy --ids new-names.txt",
        "echo c3d4e1f0a5968778,cat.jpg | hashindex add phash.hx -",
    ),
)
@options.index_argument
@click.argument("source")
@click.option("--replace", is_flag=True, help="Update the rows whose ids the index has already.")
@options.row_data
@options.reading
@options.resources
@options.scheduler
@options.lock_timeout
def add(
    path: str,
    source: str,
    replace: bool,
    ids: str | None,
    attributes: tuple[str, ...],
    threads: int | None,
    max_memory: str,
    executor: Any,
    lock_timeout: float,
    **reading_options: Any,
) -> None:
    """Add the rows of SOURCE to INDEX, all or none. SOURCE is as for build, or one hex code.

    The index's attributes are read from SOURCE's own table, unless --attribute names a file.
    """
    reading = Reading(**reading_options)
    with hi.open(path, threads=threads, max_memory=max_memory, lock_timeout=lock_timeout) as index:
        hashes = images.hashed_for(index, [source], threads)
        rows = hashes or reading.open_for(index, source, own_columns(attributes))
        columns = reading.attributes(
            attributes, source, () if index.image_hash else index.attributes
        )
        with progress_bars() as progress:
            added = index.add(
                rows,
                ids=reading.ids(ids),
                attributes=columns,
                replace=replace,
                executor=executor,
                progress=progress,
            )
        is_numbered = (
            index.id_kind == "auto" and len(added) and added[-1] - added[0] == len(added) - 1
        )
        numbered = f" as ids {added[0]} to {added[-1]}" if is_numbered else ""
        report(f"Added {count(len(added), 'row')}{numbered}; {path} has {len(index):,}.")
