"""Options that several verbs take."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from hashindex.hashers.registry import METHODS

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def examples(*commands: str) -> str:
    """The end of a verb's help."""
    title = "Examples" if len(commands) > 1 else "Example"
    return f"\b\n{title}:\n" + "\n".join(f"  {command}" for command in commands)


def _together(*decorators: Decorator) -> Decorator:
    def apply(command: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def choice(*names: str) -> click.Choice:
    return click.Choice(names, case_sensitive=False)


class CountOr(click.ParamType):
    """A whole number, or one word."""

    def __init__(self, word: str, least: int) -> None:
        self.name, self._word, self._least = f"N|{word}", word, least

    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str:
        return self.name

    def convert(self, value: Any, param: Any, ctx: Any) -> int | str:
        if str(value).lower() == self._word:
            return self._word
        if not str(value).isdecimal() or int(value) < self._least:
            self.fail(f"give {self._word} or a number from {self._least}, not {value!r}")
        return int(value)


def _check_order(context: click.Context, _: click.Parameter, path: str) -> str:
    """build names its INDEX last and the other verbs first, so it is easily misplaced."""
    if Path(path).is_file():
        order = "SOURCE, then INDEX" if context.command.name == "build" else "INDEX first"
        raise click.ClickException(
            f"{path} is a file, not an index, which is a folder that build makes; "
            f"{context.command.name} takes {order}"
        )
    return path


index_argument = click.argument("path", metavar="INDEX", callback=_check_order)


def method(default: str) -> Decorator:
    return click.option(
        "--method",
        type=choice(*METHODS),
        help=f"How to learn codes from vectors. [default: {default}]",
    )


learning = _together(
    click.option(
        "--objective",
        metavar="NAME",
        help="What ash or dph trains for: neighbors, paper (the published algorithm) or "
        "clusters. [default: neighbors]",
    ),
    click.option("--bits", type=click.IntRange(1), metavar="N", help="The length of a code."),
    click.option("--metric", type=choice("l2", "cosine", "ip"), help="[default: l2]"),
    click.option("--train-size", type=CountOr("all", 1), help="How many rows to learn from."),
    click.option(
        "--seed", type=click.IntRange(0), metavar="N", help="Fixes the codes. [default: 0]"
    ),
)

resources = _together(
    click.option(
        "--threads",
        type=click.IntRange(1),
        metavar="N",
        help="How many to use. [default: all cores]",
    ),
    click.option(
        "--max-memory",
        default="auto",
        metavar="SIZE",
        help="The most private memory to use. [default: 1G, or less in a small container]",
    ),
)


def _connect(context: click.Context, _: click.Parameter, address: str | None) -> Any:
    if address is None:
        return None
    from hashindex.runtime.cluster import connect

    client = connect(address)
    context.find_root().call_on_close(client.close)
    return client


scheduler = click.option(
    "--scheduler",
    "executor",
    callback=_connect,
    metavar="ADDRESS",
    help="A Dask scheduler whose workers, which see the same files, share the work.",
)

lock_timeout = click.option(
    "--lock-timeout",
    type=click.FloatRange(0),
    default=30,
    show_default=True,
    metavar="SECONDS",
    help="How long to wait for another writer.",
)

strategy = click.option(
    "--strategy",
    type=choice("auto", "scan", "probe"),
    default="auto",
    help="Scan every code or probe the tables. The result is the same. [default: auto]",
)

distance = click.option(
    "--distance",
    type=float,
    metavar="D",
    help="In place of --radius, the greatest true distance. It needs stored vectors.",
)


def recall(help: str) -> Decorator:
    share = click.FloatRange(0, 1, min_open=True)
    return click.option("--recall", type=share, metavar="P", help=help)


scoring = click.option(
    "--scoring",
    type=choice("hamming", "asymmetric"),
    help="asymmetric estimates true distances from the codes. [default: hamming, except with bae "
    "or ip]",
)


def output_format(*more_forms: str) -> Decorator:
    return click.option(
        "--format",
        "form",
        type=choice("table", "tsv", "csv", "jsonl", *more_forms, "parquet"),
        help="[default: table on a terminal, otherwise tsv]",
    )


array_reading = _together(
    click.option(
        "--array", metavar="NAME", help="The array of a Zarr group, HDF5 or Parquet file."
    ),
    click.option(
        "--id-column", metavar="NAME|N|none", help="The column of a table that names the rows."
    ),
    click.option(
        "--allow-missing-chunks", is_flag=True, help="Read absent Zarr chunks as the fill value."
    ),
)

reading = _together(
    click.option("--codes", is_flag=True, help="The input holds binary codes, not vectors."),
    click.option(
        "--layout",
        type=choice("packed", "ubinary", "binary", "bits", "integers", "hex"),
        metavar="LAYOUT",
        help="How the codes are stored, where the values leave it open: packed or ubinary (bytes), "
        "binary (bytes minus 128), bits, integers or hex.",
    ),
    click.option(
        "--bit-order", type=choice("big", "little"), help="little: dimension 0 is the low bit."
    ),
    click.option("--column", metavar="NAME|N", help="The column of a table that holds the hash."),
    array_reading,
)

row_data = _together(
    click.option(
        "--ids", metavar="FILE[:COLUMN]", help="An integer or a string to name each row by."
    ),
    click.option(
        "--attribute",
        "attributes",
        multiple=True,
        metavar="NAME[=FILE[:COLUMN]]",
        help="A column to filter by later; without FILE, from the input's own table. "
        "NAME:text keeps numbers as strings. Repeatable.",
    ),
)

conditions = _together(
    click.option(
        "--where",
        multiple=True,
        metavar="CONDITION",
        help="Pick rows by an attribute: year=2024, kind=cat,dog, year=2020..2024 or 'size>=1.5'. "
        "Repeatable; all must hold.",
    ),
    click.option(
        "--filter",
        "sql",
        multiple=True,
        metavar="SQL",
        help="The same in SQL: \"day >= '2024-03-01' and (lang = 'de' or 'news' in tags)\".",
    ),
)

filters = _together(
    conditions,
    click.option("--allow", metavar="FILE[:COLUMN]", help="Keep only the rows with these ids."),
)

id_list = click.option(
    "--ids", metavar="FILE[:COLUMN]", help="A list of the ids; - is standard input."
)


def fields(help: str) -> Decorator:
    return click.option("--fields", metavar="NAME,...|*", help=help)
