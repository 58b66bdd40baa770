"""`hashindex search`"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import click

import hashindex as hi

from . import options
from .conditions import filters_for
from .inputs import STDIN, Reading
from .output import print_rows
from .status import progress_bars

_DEFAULT_K = 10


@click.command(
    short_help="Find the nearest rows, or all within a radius.",
    epilog=options.examples(
        "hashindex search photos.hx queries.npy -k 5 --where year=2020..2024",
        "hashindex search notes.hx queries.npy --recall 0.95",
        "hashindex search phash.hx c3d4e1f0a5968778 --radius 10",
        "tail -f new-hashes.txt | hashindex search pdq.hx - --radius 31",
    ),
)
@options.index_argument
@click.argument("queries", nargs=-1, required=True)
@click.option(
    "-k", type=click.IntRange(1), metavar="N", help=f"Hits for each query. [default: {_DEFAULT_K}]"
)
@click.option(
    "-r", "--radius", type=click.IntRange(0), metavar="R", help="Every hit at distance R or less."
)
@options.scoring
@click.option(
    "--rerank", type=click.IntRange(1), metavar="N", help="Order the best N by true distance."
)
@click.option(
    "--recall",
    type=click.FloatRange(0, 1, min_open=True),
    metavar="P",
    help="Find this share of the true nearest, such as 0.95.",
)
@options.filters
@options.strategy
@options.output_format
@click.option("--query-ids", is_flag=True, help="Print the ids that the queries' file gives them.")
@options.reading
@options.resources
@options.scheduler
def search(
    path: str,
    queries: tuple[str, ...],
    k: int | None,
    radius: int | None,
    scoring: str | None,
    rerank: int | None,
    recall: float | None,
    where: tuple[str, ...],
    allow: str | None,
    strategy: str,
    form: str | None,
    query_ids: bool,
    threads: int | None,
    max_memory: str,
    executor: Any,
    **reading_options: Any,
) -> None:
    """Search INDEX exactly by Hamming distance, or for the true nearest vectors.

    QUERIES are files as for build, hex codes, or - for hashes on standard input, which are answered
    as they arrive. Each hit is a row of query (from 0), rank (from 1), id and distance.
    """
    if k is not None and radius is not None:
        raise click.UsageError("give -k or --radius, not both")
    if rerank and recall:
        raise click.UsageError("give --rerank or --recall, not both")
    if radius is not None and (rerank or recall or scoring == "asymmetric"):
        raise click.UsageError("--radius counts bits; use -k with --scoring, --rerank and --recall")
    if allow == STDIN and STDIN in queries:
        raise click.UsageError("standard input can hold the queries or the ids to allow, not both")
    reading = Reading(**reading_options)
    if not query_ids:
        reading.id_column = "none"
    with (
        hi.open(path, threads=threads, max_memory=max_memory) as index,
        progress_bars(prints_rows=True) as progress,
    ):
        settings = filters_for(index, where, allow)
        settings.update(strategy=strategy, progress=progress)
        settings["executor"] = executor
        if radius is None:
            settings |= {"scoring": scoring, "rerank": rerank, "recall": recall}
            find = partial(index.iter_search, k=k or _DEFAULT_K, **settings)
        else:
            find = partial(index.iter_radius_search, radius=radius, **settings)
        rows = _rows(find, reading.queries_for(index, queries), query_ids)
        print_rows(("query", "rank", "id", "distance"), rows, form)


def _rows(find: Callable[..., Any], sources: Iterable[Any], query_ids: bool) -> Iterator[Any]:
    import numpy as np

    answered = 0
    for source in sources:
        if not source.n_rows:
            continue
        if query_ids and source.ids is None:
            raise click.ClickException(f"{source.name} has no ids; name them with --id-column")
        names = (
            np.array(source.ids.tolist(), getattr(source.ids, "dtype", object))
            if query_ids
            else None
        )
        for hits in find(source):
            query = hits.queries + answered if names is None else names[hits.queries]
            yield query, hits.ranks + 1, hits.ids, hits.distances
        answered += source.n_rows
