"""Times each input format beside the library that people read it with.

python -m benchmarks reading [--text-rows N] [--vector-rows N] [--only WORD] [--folder PATH]

With the default rows and every format, it writes the table of docs/performance.md.
"""

import argparse
import contextlib
import json
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.dataset
import pyarrow.json
import pyarrow.parquet as pq
import zarr
from zarr.codecs import BloscCodec

import hashindex as hi
from benchmarks.report import hardware, table, write_section
from benchmarks.timing import duration, fastest, gain
from hashindex.runtime.threads import even_spans, run_tasks, spans, thread_count
from hashindex.store.manifest import Manifest
from hashindex.writing.attributes import named_attributes, read_attributes

TEXT_ROWS, VECTOR_ROWS, DIMENSIONS = 10_000_000, 500_000, 128
BATCH_ROWS, SHARDS = 65_536, 1_000


@dataclass
class Case:
    file: str
    title: str
    expected: np.ndarray
    write: Callable[[Path], Any]
    peer: str
    peer_read: Callable[[Path], Any]
    attributes: tuple[str, ...] = ()


def hex_strings(codes: np.ndarray) -> pa.Array:
    text = pa.py_buffer(codes.tobytes().hex().encode())
    return pa.Array.from_buffers(pa.binary(2 * codes.shape[1]), len(codes), [None, text]).cast(
        pa.string()
    )


def write_csv(path: Path, codes: np.ndarray, named: bool = False) -> None:
    names = {"id": [f"photos/{row}.jpg" for row in range(len(codes))]} if named else {}
    options = pa.csv.WriteOptions(include_header=named, quoting_style="none")
    pa.csv.write_csv(pa.table(names | {"hash": hex_strings(codes)}), path, options)


def read_strings(path: Path, names: list[str]) -> pa.Table:
    types = pa.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
    return pa.csv.read_csv(path, pa.csv.ReadOptions(column_names=names), convert_options=types)


