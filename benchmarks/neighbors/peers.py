"""Other libraries' indexes, built once on one thread and kept in the cache folder."""

import json
import time
from functools import partial

import numpy as np

from benchmarks import datasets

FOLDER = datasets.CACHE / "neighbors"
_BEAMS = (10, 13, 17, 22, 30, 40, 55, 75, 100, 135, 180, 250, 350, 500, 700, 1000, 1500, 2200)
_PROBES = (2, 3, 5, 8, 12, 18, 27, 40, 60, 90, 135, 200, 300, 450, 700)


def prepared(vectors, metric):
    """Peers get unit rows for the cosine metric, so that they spend no time on lengths."""
    vectors = np.array(vectors, np.float32)
    if metric == "cosine":
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors


class SymphonyQG:
    family = "SymphonyQG"

    def __init__(self, degree):
        self.name, self._degree = f"SymphonyQG-{degree}", degree

    def build(self, rows, metric):
        from rabitqlib import SymqgIndex

        options = {"max_degree": self._degree, "ef_construction": 200, "metric": metric, "seed": 0}
        self._index = SymqgIndex(rows.shape[1], nbits=32, **options)
        self._index.add(rows, num_threads=1)

    def save(self, path):
        self._index.save(path)

    def load(self, path):
        from rabitqlib import SymqgIndex

        self._index = SymqgIndex.load(path)

    def ladders(self, k):
        """Lists of searches, each of rising effort. A search takes queries and returns ids."""
        search = self._index.search
        yield [lambda rows, ef=ef: search(rows, k, ef)[0] for ef in _BEAMS if ef >= k]


class ScaNN:
    family = name = "ScaNN"

    def build(self, rows, metric):
        import scann

        is_angular, n_leaves = metric == "cosine", round(2 * len(rows) ** 0.5)
        builder = scann.scann_ops_pybind.builder(
            rows, 10, "dot_product" if is_angular else "squared_l2"
        )
        builder.set_n_training_threads(1)
        spilling = {"spherical": True, "soar_lambda": 1.5} if is_angular else {}
        builder.tree(n_leaves, 40, quantize_centroids=True, **spilling)
        builder.score_ah(2, anisotropic_quantization_threshold=0.2 if is_angular else np.nan)
        self._index = builder.reorder(100).build()

    def save(self, path):
        path.mkdir(exist_ok=True)
        self._index.serialize(str(path))

    def load(self, path):
        import scann

        self._index = scann.scann_ops_pybind.load_searcher(str(path))

    def ladders(self, k):
        def search(factor, leaves, rows):
            if len(rows) == 1:
                return self._index.search(rows[0], k, factor * k, leaves)[0][None]
            return self._index.search_batched(rows, k, factor * k, leaves)[0]

        for factor in (2, 4, 10):
            yield [partial(search, factor, leaves) for leaves in _PROBES]


class Faiss:
    def __init__(self, factory):
        self.name = factory
        self.family = "Faiss HNSW" if factory.startswith("HNSW") else "Faiss IVF fast scan"

    def build(self, rows, metric):
        import faiss

        faiss.omp_set_num_threads(1)
        by_product = metric == "cosine" and not self.name.startswith("PCA")
        kind = faiss.METRIC_INNER_PRODUCT if by_product else faiss.METRIC_L2
        self._index = faiss.index_factory(rows.shape[1], self.name, kind)
        self._index.train(rows[:: 1 + len(rows) // 160_000])
        self._index.add(rows)

    def save(self, path):
        import faiss

        faiss.write_index(self._index, str(path))

    def load(self, path):
        import faiss

        faiss.omp_set_num_threads(1)
        self._index = faiss.read_index(str(path))

    def ladders(self, k):
        """Each search is made just before it is used, since the index holds its settings."""
        import faiss

        def searches(owner, setting, values):
            for value in values:
                setattr(owner, setting, value)
                yield lambda rows: self._index.search(rows, k)[1]

        if self.name.startswith("HNSW"):
            yield searches(self._index.hnsw, "efSearch", [ef for ef in _BEAMS if ef >= k])
            return
        for self._index.k_factor in (2, 5, 14):
            yield searches(faiss.extract_index_ivf(self._index), "nprobe", _PROBES)


def peers_for(n_rows, width):
    lists = f"IVF{2 ** round(np.log2(1.5 * np.sqrt(n_rows)))}"
    scans = [f"{lists},PQ{width // share}x4fs" for share in (2, 4)]
    if width > 400:
        scans = [f"PCAR{kept},{lists},PQ{kept // 2}x4fs" for kept in (128, 256)]
    fast_scans = (Faiss(f"{scan},RFlat") for scan in scans)
    return [SymphonyQG(32), ScaNN(), *fast_scans, Faiss("HNSW32"), SymphonyQG(64)]


def built(name, peer, load=True):
    """The CPU seconds of the peer's build, and its bytes for each row."""
    path = FOLDER / name / peer.name
    record = FOLDER / name / f"{peer.name}.json"
    if not record.exists():
        data = datasets.load(name)
        rows, start = prepared(data.base, data.metric), time.process_time()
        peer.build(rows, data.metric)
        seconds = time.process_time() - start
        path.parent.mkdir(parents=True, exist_ok=True)
        peer.save(path)
        size = sum(file.stat().st_size for file in (path.iterdir() if path.is_dir() else [path]))
        record.write_text(json.dumps({"build": seconds, "bytes": size / len(rows)}))
    if load:
        peer.load(path)
    return json.loads(record.read_text())
