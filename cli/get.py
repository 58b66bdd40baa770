"""`hashindex get`"""

import click

import hashindex as hi

from . import options
from .inputs import listed_ids, read_ids
from .output import print_rows


@click.command(
    short_help="Print the attributes of rows, by id.",
    epilog=options.examples(
        "hashindex get notes.hx note-7 note-8",
        "hashindex get notes.hx --ids wanted.txt --fields text,url --format jsonl",
    ),
)
@options.index_argument
@click.argument("listed", metavar="[ID]...", nargs=-1)
@options.id_list
@options.fields("The attributes to print. [default: all]")
@options.output_format()
def get(
    path: str, listed: tuple[str, ...], ids: str | None, fields: str | None, form: str | None
) -> None:
    """Print the id and the attributes of some rows of INDEX, in the order asked."""
    if bool(listed) == (ids is not None):
        raise click.UsageError("give the ids either as arguments or with --ids")
    from .fields import ChosenFields

    with hi.open(path) as index:
        chosen = ChosenFields(index, "*" if fields is None else fields)
        wanted = listed_ids(listed, index) if ids is None else read_ids(ids, "ids", index)
        print_rows(chosen.titles("id"), chosen.of_ids(wanted), form)
