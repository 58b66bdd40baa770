"""The time and the space that a build takes, beside SymphonyQG's, on every core."""

import os
import tempfile
from pathlib import Path

from benchmarks import datasets
from benchmarks.neighbors import peers, workloads
from benchmarks.report import table
from benchmarks.timing import duration, gain, overhead, timed

SETS = ("phrases",)


def sections(names, questions):
    """The indexes replace those in the cache."""
    lines = []
    for name in names:
        with tempfile.TemporaryDirectory() as folder:  # loads the kernels
            workloads.build(f"{name}-20k", Path(folder))
        ours, index = timed(workloads.build, name, workloads.index_path(name), overwrite=True)
        theirs, their_bytes = peers.build(name, peers.SymphonyQG(32, threads=os.cpu_count()))
        n_bytes = datasets.load(name).base.nbytes
        sizes = overhead(index.info()["bytes"] / n_bytes), overhead(their_bytes / n_bytes)
        lines.append([name, duration(ours), duration(theirs), gain(theirs / ours), *sizes])
    header = ["Data", "Our build", "`SymphonyQG-32`", "Gain", "Our size over the vectors'", "Its"]
    return {"neighbors-building": table(header, lines)}
