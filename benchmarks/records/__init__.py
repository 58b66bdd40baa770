"""Fetching records by id, and a new filter on every call."""

import argparse
import tempfile
from itertools import cycle
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import hashindex as hi
from benchmarks.report import hardware, table, write_section
from benchmarks.timing import duration, typical
from hashindex.search.filters import Filter
from hashindex.search.selection import Selection

N_TENANTS = 1_000
FILTERS = {
    "`{'tenant': 7}`": lambda n: {"tenant": n},
    "`{'name': 'tenant 7'}`": lambda n: {"name": f"tenant {n}"},
    "`tenant = 7`": lambda n: f"tenant = {n}",
    "`tenant in (7, 8, 9)`": lambda n: f"tenant in ({n}, {n + 1}, {n + 2})",
    "`'tenant 7' in tags`": lambda n: f"'tenant {n}' in tags",
    "`tenant = 7 and day >= '2024-03-01'`": lambda n: f"tenant = {n} and day >= '2024-03-01'",
    "`tenant between 7 and 7`, a scan": lambda n: f"tenant between {n} and {n}",
}


def labelled(prefix, numbers):
    return pc.binary_join_element_wise(prefix, pa.array(numbers).cast(pa.string()), "")


def rows(start, stop):
    """Codes, and the ids and attributes that go with them."""
    rng, numbers = np.random.default_rng(start), np.arange(start, stop)
    tenants = rng.integers(N_TENANTS, size=len(numbers))
    names = labelled("tenant ", tenants)
    attributes = {
        "text": labelled("word " * 20, numbers),
        "day": pa.array(np.datetime64("2024-01-01") + rng.integers(365, size=len(numbers))),
        "tags": pa.ListArray.from_arrays(np.arange(len(numbers) + 1), names),
        "tenant": tenants,
        "name": names,
    }
    codes = rng.integers(0, 256, (len(numbers), 8), dtype=np.uint8)
    return codes, {"ids": labelled("note-", numbers), "attributes": attributes}


def build(path, sizes):
    codes, options = rows(0, sizes[0])
    index = hi.build_from_codes(codes, path, tables=0, threads=1, **options)
    for size in sizes[1:]:
        codes, options = rows(len(index), len(index) + size)
        index.add(codes, **options)
    return index


def time_get(index):
    numbers = np.random.default_rng(0).integers(len(index), size=(5_000, 10))
    asked = [[f"note-{number}" for number in each] for each in numbers]
    for ids in asked:  # a page costs a fault when it is first read
        assert index.get(ids)["id"].to_pylist() == ids
    batches = cycle(asked)
    seconds = typical(lambda: index.get(next(batches), ["text", "day", "tags"]))[0]
    return [f"{len(index):,}", index.info()["segments"], duration(seconds)]


def time_filter(index, where_of):
    snapshot, query = index._snapshot, index.codes("note-0")
    filters = cycle(map(where_of, range(N_TENANTS - 2)))

    def select():
        return Selection.of(snapshot, Filter.parse(snapshot.manifest, next(filters), None))

    for _ in range(N_TENANTS):
        assert select().n_rows
    search = typical(lambda: index.search(query, where=next(filters)))[0]
    return duration(typical(select)[0]), duration(search)


def main(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="for the filters")
    parser.add_argument("--most-rows", type=int, default=5_000_000, help="for fetching")
    options = parser.parse_args(arguments)
    n_rows = options.rows
    with tempfile.TemporaryDirectory() as name:
        index = build(Path(name, "filtered"), [n_rows])
        filters = [[title, *time_filter(index, each)] for title, each in FILTERS.items()]
        unfiltered = typical(index.search, index.codes("note-0"))[0]
        layouts = [10_000], [n_rows], [options.most_rows], [n_rows // 5**n for n in range(5)]
        fetches = [time_get(build(Path(name, str(n)), sizes)) for n, sizes in enumerate(layouts)]
    text = (
        table(["Rows", "Segments", "`get` of 10 rows"], fetches),
        table(["A new filter on every call", "Its row mask", "With a top-10 search"], filters),
        "`get` takes random string ids, and returns 100 bytes of text, a date and a tag for each. "
        f"Filters are over {n_rows:,} 64-bit codes of {N_TENANTS:,} tenants, where a scan with no "
        f"filter takes {duration(unfiltered)}. One thread, with the index in memory. {hardware()}",
    )
    write_section("performance.md", "records", "\n\n".join(text))
