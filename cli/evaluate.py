"""`hashindex evaluate`"""

import dataclasses
import json
from collections.abc import Callable
from typing import Any

import click
from click.core import ParameterSource

import hashindex as hi
from hashindex.hashers.registry import METHODS

from . import options
from .conditions import filters_for
from .inputs import Reading, column_file, file_and_column
from .status import count, progress_bars, report

_OF_INDEX = {"index", "recall", "where", "sql", "allow"}
_OF_BOTH = {"source", "k", "n_queries", "seed", "as_json", "threads", "max_memory"}
_OF_BOTH |= {"array", "id_column", "allow_missing_chunks"}


class _List(click.ParamType):
    """Values separated by commas."""

    name = "list"

    def __init__(self, item: click.ParamType) -> None:
        self._item = item

    def convert(self, value: Any, param: Any, ctx: Any) -> list[Any]:
        return [self._item(part, param, ctx) for part in value.replace(",", " ").split()]


def _list_option(*names: str, item: click.ParamType, **settings: Any) -> options.Decorator:
    """An option that may also be repeated."""
    return click.option(
        *names,
        type=_List(item),
        multiple=True,
        callback=lambda context, param, lists: [value for part in lists for value in part],
        **settings,
    )


@click.command(
    short_help="Compare methods, or measure an index, on your vectors.",
    epilog=options.examples(
        "hashindex evaluate vectors.zarr --method ash,itq --bits 32,64,128",
        "hashindex evaluate images.npy --labels classes.txt --method ash:clusters --plot pr.png",
        "hashindex evaluate base.fvecs query.fvecs --neighbors groundtruth.ivecs --json",
        "hashindex evaluate --index notes.hx questions.npy --recall 0.9,0.99",
    ),
)
@click.argument("source")
@click.argument("queries", required=False)
@click.option("--index", metavar="INDEX", help="Measure this index; the only argument is QUERIES.")
@_list_option(
    "--recall",
    item=click.FloatRange(0, 1, min_open=True),
    metavar="P,...",
    help="With --index, the targets to try. [default: 0.9,0.95,0.99]",
)
@options.filters
@_list_option(
    "--method",
    "--methods",
    "methods",
    item=click.STRING,
    metavar="NAME[:OBJECTIVE],...",
    help=f"Any of {', '.join(METHODS)}. [default: ash,itq]",
)
@_list_option("--bits", item=click.IntRange(1), metavar="N,...", help="The code lengths to try.")
@click.option("--metric", type=options.choice("l2", "cosine", "ip"), help="[default: l2]")
@options.scoring
@click.option(
    "--labels",
    metavar="FILE[:COLUMN]",
    help="The class of each row of SOURCE; or several, as lists or a matrix of 0s and 1s.",
)
@click.option("--query-labels", metavar="FILE[:COLUMN]", help="The same for each query.")
@click.option("--label-separator", metavar="TEXT", help="Splits labels such as sky|sea.")
@click.option(
    "--neighbors",
    metavar="FILE[:ARRAY]",
    help="Each query's nearest row numbers, nearest first. [default: found by exact search]",
)
@click.option(
    "--n-neighbors",
    type=click.IntRange(1),
    metavar="N",
    help="How many true neighbours a query has. [default: 10]",
)
@click.option(
    "--n-queries",
    type=click.IntRange(1),
    metavar="N",
    help="Rows to hold out as queries, without QUERIES; with --index, the most to ask. "
    "[default: 1000]",
)
@_list_option(
    "-k",
    item=click.IntRange(1),
    metavar="N,...",
    help="Report recall and precision at these numbers of results. [default: 10,100; "
    "with --index, 10]",
)
@click.option(
    "--radius",
    type=click.IntRange(0),
    default=2,
    metavar="R",
    help="Report them within this Hamming distance too. [default: 2]",
)
@click.option("--seed", type=click.IntRange(0), default=0, metavar="N", help="[default: 0]")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with the curves, not a table.")
@click.option("--plot", metavar="FILE", help="Draw the curves to a .png, .svg or .pdf file.")
@click.option("--query-array", metavar="NAME", help="As --array, for QUERIES.")
@options.array_reading
@options.resources
@click.pass_context
def evaluate(context: click.Context, **given: Any) -> None:
    """Train each method on the vectors in SOURCE, and score its ranking of them.

    Without QUERIES, random rows of SOURCE are held out. R10@100 is the share of a query's 10 true
    neighbours among its first 100 results. MAP, precision (P) and the figures within the radius
    count rows that share a label with the query as hits, or without labels true neighbours.

    `evaluate --index INDEX QUERIES` trains nothing. For each target it prints the recall that INDEX
    gives on QUERIES, its standard error, and the queries a second in a batch and one at a time.
    """
    has_index = given["index"] is not None
    unused = given.keys() - _OF_INDEX - _OF_BOTH if has_index else _OF_INDEX
    for parameter in context.command.params:
        if (name := parameter.name) and name in unused:
            if context.get_parameter_source(name) is not ParameterSource.DEFAULT:
                what = "a second file" if name == "queries" else parameter.opts[0]
                raise click.UsageError(
                    f"{what} {'does not go with' if has_index else 'needs'} --index"
                )
            del given[name]
    reading = Reading(*map(given.pop, ("array", "id_column", "allow_missing_chunks")))
    work: Callable[..., None] = _measure_index if has_index else _compare_methods
    work(reading, **given)


