"""Times each feature in the library and as a command, for docs/performance.md.

    python -m benchmarks features [SECTION...] [--rows N...]

With no section it runs them all. It needs 6 GB of temporary files. With `--rows` it only prints.
"""

import argparse
import hashlib
import json
import os
import shutil
import tempfile
from collections import defaultdict
from functools import cache, partial
from pathlib import Path

import faiss
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import xxhash
from numpy.testing import assert_array_equal, assert_equal

import hashindex as hi
from benchmarks.features.data import ATTRIBUTES, DIMENSIONS, Collection
from benchmarks.memory import watched
from benchmarks.report import hardware, table, write_section
from benchmarks.speed.commands import HASHINDEX
from benchmarks.timing import digits, duration, fastest
from hashindex.export import delimited
from hashindex.hashers.registry import METHODS

SIZES = (1_000, 100_000, 10_000_000)
HEADER = ["Feature", "Rows", "Library", "Command", "Its memory", "Beside", "Its time", "Gain"]
N_BITS = 16
N_QUERIES = 1_000


def row(feature, seconds, command, beside, its_seconds):
    """`command` is the arguments of a command to run once. It or `seconds` may be None."""
    whole = ["", ""]
    if command:
        elapsed, peak = watched(HASHINDEX, *command)
        whole = [duration(elapsed), f"{peak / 2**20:,.0f} MiB"]
    ours, gain = (duration(seconds), f"{digits(its_seconds / seconds)}×") if seconds else ("", "")
    return [feature, ours, *whole, beside, duration(its_seconds), gain]


def remove(path):
    shutil.rmtree(path, ignore_errors=True)


def files_of(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def sync(path):
    with path.open("rb") as file:
        os.fsync(file.fileno())


def checksum(path):
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_64)


def read_csv(path):
    return sum(len(batch) for batch in pyarrow.csv.open_csv(path))


def flat(codes):
    index = faiss.IndexBinaryFlat(8 * codes.shape[1])
    index.add(codes)
    return index


def save(index, path):
    faiss.write_index_binary(index, str(path))
    sync(path)


def faiss_itq(vectors):
    encoder = faiss.index_factory(DIMENSIONS, f"ITQ{N_BITS},LSH")
    encoder.train(vectors)
    return encoder


def fits(data):
    """A fit reads a sample, so past 100k rows only the sampling is new, and ITQ shows that."""
    peer, _ = fastest(lambda: faiss_itq(data.vectors))
    for method in METHODS if data.n_rows <= 100_000 else ["itq"]:
        seconds, _ = fastest(partial(METHODS[method](N_BITS).fit, data.vectors_file))
        command = ["build", data.vectors_file, data.folder / f"{method}.hx", "--method", method]
        is_timed = method in ("ash", "bae", "itq")  # the command adds the same to every method
        command = [*command, "--bits", N_BITS] if is_timed else None
        yield row(method, seconds, command, "Faiss's ITQ", peer)


@cache
def fitted(method):
    return METHODS[method](N_BITS).fit(Collection(10_000, None).vectors)


def hashers(data):
    encoder, target = faiss_itq(data.vectors[:1_000]), data.folder / "encoded.npy"
    peer, _ = fastest(lambda: encoder.sa_encode(data.vectors))
    for method in METHODS:
        hasher, model = fitted(method), data.folder / "model.hx"
        seconds, codes = fastest(partial(hasher.transform, data.vectors))
        if method not in ("ash", "bae", "itq"):
            yield row(method, seconds, None, "Faiss's ITQ", peer)
            continue
        hi.build(data.vectors[:10], model, hasher=hasher, overwrite=True)
        command = ["encode", model, data.vectors_file, "-o", target, "--overwrite"]
        yield row(method, seconds, command, "Faiss's ITQ", peer)
        assert_array_equal(np.load(target), codes)


