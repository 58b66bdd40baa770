"""`hashindex encode`"""

import sys
from pathlib import Path
from typing import Any

import click

import hashindex as hi

from . import options
from .inputs import Reading
from .status import count, progress_bars, report


@click.command(
    short_help="Write codes to Zarr, .npy or hex.",
    epilog=options.examples(
        "hashindex encode photos.hx vectors.zarr -o codes.npy",
        "hashindex encode ash.hasher vectors.zarr -o codes.npy",
        "hashindex encode photos.hx -o hashes.csv",
    ),
)
@click.argument("path", metavar="INDEX|HASHER")
@click.argument("source", required=False)
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    help="Ends in .zarr or .npy (uint8 rows), .txt or .hex (hex lines), or .csv, .tsv or .jsonl "
    "(ids and hex). [default: hex lines on standard output]",
)
@click.option("--ids-output", metavar="FILE", help="Also list the id of each row here.")
@click.option("--queries", is_flag=True, help="Encode SOURCE as search encodes its queries.")
@click.option("--overwrite", is_flag=True, help="Replace the output, once the new one is whole.")
@options.array_reading
@options.resources
def encode(
    path: str,
    source: str | None,
    output: str | None,
    ids_output: str | None,
    queries: bool,
    overwrite: bool,
    threads: int | None,
    max_memory: str,
    **reading_options: Any,
) -> None:
    """Encode the vectors in SOURCE as INDEX or a saved HASHER does.

    Without SOURCE, write the codes that INDEX holds.

    Faiss's binary indexes take the Zarr and .npy forms as they are.
    """
    if source is None and (queries or any(reading_options.values())):
        raise click.UsageError("--queries and the reading options need a SOURCE")
    if source is None and Path(path).is_file():
        raise click.UsageError(
            f"{path} is a file, not an index; give an INDEX, or a HASHER and then a SOURCE"
        )
    target: Any = sys.stdout.buffer if output in (None, "-") else output
    settings: dict[str, Any] = {"ids_target": ids_output, "overwrite": overwrite}
    resources: dict[str, Any] = {"threads": threads, "max_memory": max_memory}
    with progress_bars(prints_rows=target is not output) as settings["progress"]:
        if source is None:
            with hi.open(path, **resources) as index:
                written = hi.export_codes(index, target, **settings)
        else:
            hasher = hi.load_hasher(path)
            vectors = Reading(**reading_options).open_vectors(source)
            written = hi.encode(hasher, vectors, target, queries=queries, **settings, **resources)
    if target is output:
        report(f"Wrote {count(written, 'code')} to {output}.")
    else:
        target.flush()
