"""Runs one benchmark, which writes its tables into the docs. `NAME --help` shows its options."""

import argparse
import ast
import importlib
import sys
from pathlib import Path

from benchmarks import report


def summaries():
    """The first line of each benchmark's docstring, read without importing its peers."""
    return {
        path.parent.name: (ast.get_docstring(ast.parse(path.read_bytes())) or "").split("\n")[0]
        for path in sorted(Path(__file__).parent.glob("*/__init__.py"))
    }


def main():
    benchmarks = summaries()
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        epilog="\n".join(f"{name:12}{summary}" for name, summary in benchmarks.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--docs", type=Path, help="a folder to write to, in place of docs/")
    parser.add_argument("name", choices=benchmarks, metavar="NAME")
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    if options.docs:
        report.DOCS = options.docs.absolute()
        (report.DOCS / "images").mkdir(parents=True, exist_ok=True)
    # A package has a `main(arguments)`, of its own or in its `__main__`.
    package = importlib.import_module(f"benchmarks.{options.name}")
    if not hasattr(package, "main"):
        package = importlib.import_module(f"{package.__name__}.__main__")
    sys.argv[0] = f"{parser.prog} {options.name}"  # for its usage line
    package.main(options.arguments)


if __name__ == "__main__":
    main()
