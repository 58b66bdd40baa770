"""Times the search for true neighbours, and writes its sections of docs/performance.md.

python -m benchmarks neighbors [--part PART...] [--sets NAME...] [--questions FILE] [--fresh]

Every index is built once and kept in the cache folder. With `--sets`, tables are only printed.
"""

import argparse
import shutil
from pathlib import Path

from benchmarks.neighbors import ablation, building, codes, rates, work, workloads
from benchmarks.report import write_section

PARTS = {"building": building, "rates": rates, "work": work, "ablation": ablation, "codes": codes}


def main(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--sets", nargs="+", metavar="NAME")
    parser.add_argument("--questions", type=Path, help="a text file of real questions, one a line")
    parser.add_argument("--fresh", action="store_true", help="build our own indexes again")
    options = parser.parse_args(arguments)
    if options.fresh:
        for path in workloads.FOLDER.glob("*/hashindex.hx"):
            shutil.rmtree(path)
    for part in map(PARTS.get, options.part):
        for name, text in part.sections(options.sets or part.SETS, options.questions).items():
            if options.sets:
                print(f"\n{text}\n", flush=True)
            else:
                write_section("performance.md", name, text)
