"""`hashindex build`"""

from typing import Any

import click

import hashindex as hi

from . import images, options
from .inputs import Reading, own_columns, source_name
from .learning import described, new_hasher
from .status import build_notices, count, progress_bars, report

_DEFAULT_METHOD = "ash"


@click.command(
    short_help="Index vectors or existing codes.",
    epilog=options.examples(
        "hashindex build vectors.zarr photos.hx --bits 128 --metric cosine",
        "hashindex build embeddings.npy notes.hx --metric cosine --store-vectors",
        "hashindex build march.npy march.hx --hasher notes.hx",
        "hashindex build photos/ photos.hx",
        "hashindex build hashes.csv pdq.hx --column pdq --id-column file --attribute year",
    ),
)
@click.argument("source")
@options.index_argument
@options.method("ash; bae with stored vectors or ip")
@options.learning
@click.option(
    "--hasher",
    "hasher_path",
    metavar="PATH",
    help="Learn nothing, and encode as this saved hasher or index does.",
)
@click.option(
    "--hash",
    "image_hash",
    type=options.choice(*images.KINDS),
    help="How to hash a folder of images. [default: phash]",
)
@click.option(
    "--store-vectors", is_flag=True, help="Keep the vectors, for search's --rerank and --recall."
)
@click.option("--float16", is_flag=True, help="Keep the vectors, in half the space.")
@click.option(
    "--tables",
    type=options.CountOr("auto", 0),
    default="auto",
    help="How many lookup tables to store. [default: auto]",
)
@click.option("--overwrite", is_flag=True, help="Replace an index, once the new one is whole.")
@options.row_data
@options.reading
@options.resources
@options.scheduler
def build(
    source: str,
    path: str,
    method: str | None,
    hasher_path: str | None,
    image_hash: str | None,
    bits: int | None,
    metric: str | None,
    store_vectors: bool,
    float16: bool,
    objective: str | None,
    train_size: int | str | None,
    seed: int | None,
    tables: int | str,
    overwrite: bool,
    ids: str | None,
    attributes: tuple[str, ...],
    threads: int | None,
    max_memory: str,
    executor: Any,
    **reading_options: Any,
) -> None:
    """Learn codes for the vectors in SOURCE, or take the codes that it holds, and write INDEX.

    SOURCE is a Zarr array, a .npy, .fvecs, .fbin, HDF5 or Parquet file, a text, CSV or JSON file
    of hex hashes, the URL of one of these, or - for hashes on standard input.

    A folder of images is hashed, and each file's bytes, width and height are stored.
    """
    reading = Reading(**reading_options)
    training = {"method": method, "objective": objective, "train-size": train_size, "seed": seed}
    if hasher_path is not None and (settled := _flags(training | {"bits": bits})):
        raise click.UsageError(f"--hasher has learned its codes already; leave out {settled[0]}")
    storing = {"store-vectors": store_vectors or None, "float16": float16 or None}
    learning_flags = _flags(training | storing | {"metric": metric, "hasher": hasher_path})
    is_images = images.builds_from_images(source, image_hash)
    if is_images and learning_flags:
        raise click.UsageError(
            f"{learning_flags[0]} is for vectors, and {source_name(source)} holds images"
        )
    kind = "images" if is_images else reading.kind_of(source, own_columns(attributes))
    if kind == "codes" and learning_flags:
        remedy = "--array" if reading.column else "a .npy, Zarr, HDF5 or Parquet file"
        raise click.UsageError(
            f"{learning_flags[0]} is for vectors, and {source_name(source)} is read as codes; "
            f"give vectors with {remedy}"
        )
    if kind is None and not (method or hasher_path or store_vectors or float16):
        raise click.UsageError(
            f"{source_name(source)} could hold vectors or codes; add --codes to index it as it is, "
            f"or --method {_DEFAULT_METHOD} to learn codes from it"
        )
    settings: dict[str, Any] = {
        "ids": reading.ids(ids),
        "attributes": reading.attributes(attributes, source, ()),
        "tables": tables,
        "overwrite": overwrite,
        "threads": threads,
        "max_memory": max_memory,
        "executor": executor,
    }
    with progress_bars() as settings["progress"], build_notices() as notices:
        if is_images:
            rows: Any = images.hashed([source], image_hash or "phash", bits or 64, threads)
            index = hi.build_from_codes(rows, path, **settings)
        elif kind == "codes":
            rows = reading.open_codes(source, bits, strict=False)
            index = hi.build_from_codes(rows, path, **settings)
        else:
            from hashindex.hashers.choice import default_method

            settings["store_vectors"] = "float16" if float16 else store_vectors
            if hasher_path is None:
                method = method or default_method(metric, store_vectors or float16)
                hasher = new_hasher(method, bits, objective, train_size, seed)
            else:
                hasher = hi.load_hasher(hasher_path)
            rows = reading.open_vectors(source, own_columns(attributes))
            index = hi.build(rows, path, hasher=hasher, metric=metric, **settings)
    with index:
        report(f"Indexed {count(len(index), 'code')} of {count(index.n_bits, 'bit')} in {path}.")
        if rows.roles and len(rows.roles.table.titles) > 1:
            report(f"They are from the {rows.roles.row_columns}.")
        facts = index.info()
        if facts["id_column"]:
            report(f"Their ids are from the column {facts['id_column']!r}.")
        elif facts["ids"] == "auto" and len(index):
            report("Their ids are their row numbers, from 0.")
        if index.hasher:
            report(described(index.hasher))
        for notice in notices:
            report(notice.getMessage())
        if recalls := facts["recall"]:
            listed = ", ".join(f"{value:.3f} for {target}" for target, value in recalls.items())
            report(f"Measured recall of the 10 nearest, with rows as queries: {listed}.")
            report("For your own queries, run `hashindex evaluate --index`.")


def _flags(values: dict[str, Any]) -> list[str]:
    """Those of the options that were given."""
    return [f"--{name}" for name, value in values.items() if value is not None]
