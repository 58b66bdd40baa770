"""`hashindex graph`"""

from typing import Any

import click

import hashindex as hi

from . import options
from .conditions import filters_for
from .output import print_rows
from .status import count, progress_bars, report


@click.command(
    short_help="Write each row's nearest rows as a sparse matrix.",
    epilog=options.examples(
        "hashindex graph notes.hx -k 15 -o graph.npz",
        "hashindex graph notes.hx -o german.npz --where lang=de --print-ids",
    ),
)
@options.index_argument
@click.option(
    "-k", type=click.IntRange(1), default=15, metavar="N", help="Neighbours of a row. [default: 15]"
)
@click.option("-o", "--output", required=True, metavar="FILE.npz", help="The file to write.")
@options.recall("With stored vectors, the share of the true neighbours to find. [default: 0.95]")
@click.option("--print-ids", is_flag=True, help="Print the id of each row of the matrix.")
@click.option("--overwrite", is_flag=True, help="Replace the file, once the new one is whole.")
@options.filters
@options.output_format()
@options.resources
@options.scheduler
def graph(
    path: str,
    k: int,
    output: str,
    recall: float | None,
    print_ids: bool,
    overwrite: bool,
    where: tuple[str, ...],
    sql: tuple[str, ...],
    allow: str | None,
    form: str | None,
    threads: int | None,
    max_memory: str,
    executor: Any,
) -> None:
    """Write the distances from each row of INDEX to its nearest other rows, for SciPy's load_npz.

    The matrix has a row and a column for each live row that passes the filters, in the order of
    adding. Distances are true where vectors are stored, and otherwise in bits.
    """
    if not output.lower().endswith(".npz"):
        raise click.BadParameter("give a name that ends in .npz", param_hint="--output")
    import scipy.sparse

    from hashindex.export.targets import binary_stream
    from hashindex.search.graph import find_graph, graph_query
    from hashindex.search.results import id_spans

    with hi.open(path, threads=threads, max_memory=max_memory) as index:
        filters = filters_for(index, where, sql, allow)
        engines = index._open_view().engines(filters.get("where"), filters.get("allow"))
        query = graph_query(engines, k, recall)
        with binary_stream(output, overwrite) as stream, progress_bars() as progress:
            found = find_graph(engines, query, progress, executor)
            matrix, positions = found.as_matrix(), found.rows
            scipy.sparse.save_npz(stream, matrix, compressed=False)
        report(f"Wrote {count(matrix.nnz, 'edge')} of {count(len(positions), 'row')} to {output}.")
        if print_ids:
            snapshot = engines.selection.snapshot
            runs = id_spans(snapshot, len(positions), engines.max_bytes)
            print_rows(("id",), ((snapshot.ids_at(positions[a:b]),) for a, b in runs), form)
