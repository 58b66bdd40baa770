"""`hashindex demo`"""

import contextlib
import tempfile
from pathlib import Path

import click

from . import options

_ROWS, _DIMENSIONS, _CLUSTERS, _QUERIES = 5_000, 64, 50, 3
_COMMANDS = (
    "build vectors.zarr demo.hx --bits 64",
    "info demo.hx",
    "search demo.hx queries.npy -k 4 --format table",
)


@click.command(
    short_help="Build and search a small example.", epilog=options.examples("hashindex demo")
)
@click.argument("folder", required=False, type=click.Path(file_okay=False, path_type=Path))
@click.pass_context
def demo(context: click.Context, folder: Path | None) -> None:
    """Generate a small Zarr array, then build an index of it and search it, showing each command.

    The files are kept if you name a new FOLDER for them.
    """
    if folder and folder.exists() and any(folder.iterdir()):
        raise click.ClickException(f"{folder} is not empty; name a new folder")
    with contextlib.ExitStack() as stack:
        folder = folder or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.mkdir(parents=True, exist_ok=True)
        stack.enter_context(contextlib.chdir(folder))
        _write_data()
        click.echo(
            f"vectors.zarr holds {_ROWS:,} vectors of {_DIMENSIONS} dimensions in {_CLUSTERS} "
            f"clusters.\nqueries.npy holds noisy copies of rows 0 to {_QUERIES - 1}, which the "
            "search should rank first."
        )
        root = context.find_root()
        assert isinstance(root.command, click.Group)
        for command in _COMMANDS:
            click.secho(f"\n$ hashindex {command}", bold=True)
            name, *arguments = command.split()
            verb = root.command.commands[name]
            with verb.make_context(name, arguments, root) as verb_context:
                verb.invoke(verb_context)


def _write_data() -> None:
    import numpy as np
    import zarr

    random = np.random.default_rng(0)
    centres = random.normal(size=(_CLUSTERS, _DIMENSIONS))
    vectors = random.normal(centres[random.integers(_CLUSTERS, size=_ROWS)]).astype(np.float32)
    zarr.create_array("vectors.zarr", data=vectors, chunks=(1_000, _DIMENSIONS))
    np.save("queries.npy", random.normal(vectors[:_QUERIES], 0.1).astype(np.float32))