def _measure_index(
    reading: Reading,
    source: str,
    index: str,
    recall: list[float],
    where: tuple[str, ...],
    sql: tuple[str, ...],
    allow: str | None,
    k: list[int],
    n_queries: int | None,
    seed: int,
    as_json: bool,
    **resources: Any,
) -> None:
    if len(k) > 1:
        raise click.UsageError("with --index, -k takes one number")
    with hi.open(index, **resources) as opened, progress_bars() as progress:
        (queries,) = reading.queries_for(opened, [source])
        if queries is None:
            raise click.UsageError("the queries are searched several times; give them as a file")
        settings = filters_for(opened, where, sql, allow)
        settings |= {name: v for name, v in [("recall", recall), ("n_queries", n_queries)] if v}
        result = hi.evaluate_index(
            opened, queries, *k, random_state=seed, progress=progress, **settings
        )
    report(
        f"Recall is of the true {result.k:,} nearest of {count(result.n_rows, 'row')}, over "
        f"{result.n_queries:,} of the queries. Rates are on {count(result.threads, 'thread')}."
    )
    click.echo(json.dumps(result.to_dict()) if as_json else result)


def _compare_methods(
    reading: Reading,
    source: str,
    queries: str | None,
    methods: list[str],
    bits: list[int],
    labels: str | None,
    query_labels: str | None,
    neighbors: str | None,
    k: list[int],
    seed: int,
    as_json: bool,
    plot: str | None,
    query_array: str | None,
    **settings: Any,
) -> None:
    from hashindex.evaluation.results import new_figure

    if plot is not None:
        new_figure(plot)  # fail before the work, not after it
    if queries is not None:
        settings["queries"] = dataclasses.replace(reading, array=query_array).open_vectors(queries)
    elif query_array is not None:
        raise click.UsageError("--query-array needs QUERIES")
    for name, argument in (("labels", labels), ("query_labels", query_labels)):
        if argument is not None:
            settings[name] = column_file(argument, reading.allow_missing_chunks)
    if neighbors is not None:
        settings["neighbors"], settings["neighbors_array"] = file_and_column(neighbors)
    settings |= {
        name: given for name, given in [("methods", methods), ("bits", bits), ("k", k)] if given
    }
    with progress_bars() as settings["progress"]:
        result = hi.evaluate(reading.open_vectors(source), random_state=seed, **settings)
    report(
        f"Ranked {count(result.n_rows, 'row')} for each of {result.n_queries:,} queries. "
        f"MAP and precision are by {result.relevance}."
    )
    click.echo(json.dumps(result.to_dict()) if as_json else result)
    if plot is not None:
        result.plot(plot)
