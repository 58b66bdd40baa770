"""Writes the tables of docs/performance.md. `PART --help` shows a part's options.

python -m benchmarks changes [adds|stress]
"""

import argparse

from benchmarks.changes import adds, stress

PARTS = {"adds": adds, "stress": stress}


def main(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=PARTS, help="by default both")
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    options = parser.parse_args(arguments)
    for name in [options.part] if options.part else PARTS:
        PARTS[name].main(options.arguments)
