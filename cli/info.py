"""`hashindex info`"""

import json
from pathlib import Path
from typing import Any

import click

import hashindex as hi

from . import options


@click.command(
    short_help="Describe an index or a saved hasher.",
    epilog=options.examples("hashindex info photos.hx --json"),
)
@click.argument("path", metavar="INDEX|HASHER")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def info(path: str, as_json: bool) -> None:
    """Print the size, the method and the layout of INDEX, or the method of a saved HASHER."""
    if Path(path).is_file():
        facts = _of_hasher(path)
    else:
        with hi.open(path) as index:
            facts = index.info()
    if as_json:
        click.echo(json.dumps(facts))
        return
    width = max(map(len, facts))
    for name, value in facts.items():
        click.echo(f"{name:<{width}}  {_shown(value)}")


def _of_hasher(path: str) -> dict[str, Any]:
    hasher = hi.load_hasher(path)
    return {
        "path": str(Path(path).absolute()),
        "bits": hasher.n_bits_,
        "method": type(hasher).__name__.lower(),
        "objective": hasher.objective_,
        "metric": hasher.metric_,
        "dimensions": hasher.n_features_in_,
        "scoring": hasher.default_scoring,
    }


def _shown(value: Any) -> str:
    if isinstance(value, dict):
        value = [f"{name} ({_shown(detail)})" for name, detail in value.items()]
    if isinstance(value, list):
        return ", ".join(map(_shown, value)) or "none"
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    text = "none" if value is None else str(value)
    return text if text.isprintable() else repr(text)
