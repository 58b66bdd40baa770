"""`hashindex delete`"""

import click

import hashindex as hi

from . import options
from .conditions import conditions_for
from .inputs import listed_ids, read_ids
from .status import count, report


@click.command(
    short_help="Delete rows by id or by a filter.",
    epilog=options.examples(
        "hashindex delete photos.hx cat.jpg dog.jpg",
        "hashindex delete photos.hx --ids gone.txt",
        "hashindex delete notes.hx --filter \"day < '2020-01-01'\"",
    ),
)
@options.index_argument
@click.argument("listed", metavar="[ID]...", nargs=-1)
@options.id_list
@options.conditions
@click.option("--missing-ok", is_flag=True, help="Pass over ids that the index does not have.")
@options.lock_timeout
def delete(
    path: str,
    listed: tuple[str, ...],
    ids: str | None,
    where: tuple[str, ...],
    sql: tuple[str, ...],
    missing_ok: bool,
    lock_timeout: float,
) -> None:
    """Delete rows from INDEX, all or none. Their disk space returns with compact."""
    if bool(listed) + (ids is not None) + bool(where or sql) != 1:
        raise click.UsageError("give the ids either as arguments or with --ids, or else a filter")
    with hi.open(path, lock_timeout=lock_timeout) as index:
        if where or sql:
            deleted = index.delete(where=conditions_for(index, where, sql))
        else:
            given = listed_ids(listed, index) if ids is None else read_ids(ids, "ids", index)
            deleted = index.delete(given, missing_ok=missing_ok)
        report(f"Deleted {count(deleted, 'row')}; {path} has {len(index):,}.")
