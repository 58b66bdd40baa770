"""Lance's indexes of the same vectors, each at its quickest setting that reaches the recall."""

import shutil
from functools import partial

import lance
import numpy as np
import pyarrow as pa

from benchmarks.disk.eviction import cold
from benchmarks.disk.vectors import FOLDER, N_COLD, N_WARM, RECALL, K
from benchmarks.timing import fastest, timed
from hashindex.runtime.threads import spans

PATH = FOLDER / "rows.lance"
_PROBES = np.unique(np.geomspace(4, 1_024, 41).astype(int)).tolist()
_REFINE_FACTORS = 2, 5, 10, 20


def _indexes(case):
    """Building one takes long, so a large case gets only the kind that leads on the phrases."""
    count = int(case.n_rows**0.5)
    by_pq = {"index_type": "IVF_PQ", "num_sub_vectors": case.width // 8}
    by_rq = {"index_type": "IVF_RQ"}
    kinds = [(by_pq, count), (by_rq, count), (by_rq, 4 * count)]
    for kind, each in kinds[:1] if case.is_generated else kinds:
        yield f"{kind['index_type']}, {each:,} partitions", kind | {"num_partitions": each}


def _write_rows(case):
    """As float32, from which Lance builds far sooner than from float16."""
    rows, schema = case.rows(), pa.schema({"vector": pa.list_(pa.float32(), case.width)})

    def batch(span):
        values = np.asarray(rows[np.arange(*span)], np.float32)
        values /= np.linalg.norm(values, axis=1, keepdims=True)
        column = pa.FixedSizeListArray.from_arrays(values.ravel(), case.width)
        return pa.record_batch([column], schema)

    batches = pa.RecordBatchReader.from_batches(schema, map(batch, spans(case.n_rows, 2**16)))
    # In one file a row's address is its number, so no column of ids has to be read.
    return lance.write_dataset(batches, PATH, mode="overwrite", max_rows_per_file=case.n_rows)


def _search(dataset, probes, factor, query):
    nearest = {"column": "vector", "q": query, "k": K, "nprobes": probes, "refine_factor": factor}
    return dataset.to_table(["_distance"], nearest=nearest, with_row_id=True)["_rowid"].to_numpy()


def _open_search(probes, factor):
    return partial(_search, lance.dataset(PATH), probes, factor)


def _settings(case, queries):
    """For each refine factor, the fewest probes that reach the recall, unless a lower factor does
    with as few."""
    dataset, stop = lance.dataset(PATH), len(_PROBES)

    def recall(probes, factor):
        return case.recall(np.array([_search(dataset, probes, factor, each) for each in queries]))

    for factor in _REFINE_FACTORS:
        low, high, reached = 0, stop, None
        while low < high:
            middle = (low + high) // 2
            if (found := recall(_PROBES[middle], factor)) >= RECALL:
                high, reached = middle, found
            else:
                low = middle + 1
        if reached:
            yield _PROBES[stop := high], factor, reached


def measure(case):
    shutil.rmtree(PATH, ignore_errors=True)
    dataset, queries, results = _write_rows(case), case.queries()[:N_WARM], []
    queries /= np.linalg.norm(queries, axis=1, keepdims=True)
    for name, options in _indexes(case):
        seconds, _ = timed(dataset.create_index, "vector", metric="l2", replace=True, **options)
        for probes, factor, recall in list(_settings(case, queries)):
            search = _open_search(probes, factor)
            warm = fastest(lambda search=search: list(map(search, queries)))[0] / len(queries)
            opening = partial(_open_search, probes, factor)
            results.append(
                {"index": name, "probes": probes, "refine_factor": factor, "recall": recall}
                | {"build_seconds": seconds, "warm_seconds": warm}
                | cold(PATH, opening, queries[: N_COLD + 1])
            )
            print(results[-1], flush=True)
    shutil.rmtree(PATH)
    return min(results, key=lambda each: each["cold_seconds"])
