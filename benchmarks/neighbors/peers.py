"""Other libraries' indexes, built once and kept in the cache folder. They search on one thread."""

from functools import partial

import numpy as np

from benchmarks import datasets
from benchmarks.neighbors.workloads import FOLDER, prepared
from benchmarks.timing import timed

_BEAMS = (10, 13, 17, 22, 30, 40, 55, 75, 100, 135, 180, 250, 350, 500, 700, 1000, 1500, 2200)
_PROBES = (2, 3, 5, 8, 12, 18, 27, 40, 60, 90, 135, 200, 300, 450, 700)


class Peer:
    """Its `ladders(k)` are as `curves` has them."""

    def unload(self):
        self._index = None


class SymphonyQG(Peer):
    family = "SymphonyQG"

    def __init__(self, degree, n_bits=32, threads=1):
        self.name = f"SymphonyQG-{degree}" + f"-{n_bits}bit" * (n_bits < 32)
        self._options, self._threads = {"max_degree": degree, "nbits": n_bits}, threads

    def build(self, rows, metric):
        from rabitqlib import SymqgIndex

        self._index = SymqgIndex(rows.shape[1], metric=metric, seed=0, **self._options)
        self._index.add(rows, num_threads=self._threads)

    def save(self, path):
        self._index.save(path)

    def load(self, path):
        from rabitqlib import SymqgIndex

        self._index = SymqgIndex.load(path)

    def ladders(self, k):
        search = self._index.search
        yield [
            lambda ef=ef: lambda rows: search(rows, k, ef, num_threads=1)[0]
            for ef in _BEAMS
            if ef >= k
        ]


class Faiss(Peer):
    def __init__(self, factory, n_training=160_000):
        self.name, self._n_training = factory, n_training
        self.family = "Faiss HNSW" if factory.startswith("HNSW") else "Faiss IVF fast scan"

    def build(self, rows, metric):
        import faiss

        faiss.omp_set_num_threads(1)
        by_product = metric == "cosine" and not self.name.startswith(("PCA", "RR", "OPQ"))
        kind = faiss.METRIC_INNER_PRODUCT if by_product else faiss.METRIC_L2
        self._index = faiss.index_factory(rows.shape[1], self.name, kind)
        self._index.train(rows[:: 1 + len(rows) // self._n_training])
        self._index.add(rows)

    def save(self, path):
        import faiss

        faiss.write_index(self._index, str(path))

    def load(self, path):
        import faiss

        faiss.omp_set_num_threads(1)
        self._index = faiss.read_index(str(path))

    def search(self, k, rows):
        return self._index.search(rows, k)[1]

    def ladders(self, k):
        import faiss

        def setting(values):
            faiss.ParameterSpace().set_index_parameters(self._index, values)
            return partial(self.search, k)

        if self.name.startswith("HNSW"):
            yield [partial(setting, f"efSearch={ef}") for ef in _BEAMS if ef >= k]
            return
        for factor in (2, 5, 14):
            yield [partial(setting, f"k_factor_rf={factor},nprobe={count}") for count in _PROBES]


def peers_for(n_rows, width):
    lists = f"IVF{2 ** round(np.log2(1.5 * np.sqrt(n_rows)))}"
    scans = [f"{lists},PQ{width // share}x4fs" for share in (2, 4)]
    if width > 400:
        scans = [f"PCAR{kept},{lists},PQ{kept // 2}x4fs" for kept in (128, 256)]
    fast_scans = (Faiss(f"{scan},RFlat") for scan in scans)
    return [SymphonyQG(32), *fast_scans, SymphonyQG(32, 8), SymphonyQG(64), Faiss("HNSW32")]


def build(name, peer):
    """The seconds that it takes to build and save, and the bytes."""
    data, path = datasets.load(name), FOLDER / name / peer.name
    seconds = timed(peer.build, prepared(data.base, data.metric), data.metric)[0]
    path.parent.mkdir(parents=True, exist_ok=True)
    seconds += timed(peer.save, path)[0]
    peer.unload()
    return seconds, sum(
        file.stat().st_size for file in (path.iterdir() if path.is_dir() else [path])
    )


def load(name, peer):
    if not (path := FOLDER / name / peer.name).exists():
        build(name, peer)
    peer.load(path)
