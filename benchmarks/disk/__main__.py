"""Runs the named cases one at a time, and then writes the tables from all that have been run.

Each index is removed once it is measured. The largest takes about 60 GB while it is built.
"""

import argparse
import json
import shutil
from functools import partial

from benchmarks.disk import codes, tables, vectors
from benchmarks.disk.vectors import FOLDER, Case
from benchmarks.report import write_section

M = 10**6
VECTORS = [
    Case("phrases", M, 384),
    *(Case(f"{n}Mx{d}", n * M, d) for n, d in ((1, 384), (10, 384), (100, 96))),
]
CODES = {f"{n}M-codes": n * M for n in (10, 30, 1_000)}


def _measure_lance(case):
    from benchmarks.disk import lance_peer

    return lance_peer.measure(case)


# Each one's work, and the bytes of disk that it needs.
CASES = {
    **{
        each.name: (partial(vectors.measure, each), each.n_rows * (3 * each.width + 310))
        for each in VECTORS
    },
    **{
        f"lance-{each.name}": (partial(_measure_lance, each), each.n_rows * 5 * each.width)
        for each in VECTORS[:3]
    },
    **{name: (partial(codes.measure, n_rows), 38 * n_rows) for name, n_rows in CODES.items()},
}


def main(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=[*CASES, "none"], help="by default, all")
    FOLDER.mkdir(parents=True, exist_ok=True)
    for name in (each for each in parser.parse_args(arguments).cases or CASES if each != "none"):
        work, n_bytes = CASES[name]
        if shutil.disk_usage(FOLDER).free < n_bytes:
            parser.error(f"{name} needs {n_bytes / 1e9:.0f} GB of free disk in {FOLDER}")
        (FOLDER / f"{name}.json").write_text(text := json.dumps(work()))
        print(name, text, flush=True)
    results = {file.stem: json.loads(file.read_text()) for file in FOLDER.glob("*.json")}
    for page, section, text in tables.sections(results, VECTORS, CODES):
        write_section(page, section, text)
