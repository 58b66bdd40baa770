"""Kills a writer under live readers, and damages an index, at random. Fails at the first fault.

python -m benchmarks changes stress

Children are forked from a parent that has loaded the kernels, so this needs Linux or macOS.
"""

import argparse
import multiprocessing
import os
import random
import signal
import tempfile
import time
import traceback
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

import hashindex as hi
from benchmarks.report import hardware, table, write_section
from hashindex.errors import DamagedIndexError
from hashindex.store import parts
from hashindex.store.manifest import WRITER_FOLDER, read_manifest

STEPS_PER_WRITER = 4
WRITES = ("add", "add", "replace", "replace", "delete", "delete", "compact", "overwrite")
FAULT, REFUSED_BY_OPEN, FOUND_BY_VERIFY = 1, 2, 3
fork = multiprocessing.get_context("fork")


def in_child(work):
    """Start `work` in a forked child, whose exit status is its result."""
    if pid := os.fork():
        return pid
    status = FAULT
    try:
        status = work() or 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def exit_status(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def digest(ids, codes):
    return hash((ids.tobytes(), codes.tobytes()))


def rows_of(index):
    return tuple(map(np.concatenate, zip(*index.iter_codes(), strict=True)))


class History:
    """Seeded writes, and the digest of the rows that each leaves, worked out without an index."""

    def __init__(self, n_steps, seed):
        rng = np.random.default_rng(seed)
        ids, codes = np.empty(0, np.int64), np.empty((0, 8), np.uint8)
        self.steps, self.digests = [], []
        for step in range(n_steps):
            write = rng.choice(WRITES) if step else "overwrite"
            count = 2_500 if write == "overwrite" else rng.choice([1, 10, 700])
            if write in ("add", "overwrite"):
                given = np.arange(count) + step * 10_000
            else:
                given = rng.choice(ids, min(count, len(ids) - 1), replace=False)
            new = rng.integers(0, 256, (len(given), 8), dtype=np.uint8)
            if write != "compact":
                kept = ~np.isin(ids, given) & (write != "overwrite")
                ids, codes = ids[kept], codes[kept]
            if write not in ("compact", "delete"):
                ids, codes = np.concatenate([ids, given]), np.concatenate([codes, new])
            self.steps.append((str(write), given, new))
            self.digests.append(digest(ids, codes))

    def apply(self, step, path):
        write, ids, codes = self.steps[step]
        if write == "overwrite":
            hi.build_from_codes(codes, path, ids=ids, overwrite=True, threads=1)
            return
        with hi.open(path, threads=1, lock_timeout=0) as index:  # a dead writer holds no lock
            if write == "compact":
                index.compact()
            elif write == "delete":
                index.delete(ids)
            else:
                index.add(codes, ids=ids, replace=write == "replace")


def check_reader(index, history, earliest):
    """The step whose rows the reader sees; raises unless there is one, from `earliest` on."""
    ids, codes = rows_of(index)
    step = history.digests.index(digest(ids, codes), earliest)
    assert index.search(codes[-1:], 1).ids[0, 0] == ids[-1]
    assert index.radius_search(codes[:1], 0).ids.tolist() == [ids[0]]
    return step


def read_until(stop, path, history, reopen, n_reads):
    index, step = hi.open(path, threads=1), 0
    while not stop.value:
        time.sleep(0.02)
        check_reader(index, history, step)  # its files may be gone by now
        if reopen:
            index = hi.open(path, threads=1)
            index.verify()
        else:
            index.refresh()
        step = check_reader(index, history, step)
        with n_reads.get_lock():
            n_reads.value += 1


def kill_writers(folder, n_kills, seed):
    path, rng, counts = folder / "killed", random.Random(seed), Counter()
    history = History(16 + 2 * STEPS_PER_WRITER * n_kills, seed)
    for step in range(12):  # also loads every kernel
        history.apply(step, path)
        check_reader(hi.open(path, threads=1), history, step)
    done, stop, n_reads = fork.RawValue("q", step), fork.RawValue("b", 0), fork.Value("q", 0)
    readers = [
        in_child(lambda reopen=reopen: read_until(stop, path, history, reopen, n_reads))
        for reopen in (False, True)
    ]

    def write():
        for _ in range(STEPS_PER_WRITER):
            history.apply(done.value + 1, path)
            done.value += 1

    longest_wait = 0.05
    try:
        while counts["Writers killed"] < n_kills:
            first, writer = done.value, in_child(write)
            time.sleep(rng.uniform(0, longest_wait))
            os.kill(writer, signal.SIGKILL)
            status = exit_status(writer)
            assert status in (0, -signal.SIGKILL), f"the writer ended with status {status}"
            longest_wait *= 1.02 if done.value == first else 0.98  # follow the disk's pace
            with hi.open(path, threads=1) as index:
                index.verify()
                found = digest(*rows_of(index))
            assert found in history.digests[done.value : done.value + 2], "rows were lost"
            if status:
                counts["Writers killed"] += 1
                counts["Kills that left files behind"] += bool(unnamed_parts(path))
                counts["Kills between a commit and its return"] += (
                    found != history.digests[done.value]
                )
            done.value += found != history.digests[done.value]
    finally:
        stop.value = 1
        statuses = list(map(exit_status, readers))
    assert statuses == [0, 0], f"the readers ended with statuses {statuses}"
    history.apply(done.value + 1, path)
    assert not unnamed_parts(path)
    return {**counts, "Writes completed": done.value, "States checked by readers": n_reads.value}


def unnamed_parts(path):
    named = {part.name for part in read_manifest(path).parts()} | {"zarr.json", WRITER_FOLDER}
    return {entry.name for entry in path.iterdir()} - named


def build_to_damage(path, rng):
    """An index with every kind of file, and queries for it."""
    vectors = rng.normal(size=(17_100, 24)).astype(np.float32)
    names = np.array([f"row {row}" for row in range(len(vectors))])

    def labels(rows):
        numbers = np.arange(len(vectors))[rows]
        attributes = {"year": numbers % 9, "size": numbers / 7, "kind": (numbers % 5).astype(str)}
        attributes["tags"] = pa.array([[str(n % 50), "x"] if n % 3 else None for n in numbers])
        return {"ids": names[rows], "attributes": attributes}

    old, new = slice(17_000), slice(17_000, None)  # enough for an inverted file and links
    index = hi.build(
        vectors[old], path, hasher=hi.LSH(45), store_vectors=True, threads=1, **labels(old)
    )
    index.add(vectors[new], **labels(new))
    index.delete(names[::17])
    assert any(path.glob("segment-*/links"))
    return vectors[::600], names[1::50]


def use(index, queries, names):
    """Every kind of read. A damaged index may give wrong answers, or say that it is damaged."""
    filters = {}, {"where": {"year": (2, 7), "kind": ["1", "3"]}}, {"allow": names}
    filters += {"where": "'7' in tags"}, {"where": "'7' not in tags or size = 1"}
    reads = [lambda: index.duplicates(2), lambda: index.duplicate_groups(2), lambda: rows_of(index)]
    reads.append(lambda: index.get([name for name in names if name in index]).to_pylist())
    for options in (*({"strategy": name} for name in ("scan", "probe")), *filters):
        reads.append(lambda options=options: index.search(queries, 20, **options))
        reads.append(lambda options=options: index.search(queries[0], 10**4, **options))
        reads.append(lambda options=options: index.radius_search(queries, 9, **options))
    # Lists are searched whole, through a mask, and repacked for a filter that keeps under half.
    for options in ({}, {"where": "year < 7"}, {"where": "year < 4"}):
        for scoring in ({"scoring": "asymmetric"}, {"rerank": 40}, {"recall": 0.9}, {"recall": 1}):
            reads.append(partial(index.search, queries, **scoring, **options))
        reads.append(partial(index.search, queries[0], **options))
        reads.append(partial(index.search, queries[:3], 200, recall=0.99, **options))
        reads.append(partial(index.radius_search, queries[:3], distance=4.5, **options))
    for read in reads:
        with suppress(DamagedIndexError):
            read()


def damaged_copy(content, rng):
    kind, at = (
        rng.choice(["Truncations", "Byte flips", "Runs of flips"]),
        rng.integers(len(content)),
    )
    if kind == "Truncations":
        return str(kind), content[:at]
    changed = np.frombuffer(content, np.uint8).copy()
    run = changed[at : at + (1 if kind == "Byte flips" else 4_096)]
    run ^= rng.integers(1, 256, len(run), dtype=np.uint8)
    return str(kind), changed.tobytes()


def damage_files(folder, n_damages, seed):
    path, rng, counts = folder / "damaged", np.random.default_rng(seed), Counter()
    queries, names = build_to_damage(path, rng)
    use(hi.open(path, threads=1), queries, names)
    files = [
        file for file in path.rglob("*") if file.is_file() and file.parent.name != WRITER_FOLDER
    ]
    # Data files get most of the damage, since theirs can reach a kernel.
    weights = np.array([1 if file.name == "zarr.json" else 6 for file in files], float)
    weights[files.index(path / "zarr.json")] = 10

    def open_and_use():
        signal.setitimer(signal.ITIMER_PROF, 60)  # a hang is a fault too
        parts.SMALL_FILE = 0  # as in a large index, where `open` checks only sizes
        try:
            index = hi.open(path, threads=1)
        except hi.HashIndexError:
            return REFUSED_BY_OPEN
        use(index, queries, names)
        try:
            index.verify()
        except DamagedIndexError:
            return FOUND_BY_VERIFY
        return FAULT

    for number in rng.choice(len(files), n_damages, p=weights / weights.sum()):
        file = files[number]
        content = file.read_bytes()
        kind, changed = damaged_copy(content, rng)
        file.write_bytes(changed)
        status = exit_status(in_child(open_and_use))
        file.write_bytes(content)
        assert status in (REFUSED_BY_OPEN, FOUND_BY_VERIFY), f"{kind} in {file}: status {status}"
        counts[kind] += 1
        counts["Refused by `open`"] += status == REFUSED_BY_OPEN
        counts["Searched, then found by `verify`"] += status == FOUND_BY_VERIFY
    return counts


def main(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=1_000)
    parser.add_argument("--damages", type=int, default=1_000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as folder:
        kills = kill_writers(Path(folder), options.kills, options.seed)
        damages = damage_files(Path(folder), options.damages, options.seed)
    last = "Refused by `open`", "Searched, then found by `verify`"
    counts = [*kills.items(), *sorted(damages.items(), key=lambda item: (item[0] in last, item))]
    rows = table(["Event", "Count"], [(name, f"{count:,}") for name, count in counts])
    outcome = "No row was lost, no process crashed, and every damage was reported."
    write_section("performance.md", "stress", f"{rows}\n\n{outcome} {hardware()}")
