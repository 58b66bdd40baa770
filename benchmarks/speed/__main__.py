"""Runs the speed benchmarks and writes their tables and plots into docs/performance.md.

    python -m benchmarks speed [SECTION...]

With no section it runs them all. The first run also builds about 35 GB of indexes and arrays in
the cache folder; `--prepare` does only that.
"""

import argparse
from pathlib import Path

from benchmarks.report import hardware, write_section
from benchmarks.speed import commands, duplicates, end_to_end, lookups, scale, scans

SECTIONS = {
    "scan": scans.top_ten,
    "scan-10m": scans.top_ten_large,
    "scan-avx2": scans.top_ten_avx2,
    "results": scans.larger_results,
    "one-query": scans.one_query,
    "limits": scans.hardware_shares,
    "kinds": lookups.kinds_of_code,
    "lookup-64": lookups.short_codes,
    "lookup-256": lookups.long_codes,
    "auto": lookups.auto_strategy,
    "threads": lookups.two_threads,
    "duplicates": duplicates.all_pairs,
    "filters": duplicates.filters,
    "encoding": commands.encoding,
    "command-line": commands.command_line,
    "end-to-end": end_to_end.main_job,
    "growth": scale.growth,
    "out-of-core": scale.out_of_core,
}


def main(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    parser.add_argument("--prepare", action="store_true", help="only build what is searched")
    parser.add_argument("--pdq", type=Path, help="a folder of vPDQ lists, for the section `kinds`")
    options = parser.parse_args(arguments)
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"no section {unknown.pop()}")
    if options.prepare:
        for corpus in (*scans.CORPORA, *lookups.corpora(), *duplicates.CORPORA):
            corpus.open()
        scale.prepare()
        return
    scans.warm_up()
    for name in options.sections or SECTIONS:
        extra = [options.pdq] if name == "kinds" else []
        write_section("performance.md", name, SECTIONS[name](*extra))
    write_section("performance.md", "hardware", hardware("faiss-cpu", "usearch"))
