"""`hashindex train`"""

from typing import Any

import click

from . import options
from .inputs import Reading
from .learning import described, new_hasher
from .status import count, progress_bars, report


@click.command(
    short_help="Learn codes and save the hasher, without an index.",
    epilog=options.examples("hashindex train vectors.zarr ash.hasher --bits 128 --metric cosine"),
)
@click.argument("source")
@click.argument("path", metavar="HASHER")
@options.method("ash; bae with ip")
@options.learning
@click.option(
    "--overwrite", is_flag=True, help="Replace a saved hasher, once the new one is whole."
)
@options.array_reading
@options.resources
@options.scheduler
def train(
    source: str,
    path: str,
    method: str | None,
    bits: int | None,
    metric: str | None,
    objective: str | None,
    train_size: int | str | None,
    seed: int | None,
    overwrite: bool,
    threads: int | None,
    max_memory: str,
    executor: Any,
    **reading_options: Any,
) -> None:
    """Learn codes for the vectors in SOURCE, and write the file HASHER.

    encode and build --hasher then give the same codes from that file.
    """
    from hashindex.hashers.choice import default_method
    from hashindex.hashers.model_file import hasher_path, require_writable

    require_writable(hasher_path(path), overwrite)
    method = method or default_method(metric, stores_vectors=False)
    hasher = new_hasher(method, bits, objective, train_size, seed).set_params(metric=metric)
    rows = Reading(**reading_options).open_vectors(source)
    with progress_bars() as progress:
        hasher.fit(
            rows, max_memory=max_memory, threads=threads, progress=progress, executor=executor
        )
    hasher.save(path, overwrite=overwrite)
    report(
        f"Saved a hasher from {count(rows.width, 'dimension')} to {count(hasher.n_bits_, 'bit')} "
        f"in {path}."
    )
    report(described(hasher))
    if rows.roles and len(rows.roles.table.titles) > 1:
        report(f"It learned from the {rows.roles.row_columns}.")
