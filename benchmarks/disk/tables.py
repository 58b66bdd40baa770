"""Words the results, and multiplies them out to larger indexes."""

import math

from benchmarks.report import hardware, table
from benchmarks.timing import digits, duration, gain, overhead
from hashindex.store.manifest import MAX_SEGMENT_ROWS

PAGE, CORES = "performance.md", 64


def _mebibytes(n_bytes):
    return f"{digits(n_bytes / 2**20)} MiB"


def _title(case):
    kind = "generated" if case.is_generated else "phrases"
    return f"{case.n_rows // 10**6}M×{case.width} {kind}"


def _vector_tables(results, cases):
    builds, searches, peers = [], [], []
    for case in (each for each in cases if each.name in results):
        own, title = results[case.name], _title(case)
        seconds = own["build_seconds"]
        time = duration(seconds) if seconds < 600 else f"{seconds / 60:.1f} min"
        builds.append(
            [
                title,
                time,
                _mebibytes(own["build_peak"]),
                f"{own['bytes'] / 1e9:.1f} GB",
            ]
        )
        recall = f"{own['recall']:.3f}"
        read = _mebibytes(own["cold_bytes"])
        searches.append(
            [
                title,
                recall,
                duration(own["warm_seconds"]),
                duration(own["cold_seconds"]),
                read,
                _mebibytes(own["peak"]),
            ]
        )
        if peer := results.get(f"lance-{case.name}"):
            setting = f"{peer['index']}; {peer['probes']} probes, refined {peer['refine_factor']}×"
            times = map(duration, (peer["warm_seconds"], peer["cold_seconds"]))
            ratio = gain(peer["cold_seconds"] / own["cold_seconds"])
            peers.append(
                [
                    title,
                    setting,
                    f"{peer['recall']:.3f}",
                    *times,
                    _mebibytes(peer["cold_bytes"]),
                    ratio,
                ]
            )
    yield table(["Rows", "Build", "Peak memory", "Index"], builds)
    yield table(["Rows", "Recall", "Warm query", "Cold query", "It reads", "Peak memory"], searches)
    if {"1Mx384", "10Mx384"} <= results.keys():
        build, query = (
            results["10Mx384"][key] / results["1Mx384"][key]
            for key in ("build_seconds", "warm_seconds")
        )
        yield (
            f"From 1M×384 to 10M×384, the build takes {overhead(build)} the time, "
            f"and a warm query {overhead(query)}."
        )
    yield table(
        [
            "Rows",
            "Lance's index",
            "Recall",
            "Warm query",
            "Cold query",
            "It reads",
            "Our gain, cold",
        ],
        peers,
    )


def _code_tables(results, sizes):
    builds, searches = [], []
    for name, n_rows in (each for each in sizes.items() if each[0] in results):
        own, title = results[name], f"{n_rows // 10**6:,}M"
        size = own["bytes"] / n_rows
        builds.append(
            [
                title,
                duration(own["build_seconds"]),
                _mebibytes(own["build_peak"]),
                f"{size:.1f}",
            ]
        )
        lookups = (
            duration(own["warm_seconds"]),
            duration(own["cold_seconds"]),
            _mebibytes(own["cold_bytes"]),
        )
        scans = (
            duration(own[key]) for key in ("scan_seconds", "cold_scan_seconds", "read_seconds")
        )
        searches.append([title, *lookups, *scans, _mebibytes(own["peak"])])
    yield table(["Codes", "Build", "Peak memory", "Bytes a code"], builds)
    yield table(
        [
            "Codes",
            "Warm lookup",
            "Cold lookup",
            "It reads",
            "Warm scan, in a batch",
            "Cold scan",
            "Reading its files",
            "Peak memory",
        ],
        searches,
    )


def _projection(results, case, n_codes):
    vectors, codes = results[case.name], results[f"{n_codes // 10**6}M-codes"]

    def per_row(value, n_rows):
        return lambda n: value * n / n_rows

    # A query is taken to grow with a segment's rows as it did from 1M×384 to 10M×384.
    growth = {
        key: math.log10(results["10Mx384"][key] / results["1Mx384"][key])
        for key in ("warm_seconds", "cold_seconds", "cold_bytes")
    }

    def per_query(key, unit):
        def figure(n):
            n_segments = -(-n // MAX_SEGMENT_ROWS)
            return vectors[key] * n_segments * (n / n_segments / case.n_rows) ** growth[key] / unit

        return figure

    figures = {
        "Segments": lambda n: -(-n // MAX_SEGMENT_ROWS),
        f"**Vectors** of {case.width} float16: disk, GB": per_row(
            vectors["bytes"] / 1e9, case.n_rows
        ),
        "Build, core-hours": per_row(2 * vectors["build_seconds"] / 3600, case.n_rows),
        "A warm query, ms": per_query("warm_seconds", 1e-3),
        "A cold query, ms": per_query("cold_seconds", 1e-3),
        "What it reads, MiB": per_query("cold_bytes", 2**20),
        "**Codes** of 64 bits: disk, GB": per_row(codes["bytes"] / 1e9, n_codes),
        "Build, core-minutes": per_row(2 * codes["build_seconds"] / 60, n_codes),
        "A cold lookup at radius 4, ms": per_row(codes["cold_seconds"] * 1e3, n_codes),
        f"Top-10 scans a second on {CORES} cores": lambda n: (
            CORES * n_codes / n / codes["scan_seconds"]
        ),
    }
    rows = [
        [title, *(f"{float(f'{figure(n):.2g}'):,g}" for n in (10**9, 10**10))]
        for title, figure in figures.items()
    ]
    return table(["Projected", "1 billion rows", "10 billion rows"], rows)


def sections(results, cases, code_sizes):
    yield PAGE, "disk-hardware", hardware("pylance")
    yield PAGE, "disk-vectors", "\n\n".join(_vector_tables(results, cases))
    yield PAGE, "disk-codes", "\n\n".join(_code_tables(results, code_sizes))
    name, n_codes = list(code_sizes.items())[-1]
    if {name, "1Mx384", "10Mx384"} <= results.keys():
        largest = max(
            (each for each in cases if each.name in results), key=lambda each: each.n_rows
        )
        yield "scaling.md", "projection", _projection(results, largest, n_codes)
