"""Prints batches of rows to stdout as they come."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any

import click


def print_rows(names: Sequence[str], batches: Iterable[Sequence[Any]], form: str | None) -> None:
    """Each batch is one array for each name. The header waits, so that a refusal prints nothing."""
    form = form or ("table" if sys.stdout.isatty() else "tsv")
    if form == "table":
        _print_table(names, batches)
        return
    if form == "parquet":
        if sys.stdout.isatty():
            raise click.UsageError("Parquet is not text; send it to a file, as in > hits.parquet")
        from hashindex.export.parquet import write_parquet

        write_parquet(sys.stdout.buffer, names, batches)
        sys.stdout.buffer.flush()
        return
    from hashindex.export import delimited

    out, header = sys.stdout.buffer, delimited.header(names, form)
    for columns in batches:
        out.write(header)
        header = b""
        out.writelines(delimited.lines(names, columns, form))
        out.flush()
    out.write(header)
    out.flush()


def _print_table(names: Sequence[str], batches: Iterable[Sequence[Any]]) -> None:
    names = list(map(_shown, names))
    widths, started = list(map(len, names)), False
    for columns in batches:
        if not len(columns[0]):
            continue
        values = [column.tolist() for column in columns]
        fields = [list(map(_shown, column)) for column in values]
        widths = [
            max(width, *map(len, column)) for width, column in zip(widths, fields, strict=True)
        ]
        sides = ["<" if str in map(type, column) else ">" for column in values]
        line = "  ".join(f"{{:{side}{width}}}" for side, width in zip(sides, widths, strict=True))
        rows = [*([] if started else [names]), *zip(*fields, strict=True)]
        click.echo("\n".join(line.format(*row).rstrip() for row in rows))
        started = True
    if not started:
        click.echo("  ".join(names))


def _shown(value: Any) -> str:
    """Control characters in users' text must not reach the terminal."""
    if isinstance(value, str):
        return value if value.isprintable() else repr(value)
    if value is None:
        return ""
    return f"{value:.6g}" if isinstance(value, float) else str(value)
