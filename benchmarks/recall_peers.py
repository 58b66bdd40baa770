"""Faiss's approximate indexes for `benchmarks.recall`, built once and cached."""

import json
import time

import faiss
import numpy as np

from benchmarks import datasets

FOLDER = datasets.CACHE / "recall"
TRAINING_ROWS = 32_768


def prepared(vectors, metric):
    """Faiss has no cosine metric, so it gets unit rows."""
    vectors = np.array(vectors, np.float32)
    if metric == "cosine":
        faiss.normalize_L2(vectors)
    return vectors


def code_indexes(width, n_bits):
    """Indexes of codes alone. OPQ rotates into at most 256 dimensions."""
    n_bytes = n_bits // 8
    kept = min(256, -(-width // n_bytes) * n_bytes)
    reduced = f"PCAR{n_bits}" if n_bits <= width else f"RR{n_bits}"
    return {"RaBitQ": f"{reduced},RaBitQfs", "OPQ": f"OPQ{n_bytes}_{kept},PQ{n_bytes}np"}


def refined_indexes(n_rows, width):
    """IVF-PQ fast scans with refinement: two code lengths, and fewer dimensions where many."""
    cells = f"IVF{2 ** round(np.log2(1.5 * np.sqrt(n_rows)))}"
    names = [f"{cells},PQ{width // 2}x4fs", f"{cells},PQ{width // 4}x4fs"]
    names.append(f"{cells},PQ{width // 2}x4fsr")
    if width > 400:
        names += [f"PCAR{kept},{cells},PQ{kept // 2}x4fs" for kept in (128, 256)]
    return [f"{name},RFlat" for name in names]


def built(name, factory):
    """The index and its build's CPU seconds on one thread, with its bytes for each row."""
    path = FOLDER / name / f"{factory}.faiss"
    record = path.with_suffix(".json")
    faiss.omp_set_num_threads(1)
    if not record.exists():
        data = datasets.load(name)
        rows = prepared(data.base, data.metric)
        # On unit rows both metrics rank alike. Each kind of index gets the one that suits it.
        by_product = data.metric == "cosine" and factory.startswith(("IVF", "HNSW"))
        metric = faiss.METRIC_INNER_PRODUCT if by_product else faiss.METRIC_L2
        sample = rows[np.random.default_rng(0).permutation(len(rows))[:TRAINING_ROWS]]
        start = time.process_time()
        index = faiss.index_factory(rows.shape[1], factory, metric)
        index.train(rows if "IVF" in factory else sample)
        index.add(rows)
        seconds = time.process_time() - start
        path.parent.mkdir(parents=True, exist_ok=True)
        faiss.write_index(index, str(path))
        record.write_text(json.dumps({"build": seconds, "bytes": path.stat().st_size / len(rows)}))
    return faiss.read_index(str(path)), json.loads(record.read_text())
