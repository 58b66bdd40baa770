"""What codes alone find, beside Faiss's codes of the same length."""

import tempfile
from functools import partial

import hashindex as hi
from benchmarks import datasets
from benchmarks.neighbors import peers
from benchmarks.neighbors.workloads import Workload
from benchmarks.report import table
from benchmarks.timing import fastest

SETS = datasets.NAMES
_BITS = 128


def _line(name):
    workload, kept = Workload(name), _BITS // 8
    width = workload.rows.shape[1]
    rotated = min(256, -(-width // kept) * kept)
    rabitq = peers.Faiss(f"{'PCAR' if width >= _BITS else 'RR'}{_BITS},RaBitQfs", 32_768)
    opq = peers.Faiss(f"OPQ{kept}_{rotated},PQ{kept}np", 32_768)
    for peer in (rabitq, opq):
        peers.load(name, peer)
    with tempfile.TemporaryDirectory() as folder:
        hi.build(workload.rows, folder, hasher=hi.BAE(_BITS), metric=workload.metric).close()
        search = partial(hi.open(folder, threads=1).search, k=10)
        searches = (
            lambda rows: search(rows).ids,
            *(partial(each.search, 10) for each in (rabitq, opq)),
        )
        times, found = zip(*(fastest(each, workload.queries) for each in searches), strict=True)
    cells = [f"{workload.recall(ids):.3f}" for ids in found]
    return [name, *cells, f"{len(workload.queries) / times[0]:,.0f}", f"{times[1] / times[0]:.1f}×"]


def sections(names, questions):
    header = ["Data", "BAE", "RaBitQ", "OPQ", "BAE, queries/s", "Against RaBitQ"]
    return {"recall-codes": table(header, map(_line, names))}