def text_cases(n_rows: int) -> Iterator[Case]:
    random = np.random.default_rng(0)
    narrow = random.integers(0, 256, (n_rows, 8), np.uint8)
    wide = random.integers(0, 256, (n_rows, 32), np.uint8)
    lines, pairs = (
        partial(read_strings, names=["hash"]),
        partial(read_strings, names=["id", "hash"]),
    )
    for codes in (narrow, wide):
        bits, write = 8 * codes.shape[1], partial(write_csv, codes=codes)
        yield Case(
            f"{bits}.txt", f"hex lines, {bits} bits", codes, write, "pyarrow, as strings", lines
        )
    write = partial(write_csv, codes=narrow, named=True)
    yield Case("ids.csv", "CSV of id and 64-bit hash", narrow, write, "pyarrow, as strings", pairs)
    few = narrow[: max(1, n_rows // 10)]

    def write_json(path: Path) -> None:
        hashes = enumerate(hex_strings(few).to_pylist())
        path.write_text(json.dumps({f"photos/{row}.jpg": value for row, value in hashes}))

    def write_records(path: Path) -> None:
        hashes = enumerate(hex_strings(few).to_pylist())
        path.write_text("".join(f'{{"id":"photos/{n}.jpg","hash":"{h}"}}\n' for n, h in hashes))

    yield Case("ids.jsonl", "JSON lines", few, write_records, "pyarrow", pa.json.read_json)
    yield Case(
        "ids.json",
        "imagededup JSON",
        few,
        write_json,
        "json",
        lambda path: json.loads(path.read_bytes()),
    )


def table_cases(n_rows: int) -> Iterator[Case]:
    """Tables with ids and attributes, of which both sides read every column."""
    random = np.random.default_rng(0)
    codes = random.integers(0, 256, (n_rows, 8), np.uint8)
    vectors = random.standard_normal((n_rows // 10, DIMENSIONS), np.float32)
    details = {
        "year": random.integers(1990, 2030, n_rows),
        "score": random.random(n_rows).round(4),
        "camera": pa.array(["Canon", "Nikon", "Sony Alpha"]).take(random.integers(0, 3, n_rows)),
    }
    named = pa.table({"id": [f"photos/{row}.jpg" for row in range(n_rows)]} | details)
    hashes = named.append_column("hash", hex_strings(codes))
    column = pa.FixedSizeListArray.from_arrays(vectors.reshape(-1), DIMENSIONS)
    embeddings = named[: len(vectors)].append_column("vector", column)

    def write_records(table: pa.Table, path: Path) -> None:
        path.write_text("".join(json.dumps(row) + "\n" for row in table.to_pylist()))

    def write_shards(write: Callable, ending: str, table: pa.Table, folder: Path) -> None:
        folder.mkdir()
        for number, (start, stop) in enumerate(even_spans(len(table), SHARDS)):
            write(table[start:stop], folder / f"part-{number}.{ending}")

    def read_shards(form: str, folder: Path) -> None:
        pa.dataset.dataset(folder, format=form).to_table()

    few = vectors[: len(vectors) // 10]
    dimensions = {f"x{i}": values for i, values in enumerate(few.T)}
    wide = pa.table(named[: len(few)].to_pydict() | dimensions)
    for file, title, rows, expected, write, read in [
        ("t.csv", "CSV", hashes, codes, pa.csv.write_csv, pa.csv.read_csv),
        ("t.jsonl", "JSON lines", hashes, codes, write_records, pa.json.read_json),
        ("t.parquet", "Parquet", hashes, codes, pq.write_table, pq.read_table),
        ("v.csv", "CSV", wide, few, pa.csv.write_csv, pa.csv.read_csv),
        ("v.jsonl", "JSON lines", embeddings[: len(few)], few, write_records, pa.json.read_json),
        ("v.parquet", "Parquet", embeddings, vectors, pq.write_table, pq.read_table),
        *(
            (
                f"{form}-shards",
                f"{SHARDS:,} {title} shards",
                rows,
                expected,
                partial(write_shards, write, form),
                partial(read_shards, form),
            )
            for form, title, rows, expected, write in [
                ("csv", "CSV", hashes, codes, pa.csv.write_csv),
                ("parquet", "Parquet", embeddings, vectors, pq.write_table),
            ]
        ),
    ]:
        title += f" of {'hashes' if expected is codes else 'vectors'}, ids and 3 attributes"
        yield Case(file, title, expected, partial(write, rows), "pyarrow", read, tuple(details))


def vector_cases(n_rows: int) -> Iterator[Case]:
    vectors = np.random.default_rng(0).standard_normal((n_rows, DIMENSIONS), np.float32)

    def zarr_case(file: str, title: str, **options: Any) -> Case:
        def write(path: Path) -> None:
            zarr.create_array(path, data=vectors, **options)

        return Case(file, title, vectors, write, "zarr", lambda path: slices(zarr.open_array(path)))

    def slices(array: Any) -> None:
        """Peers read in the same batches as hashindex, so that neither holds the whole array."""
        height = array.chunks[0] if array.chunks else 1
        for start, stop in spans(n_rows, max(height, BATCH_ROWS - BATCH_ROWS % height)):
            array[start:stop]

    def read_npy(path: Path) -> None:
        array = np.load(path, mmap_mode="r")
        for start, stop in spans(n_rows, BATCH_ROWS):
            np.isfinite(array[start:stop]).all()

    def write_fvecs(path: Path) -> None:
        np.hstack([np.full((n_rows, 1), DIMENSIONS, np.int32), vectors.view(np.int32)]).tofile(path)

    def read_fvecs(path: Path) -> None:
        array = np.memmap(path, np.float32, "r").reshape(n_rows, -1)
        for start, stop in spans(n_rows, BATCH_ROWS):
            array[start:stop, 1:].copy()

    def write_hdf5(path: Path) -> None:
        with h5py.File(path, "w") as file:
            file["train"] = vectors

    def read_hdf5(path: Path) -> None:
        with h5py.File(path) as file:
            slices(file["train"])

    def read_parquet(path: Path) -> None:
        for _ in pq.ParquetFile(path).iter_batches(BATCH_ROWS):
            pass

    def write_parquet(path: Path) -> None:
        column = pa.FixedSizeListArray.from_arrays(vectors.reshape(-1), DIMENSIONS)
        pq.write_table(pa.table({"vector": column}), path, row_group_size=100_000)

    rows = (min(n_rows, 8_192), DIMENSIONS)
    yield zarr_case("zstd.zarr", "Zarr, zstd, chunks of whole rows", chunks=rows)
    yield zarr_case("auto.zarr", "Zarr, zstd, automatic chunks")
    yield zarr_case("lz4.zarr", "Zarr, Blosc LZ4", chunks=rows, compressors=BloscCodec(cname="lz4"))
    yield zarr_case(
        "shards.zarr", "Zarr, zstd, shards", chunks=(256, DIMENSIONS), shards=(65_536, DIMENSIONS)
    )
    yield Case(
        "a.npy",
        ".npy",
        vectors,
        lambda path: np.save(path, vectors),
        "numpy map, checked for NaN",
        read_npy,
    )
    yield Case("a.fvecs", ".fvecs", vectors, write_fvecs, "numpy", read_fvecs)
    yield Case("a.h5", "HDF5", vectors, write_hdf5, "h5py", read_hdf5)
    yield Case("a.parquet", "Parquet list column", vectors, write_parquet, "pyarrow", read_parquet)


def read_all(case: Case, path: Path, check: bool = False) -> None:
    """Open the file and read every batch on all cores, as a build does."""
    is_codes = case.expected.dtype == np.uint8
    source = hi.open_codes(path) if is_codes else hi.open_vectors(path, attributes=case.attributes)
    blank = Manifest(source.width, None)
    read_attributes(named_attributes(case.attributes, blank, source), blank, source, None)

    def read(start: int, stop: int) -> None:
        rows = source.read(start, stop)
        if check and not np.array_equal(rows, case.expected[start:stop]):
            raise AssertionError(f"{case.title}: wrong rows from {start}")

    if source.n_rows != len(case.expected):
        raise AssertionError(f"{case.title}: {source.n_rows} rows")
    size = max(source.chunk_rows, BATCH_ROWS - BATCH_ROWS % source.chunk_rows)
    list(
        run_tasks((partial(read, *span) for span in spans(source.n_rows, size)), thread_count(None))
    )


def main(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text-rows", type=int, default=TEXT_ROWS)
    parser.add_argument("--vector-rows", type=int, default=VECTOR_ROWS)
    parser.add_argument("--only", default="", help="a word in the format's title")
    parser.add_argument("--folder", type=Path, help="keep the generated files here, and reuse them")
    options = parser.parse_args(arguments)
    pa.set_cpu_count(thread_count(None))
    rows = []
    with contextlib.ExitStack() as stack:
        folder = options.folder or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.mkdir(exist_ok=True)
        cases = chain(
            text_cases(options.text_rows),
            table_cases(options.text_rows // 5),
            vector_cases(options.vector_rows),
        )
        for case in cases:
            if options.only.lower() not in case.title.lower():
                continue
            if not (path := folder / f"{len(case.expected)}-{case.file}").exists():
                case.write(path)
            read_all(case, path, check=True)
            ours = fastest(read_all, case, path, least=5)[0]
            theirs = fastest(case.peer_read, path, least=5)[0]
            times = duration(ours), case.peer, duration(theirs), gain(theirs / ours)
            rows.append([case.title, f"{len(case.expected):,}", *times])
    text = table(["Format", "Rows", "hashindex", "Peer", "Its time", "Gain"], rows)
    if options.only or (options.text_rows, options.vector_rows) != (TEXT_ROWS, VECTOR_ROWS):
        print(text)
    else:
        write_section(
            "performance.md", "reading", f"{text}\n\n{hardware('pyarrow', 'zarr', 'h5py')}"
        )
