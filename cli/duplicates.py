"""`hashindex duplicates`"""

import contextlib
from typing import Any

import click

import hashindex as hi

from . import options
from .conditions import filters_for
from .output import print_rows
from .status import progress_bars


@click.command(
    short_help="List the pairs or groups of near-duplicates.",
    epilog=options.examples(
        "hashindex duplicates pdq.hx --radius 31 --groups",
        "hashindex duplicates pdq.hx --radius 31 --drop | hashindex delete pdq.hx --ids -",
    ),
)
@options.index_argument
@click.option(
    "-r",
    "--radius",
    type=click.IntRange(0),
    required=True,
    metavar="R",
    help="The greatest distance between duplicates.",
)
@click.option("--against", metavar="INDEX", help="Pair each row with those of another index.")
@click.option("--groups", is_flag=True, help="Print the connected groups, as group and id.")
@click.option(
    "--drop",
    is_flag=True,
    help="Print the ids to drop: each has an older, kept row within the radius.",
)
@options.filters
@options.output_format()
@options.resources
@options.scheduler
def duplicates(
    path: str,
    radius: int,
    against: str | None,
    groups: bool,
    drop: bool,
    where: tuple[str, ...],
    sql: tuple[str, ...],
    allow: str | None,
    form: str | None,
    threads: int | None,
    max_memory: str,
    executor: Any,
) -> None:
    """Print every pair of rows of INDEX within the radius, once, as left, right and distance."""
    if groups + drop + (against is not None) > 1:
        raise click.UsageError("give only one of --groups, --drop and --against")
    with contextlib.ExitStack() as stack:
        index = stack.enter_context(hi.open(path, threads=threads, max_memory=max_memory))
        settings = filters_for(index, where, sql, allow) | {"executor": executor}
        if not (groups or drop):
            other = None if against is None else stack.enter_context(hi.open(against))
            progress = stack.enter_context(progress_bars(prints_rows=True))
            pairs = index.iter_duplicates(radius, other=other, progress=progress, **settings)
            print_rows(("left", "right", "distance"), pairs, form)
            return
        with progress_bars() as progress:
            members = index.iter_duplicate_groups(radius, progress=progress, **settings)
        if drop:
            print_rows(("id",), ((each.ids[~each.is_kept],) for each in members), form)
        else:
            print_rows(("group", "id"), ((each.groups, each.ids) for each in members), form)
