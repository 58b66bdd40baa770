"""`hashindex search`"""

import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import click

import hashindex as hi
from hashindex.runtime.progress import no_progress

from . import images, options
from .conditions import filters_for
from .inputs import STDIN, Reading, file_and_column, listed_ids, read_ids
from .status import count, progress_bars

_DEFAULT_K = 10


@click.command(
    short_help="Find the nearest rows, or all within a radius.",
    epilog=options.examples(
        "hashindex search photos.hx queries.npy -k 5 --where year=2020..2024",
        "hashindex search notes.hx queries.npy --recall 0.95",
        "hashindex search notes.hx note-7 --by-id --fields text,url",
        "hashindex search phash.hx c3d4e1f0a5968778 --radius 10",
        "tail -f new-hashes.txt | hashindex search pdq.hx - --radius 31 --format json",
    ),
)
@options.index_argument
@click.argument("queries", nargs=-1, required=True)
@click.option(
    "-k", type=click.IntRange(1), metavar="N", help=f"Hits for each query. [default: {_DEFAULT_K}]"
)
@click.option(
    "-r", "--radius", type=click.IntRange(0), metavar="R", help="Every hit within R bits."
)
@options.distance
@options.scoring
@click.option(
    "--rerank", type=click.IntRange(1), metavar="N", help="Order the best N by true distance."
)
@options.recall("Find this share of the true nearest, such as 0.95.")
@options.filters
@options.strategy
@options.output_format("json")
@click.option("--query-ids", is_flag=True, help="Print the ids that the queries' file gives them.")
@click.option(
    "--by-id", is_flag=True, help="QUERIES are ids of the index's rows, which find other rows."
)
@options.fields("Attributes to print with each hit.")
@options.reading
@options.resources
@options.scheduler
def search(
    path: str,
    queries: tuple[str, ...],
    k: int | None,
    radius: int | None,
    distance: float | None,
    scoring: str | None,
    rerank: int | None,
    recall: float | None,
    where: tuple[str, ...],
    sql: tuple[str, ...],
    allow: str | None,
    strategy: str,
    form: str | None,
    query_ids: bool,
    by_id: bool,
    fields: str | None,
    threads: int | None,
    max_memory: str,
    executor: Any,
    **reading_options: Any,
) -> None:
    """Search INDEX exactly by Hamming distance, or for the true nearest vectors.

    QUERIES are files as for build, hex codes, or - for standard input. Each hit is a row of query
    (from 0), rank (from 1), id and distance; --format json prints one object for each query.
    An index of images also takes images and folders, and names each query by its file.

    On standard input a line holds a hash, or a vector as a JSON array. Lines are answered as they
    arrive, from the index as it then is. A bad line is reported, and the search goes on.
    """
    if k is not None and radius is not None:
        raise click.UsageError("give -k or --radius, not both")
    if distance is not None and (k or radius is not None or rerank or scoring):
        raise click.UsageError("--distance goes with none of -k, --radius, --rerank and --scoring")
    if rerank and recall:
        raise click.UsageError("give --rerank or --recall, not both")
    if radius is not None and (rerank or recall or scoring == "asymmetric"):
        raise click.UsageError("--radius counts bits; use -k with --scoring, --rerank and --recall")
    if allow and file_and_column(allow)[0] == STDIN and STDIN in queries:
        raise click.UsageError("standard input can hold the queries or the ids to allow, not both")
    if by_id and STDIN in queries and len(queries) > 1:
        raise click.UsageError("give the ids either as arguments or on standard input")
    from .answers import Answer, AnswerPrinter
    from .by_id import answers_by_id
    from .fields import ChosenFields

    reading = Reading(**reading_options)
    if not query_ids and reading.id_column is None:  # a named column is still no dimension
        reading.id_column = "none"
    with (
        hi.open(path, threads=threads, max_memory=max_memory) as index,
        progress_bars(prints_rows=True) as progress,
    ):
        settings = filters_for(index, where, sql, allow)
        settings.update(strategy=strategy, progress=no_progress if STDIN in queries else progress)
        settings["executor"] = executor
        find: Callable[..., Any]
        if radius is None and distance is None:
            k = k or _DEFAULT_K  # a row finds itself too, so by id it needs one more
            settings |= {"scoring": scoring, "rerank": rerank and rerank + by_id, "recall": recall}
            find = partial(index.iter_search, k=k + by_id, **settings)
        else:
            settings |= {"radius": radius, "distance": distance, "recall": recall}
            find = partial(index.iter_radius_search, **settings)
        hashes = None if by_id else images.hashed_for(index, queries, threads)
        printer = AnswerPrinter(
            form, query_ids or by_id or bool(hashes), ChosenFields(index, fields)
        )
        if by_id:
            ids = read_ids(STDIN, "ids", index) if STDIN in queries else listed_ids(queries, index)
            wants_bits = radius is not None or scoring == "hamming"
            printer.print(answers_by_id(index, find, ids, k, wants_bits))
        elif hashes:
            printer.print([Answer(hashes.n_rows, hashes.ids, find(hashes))])
        else:
            printer.print(_answers(index, find, reading, queries, query_ids))
    if printer.n_bad_lines:
        raise click.ClickException(
            f"{count(printer.n_bad_lines, 'line')} of standard input could not be searched"
        )


def _answers(
    index: Any, find: Callable[..., Any], reading: Reading, arguments: Sequence[str], with_ids: bool
) -> Iterator[Any]:
    from .answers import Answer, query_ids

    for source in reading.queries_for(index, arguments):
        if source is None:
            from .stream import QueryStream

            yield from QueryStream(index, find, reading, with_ids).answers(sys.stdin.buffer)
        elif source.n_rows:
            yield Answer(source.n_rows, query_ids(source) if with_ids else None, find(source))