def outputs(data):
    """As many hits as the index has rows, up to 2M."""
    n_hits, sink = min(data.n_rows, 2_000_000), data.folder / "hits"
    queries = data.saved("queries.npy", data.codes[: n_hits // 1_000])
    for kind, path in (("numbers", data.numbered), ("strings", data.named)):
        index = hi.open(path)

        def write(form, index=index):
            with sink.open("wb") as file:
                for hits in index.iter_search(queries, 1_000):
                    file.writelines(delimited.lines(hits._fields, hits, form))

        search, _ = fastest(partial(index.search, queries, 1_000))
        command = ["search", path, queries, "-k", 1_000, "--format"]
        for form in ("tsv", "csv", "jsonl") if kind == "strings" else ("tsv",):
            seconds, _ = fastest(partial(write, form))
            assert_equal(sink.read_bytes().count(b"\n"), n_hits)
            yield row(f"{form}, ids as {kind}", seconds, [*command, form], "`search`", search)
    yield row("table, ids as strings", None, [*command, "table"], "`search`", search)


def exports(data):
    index = hi.open(data.named)
    columns = data.table.select(["file", "phash"])
    peers = {
        "`numpy.save`": lambda: np.save(data.folder / "peer.npy", data.codes),
        "pyarrow, hashes": lambda: data.written("peer.csv", columns.select([1])),
        "pyarrow, both": lambda: data.written("peer.csv", columns),
    }
    peers = {name: fastest(call)[0] for name, call in peers.items()}
    for ending, peer in {"npy": 0, "zarr": 0, "txt": 1, "csv": 2, "jsonl": 2}.items():
        target = data.folder / f"export.{ending}"
        seconds, _ = fastest(partial(hi.export_codes, index, target, overwrite=True))
        command = ["encode", data.named, "-o", target, "--overwrite"]
        yield row(f".{ending}", seconds, command, *list(peers.items())[peer])
        if ending == "jsonl":
            with target.open() as lines:
                assert_equal(json.loads(next(lines))["hash"], data.codes[0].tobytes().hex())
        else:
            written = hi.open_codes(target, id_column="none")
            assert_array_equal(written.read(0, written.n_rows), data.codes)
        remove(target) if target.is_dir() else target.unlink()


def builds(data):
    target = data.folder / "built.hx"

    def timed(source, **options):
        call = partial(hi.build_from_codes, source, target, **options)
        seconds, index = fastest(call, reset=partial(remove, target))
        assert_equal(len(index), data.n_rows)
        remove(target)
        return seconds

    plain = timed(data.codes_file, tables=0)
    reading, _ = fastest(partial(read_csv, data.table_file))
    command = ["build", data.codes_file, target, "--codes", "--tables=0"]
    peer, _ = fastest(lambda: save(flat(np.load(data.codes_file)), data.folder / "peer"))
    yield row("codes, no tables", plain, command, "Faiss's flat, saved", peer)
    seconds, command = timed(data.table_file), ["build", data.table_file, target]
    yield row("CSV with string ids", seconds, command, "pyarrow's read", reading)
    seconds = timed(data.table_file, attributes=dict.fromkeys(ATTRIBUTES, data.table_file))
    command += [f"--attribute={name}" for name in ATTRIBUTES]
    yield row("the same, 3 attributes", seconds, command, "pyarrow's read", reading)
    remove(data.folder / "named.hx")
    target.rename(data.folder / "named.hx")  # for the other sections


def searches(data):
    """Each run opens the index, so that no filter is remembered."""
    queries, peer = data.codes[:N_QUERIES], flat(data.codes)
    command = ["search", data.named, data.saved("queries.npy", queries)]
    names, years = data.table["file"], data.table["year"].to_numpy()
    sizes, tenth = data.table["size"].to_numpy(), np.arange(data.n_rows) % 10 == 0
    allowed = data.written("allowed.csv", pa.table({"id": names.filter(tenth)}))
    n_peer = N_QUERIES if data.n_rows <= 100_000 else 32  # it takes queries 32 at a time
    for feature, options, flags, passing in (
        ("string ids", {}, [], None),
        (
            "integer range",
            {"where": {"year": (2015, None)}},
            ["--where=year=2015.."],
            years >= 2015,
        ),
        ("float range", {"where": {"size": (None, 0.1)}}, ["--where=size<=0.1"], sizes <= 0.1),
        (
            "set of strings",
            {"where": {"camera": ["Nikon Z6", "Pixel 8"]}},
            ["--where=camera=Nikon Z6,Pixel 8"],
            pc.is_in(data.table["camera"], pa.array(["Nikon Z6", "Pixel 8"])).to_numpy(),
        ),
        ("a tenth of the ids allowed", {"allow": allowed}, ["--allow", allowed], tenth),
    ):
        seconds, found = fastest(lambda o=options: hi.open(data.named).search(queries, 10, **o))
        bitmap = None if passing is None else np.packbits(passing, bitorder="little")
        parameters = faiss.SearchParameters()
        if bitmap is not None:
            parameters.sel = selector = faiss.IDSelectorBitmap(bitmap)  # noqa: F841
        theirs, (distances, _) = fastest(
            partial(peer.search, queries[:n_peer], 10, params=parameters)
        )
        assert_array_equal(found.distances[:n_peer], distances)
        yield row(feature, seconds, command + flags, "Faiss's flat", theirs * N_QUERIES / n_peer)


def writes(data):
    """Faiss has to write its whole file to keep a change."""
    copy, n_changed = data.folder / "changed.hx", data.n_rows // 100
    chosen = data.table.take(np.arange(n_changed) * 100)
    fresh = chosen.set_column(0, "file", pc.binary_join_element_wise("new", chosen["file"], "/"))
    peer = flat(data.codes)
    saving, _ = fastest(partial(save, peer, data.folder / "peer"))

    def restore():
        remove(copy)
        shutil.copytree(data.named, copy, copy_function=os.link)  # no write changes a file

    def timed(feature, change, command, n_after, reset=restore, beside=("Faiss's save", saving)):
        seconds, _ = fastest(lambda: change(hi.open(copy)), reset=reset)
        assert_equal(len(hi.open(copy)), n_after)
        reset()
        return row(feature, seconds, command, *beside)

    for feature, rows, replace in (
        ("add 1 row", fresh[:1], False),
        ("add 1%", fresh, False),
        ("replace 1%", chosen, True),
    ):
        path = data.written("rows.csv", rows)
        options = {"attributes": dict.fromkeys(ATTRIBUTES, path), "replace": replace}
        change = partial(hi.Index.add, source=path, **options)
        command = ["add", copy, path, *["--replace"] * replace]
        yield timed(feature, change, command, data.n_rows + len(rows) * (not replace))
    for feature, rows in (("delete 1 id", chosen[:1]), ("delete 1%", chosen)):
        path = data.written("gone.csv", rows.select(["file"]))
        change, command = partial(hi.Index.delete, ids=path), ["delete", copy, "--ids", path]
        yield timed(feature, change, command, data.n_rows - len(rows))

    def with_gaps():
        restore()
        hi.open(copy).delete(path)

    def copy_files():
        for file in files_of(data.named):
            sync(shutil.copyfile(file, data.folder / "peer"))

    beside, n_left = ("a synced copy", fastest(copy_files)[0]), data.n_rows - n_changed
    yield timed("compact", hi.Index.compact, ["compact", copy], n_left, with_gaps, beside)
    remove(copy)
    hashing, _ = fastest(lambda: list(map(checksum, files_of(data.named))))
    seconds, _ = fastest(hi.open(data.named).verify)
    yield row("verify", seconds, ["verify", data.named], "reading and xxHash", hashing)


def groups(data):
    index = hi.open(data.named)
    pairing, pairs = fastest(partial(index.duplicates, 2))
    seconds, found = fastest(partial(index.duplicate_groups, 2))
    assert_equal(set(found.ids), {*pairs.left, *pairs.right})
    command = ["duplicates", data.named, "--radius", 2, "--groups"]
    yield row("groups within 2", seconds, command, "listing the pairs", pairing)
    same = data.saved("same.npy", np.repeat(data.codes[:1], data.n_rows, axis=0))
    index = hi.build_from_codes(same, data.folder / "same.hx")
    seconds, found = fastest(partial(index.duplicate_groups, 2))
    assert_array_equal(found.lims, [0, data.n_rows])
    peer, _ = fastest(lambda: np.unique(np.load(same).view(np.uint64), return_inverse=True))
    command = ["duplicates", index.path, "--radius", 2, "--drop"]
    yield row("all rows equal", seconds, command, "`numpy.unique`", peer)
    remove(index.path)


def neighbors(data):
    """Stored vectors and a recall target. Faiss's scan is exact, and needs no build."""
    vectors, path = data.vectors, data.folder / "stored.hx"
    queries = np.float32(vectors[:100] + np.random.default_rng(4).normal(size=(100, DIMENSIONS)))
    copying, _ = fastest(lambda: sync(shutil.copyfile(data.vectors_file, data.folder / "peer")))
    call = partial(hi.build, data.vectors_file, path, store_vectors=True)
    seconds, index = fastest(call, reset=partial(remove, path))
    yield row("build", seconds, None, "a synced copy", copying)
    peer, (_, nearest) = fastest(partial(faiss.knn, queries, vectors, 10))
    seconds, found = fastest(partial(index.search, queries, 10, recall=0.95))
    recall = (found.ids[:, :, None] == nearest[:, None]).sum() / nearest.size
    command = ["search", path, data.saved("near.npy", queries), "--recall=0.95"]
    beside = f"`faiss.knn`; {recall:.1%} of its hits found"
    yield row("100 queries, recall 0.95", seconds, command, beside, peer)
    remove(path)


def evaluation(data):
    """Faiss only finds the true neighbours, which is one step of an evaluation."""
    peer, _ = fastest(lambda: faiss.knn(data.vectors[:100], data.vectors, 10))
    labels = data.saved("labels.npy", np.digitize(data.vectors[:, 0], [-4, 0, 4]))
    command = ["evaluate", data.vectors_file, "--n-queries=100", "--bits", N_BITS]
    options = {"bits": [N_BITS], "n_queries": 100, "labels": labels}
    for method, feature in (("itq", "ITQ, with labels"), ("bae", "BAE, asymmetric, with labels")):
        seconds, _ = fastest(hi.evaluate, data.vectors_file, methods=method, **options)
        flags = ["--method", method, "--labels", labels]
        yield row(feature, seconds, [*command, *flags], "`faiss.knn`", peer)


_OF_CODES = builds, searches, outputs, exports, writes, groups
SECTIONS = {each.__name__: each for each in (*_OF_CODES, fits, hashers, neighbors, evaluation)}


def main(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    parser.add_argument("--rows", type=int, nargs="+", help="other row counts, from 1,000")
    options = parser.parse_args(arguments)
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"no section {unknown.pop()}")
    results = {name: defaultdict(list) for name in options.sections or SECTIONS}
    for n_rows in options.rows or SIZES:
        with tempfile.TemporaryDirectory() as folder:
            data = Collection(n_rows, Path(folder))
            for name, by_feature in results.items():
                for feature, *cells in SECTIONS[name](data):
                    by_feature[feature].append([feature, f"{data.n_rows:,}", *cells])
                    print(name, *by_feature[feature][-1], sep=" | ", flush=True)
    if not options.rows:
        for name, by_feature in results.items():
            rows = [line for lines in by_feature.values() for line in lines]
            write_section("performance.md", f"feature-{name}", table(HEADER, rows))
        write_section("performance.md", "feature-hardware", hardware("faiss-cpu", "pyarrow"))
