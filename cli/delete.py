"""`hashindex delete`"""

import click

import hashindex as hi

from . import options
from .inputs import read_ids
from .status import count, report


@click.command(
    short_help="Delete rows by id.",
    epilog=options.examples(
        "hashindex delete photos.hx cat.jpg dog.jpg", "hashindex delete photos.hx --ids gone.txt"
    ),
)
@options.index_argument
@click.argument("listed", metavar="[ID]...", nargs=-1)
@click.option("--ids", metavar="FILE[:COLUMN]", help="A list of the ids; - is standard input.")
@click.option("--missing-ok", is_flag=True, help="Pass over ids that the index does not have.")
@options.lock_timeout
def delete(
    path: str, listed: tuple[str, ...], ids: str | None, missing_ok: bool, lock_timeout: float
) -> None:
    """Delete rows from INDEX, all or none. Their disk space returns with compact."""
    if bool(listed) == (ids is not None):
        raise click.UsageError("give the ids either as arguments or with --ids")
    with hi.open(path, lock_timeout=lock_timeout) as index:
        if ids is not None:
            deleted = index.delete(read_ids(ids, "ids", index), missing_ok=missing_ok)
        else:
            given = [value if index.id_kind == "str" else click.INT(value) for value in listed]
            deleted = index.delete(given, missing_ok=missing_ok)
        report(f"Deleted {count(deleted, 'row')}; {path} has {len(index):,}.")
