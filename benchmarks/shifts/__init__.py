"""The recall that targets reach, and its cost, when queries or rows are not of the usual kind."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.report import hardware, table, write_section
from benchmarks.shifts import invented, known
from benchmarks.shifts.judging import SLACK, TARGETS, Bench
from benchmarks.timing import digits

PARTS = {
    "Kinds that were known when the engine was designed": known.GROUPS,
    "Kinds that took no part in the design": invented.GROUPS,
}
HEADER = ["Rows", "Queries", *(f"At {target}" for target in TARGETS), "Cost"]


def cells(outcome, previous=None):
    recalls = [
        f"**{recall:.3f} (miss)**" if is_miss else f"{recall:.3f}"
        for recall, is_miss in zip(outcome.recalls, outcome.misses, strict=True)
    ]
    rows = "" if previous and previous.rows == outcome.rows else outcome.rows
    return [rows, outcome.queries, *recalls, f"{digits(outcome.cost)}×"]


def run(group, options):
    with tempfile.TemporaryDirectory() as folder:
        for outcome in group(Bench(Path(folder), not options.from_source, options.questions)):
            print(" | ".join(cells(outcome)), flush=True)
            yield outcome


def main(arguments):
    names = [group.__name__ for groups in PARTS.values() for group in groups]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--questions", type=Path, help="a text file of real questions, one a line")
    parser.add_argument("--only", nargs="+", choices=names, help="print these, and write nothing")
    parser.add_argument(
        "--from-source", action="store_true", help="store no vectors; print, and write nothing"
    )
    options = parser.parse_args(arguments)
    text, everything = [], []
    for title, groups in PARTS.items():
        chosen = [group for group in groups if group.__name__ in (options.only or names)]
        outcomes = [outcome for group in chosen for outcome in run(group, options)]
        text += [f"{title}:", table(HEADER, map(cells, outcomes, [None, *outcomes], strict=False))]
        everything += outcomes
    if not (options.only or options.from_source):
        misses = [is_miss for outcome in everything for is_miss in outcome.misses]
        text.append(
            f"{sum(misses)} of these {len(misses)} figures are more than {SLACK} under their "
            f"target. {hardware()}"
        )
        write_section("quality.md", "shifts", "\n\n".join(text))
