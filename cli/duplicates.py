"""`hashindex duplicates`"""

import contextlib
from collections import deque
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import click

import hashindex as hi

from . import options
from .conditions import filters_for
from .output import print_rows
from .status import count, progress_bars, report

if TYPE_CHECKING:
    from .fields import ChosenFields


@click.command(
    short_help="List the pairs or groups of near-duplicates.",
    epilog=options.examples(
        "hashindex duplicates photos.hx --radius 6 --report groups.html",
        "hashindex duplicates notes.hx --distance 0.1 --groups --keep max:day --fields text",
        "hashindex duplicates train.hx --distance 0.1 --against test.hx",
        "hashindex duplicates pdq.hx --radius 31 --drop | hashindex delete pdq.hx --ids -",
    ),
)
@options.index_argument
@click.option(
    "-r",
    "--radius",
    type=click.IntRange(0),
    metavar="R",
    help="The most bits in which duplicates differ.",
)
@options.distance
@options.recall("With --distance, the share of the pairs to find; 1 is exact. [default: 0.99]")
@click.option("--against", metavar="INDEX", help="Pair each row with those of another index.")
@click.option("--groups", is_flag=True, help="Print the connected groups, as group and id.")
@click.option("--drop", is_flag=True, help="Print the ids to drop: each has a kept row near it.")
@click.option(
    "--keep",
    multiple=True,
    metavar="first|max:NAME|min:NAME",
    help="Which rows to keep; repeat it to break ties. [default: first; of images, the largest]",
)
@click.option(
    "--details",
    is_flag=True,
    help="Add the kept row that each matches, and its distance. --fields implies it, as does "
    "--keep with --groups.",
)
@options.fields("Attributes to show with each row.")
@click.option("--report", "page", metavar="FILE.html", help="Write a page that shows the groups.")
@options.filters
@options.output_format()
@options.resources
@options.scheduler
def duplicates(
    path: str,
    radius: int | None,
    distance: float | None,
    recall: float | None,
    against: str | None,
    groups: bool,
    drop: bool,
    keep: tuple[str, ...],
    details: bool,
    fields: str | None,
    page: str | None,
    where: tuple[str, ...],
    sql: tuple[str, ...],
    allow: str | None,
    form: str | None,
    threads: int | None,
    max_memory: str,
    executor: Any,
) -> None:
    """Print every pair of rows of INDEX within --radius or --distance: left, right and distance."""
    if (radius is None) == (distance is None):
        raise click.UsageError(
            "give either --radius, in bits, or --distance, in the index's metric"
        )
    if groups + drop + (against is not None) > 1:
        raise click.UsageError("give only one of --groups, --drop and --against")
    if page and against is not None:
        raise click.UsageError("--report shows the groups of one index; leave out --against")
    if (keep or details) and not (groups or drop or page):
        raise click.UsageError("--keep and --details go with --groups, --drop or --report")
    from hashindex.export.report import GroupReport
    from hashindex.search.query import Range

    from .fields import ChosenFields

    with contextlib.ExitStack() as stack:
        index = stack.enter_context(hi.open(path, threads=threads, max_memory=max_memory))
        settings = filters_for(index, where, sql, allow) | {"executor": executor}
        settings |= {"radius": radius, "distance": distance, "recall": recall}
        chosen = ChosenFields(index, fields)
        if not (groups or drop or page):
            other = None if against is None else stack.enter_context(hi.open(against))
            progress = stack.enter_context(progress_bars(prints_rows=True))
            pairs = index.iter_duplicates(other=other, progress=progress, **settings)
            _print_pairs(pairs, chosen, ChosenFields(other or index, fields), form)
            return
        details = details or bool(fields) or bool(groups and keep)
        if drop or details or page:
            index._nearness(Range(radius, distance, recall), None, None).require_fit_to_drop()
        shown = GroupReport(index, page, chosen.names, radius, distance) if page else None
        with progress_bars() as progress:
            members = index.iter_duplicate_groups(keep=keep or None, progress=progress, **settings)
        members = shown.noting(members) if shown else members
        if groups or drop:
            (_print_groups if groups else _print_dropped)(members, chosen, details, form)
        if shown:
            deque(members, maxlen=0)
            with progress_bars() as progress:
                shown.write(progress)
            report(f"Wrote {page}: {count(shown.n_groups, 'group')}, {shown.n_dropped:,} to drop.")


def _print_pairs(
    batches: Iterable[hi.Pairs], left: ChosenFields, right: ChosenFields, form: str | None
) -> None:
    titles = ["left", "right", "distance"]
    titles += [f"left_{name}" for name in left.names] + [f"right_{name}" for name in right.names]
    with_left = (part for pairs in batches for part in left.after(pairs, pairs.left))
    print_rows(titles, (part for each in with_left for part in right.after(each, each[1])), form)


def _print_groups(
    batches: Iterable[hi.Members], fields: ChosenFields, details: bool, form: str | None
) -> None:
    from hashindex.export.fields import flag_field

    def rows() -> Iterator[list[Any]]:
        for groups, ids, is_kept, kept, distances in batches:
            more = (flag_field(is_kept), kept, distances) if details else ()
            yield from fields.after((groups, ids, *more), ids)

    more_titles = ("is_kept", "kept", "distance") if details else ()
    print_rows(fields.titles("group", "id", *more_titles), rows(), form)


def _print_dropped(
    batches: Iterable[Any], fields: ChosenFields, details: bool, form: str | None
) -> None:
    titles = ("id", "kept", "distance") if details else ("id",)

    def rows() -> Iterator[list[Any]]:
        for _, ids, is_kept, kept, distances in batches:
            columns = [column[~is_kept] for column in (ids, kept, distances)[: len(titles)]]
            yield from fields.after(columns, columns[0])

    print_rows(fields.titles(*titles), rows(), form)
