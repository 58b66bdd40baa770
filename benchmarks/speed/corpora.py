"""The sets of codes that are searched. Their indexes are kept in the cache folder."""

from dataclasses import dataclass
from functools import cache

import numpy as np

import hashindex as hi
from benchmarks import datasets

FOLDER = datasets.CACHE / "speed"


def short(number):
    """1000000 as 1M."""
    for unit, suffix in ((10**6, "M"), (10**3, "k")):
        if number >= unit:
            return f"{number / unit:.3g}{suffix}"
    return str(number)


def random_bytes(rng, n_rows, n_bits):
    words = rng.integers(0, 2**64, -(-n_rows * n_bits // 64), dtype=np.uint64)
    return words.view(np.uint8)[: n_rows * n_bits // 8].reshape(n_rows, -1)


def with_flips(rng, codes, most):
    """Copies with up to `most` bits changed."""
    changed, rows = codes.copy(), np.arange(len(codes))
    n_flips = rng.integers(0, most + 1, len(codes))
    for flip in range(most):
        bits = rng.integers(8 * codes.shape[1], size=len(codes))
        changed[rows, bits // 8] ^= ((flip < n_flips) << bits % 8).astype(np.uint8)
    return changed


@dataclass(frozen=True)
class Corpus:
    """Kinds of codes:

    uniform: random bits.
    skewed: a quarter of the bits are constant, and a tenth of the rows are near copies of 100.
    copies: random bits, but a tenth of the rows are near copies of other rows.
    the name of a data set: its vectors, encoded by the default ASH.
    """

    kind: str
    n_rows: int
    n_bits: int
    tables: str | int = "auto"

    def __str__(self):
        return f"{self.kind}, {short(self.n_rows)} × {self.n_bits} bits"

    @property
    def path(self):
        return FOLDER / f"{self.kind}-{self.n_rows}-{self.n_bits}-{self.tables}.hx"

    def open(self, threads=1):
        try:
            return hi.open(self.path, threads=threads)
        except hi.HashIndexError:
            hi.build_from_codes(self._generate(), self.path, tables=self.tables, overwrite=True)
            return hi.open(self.path, threads=threads)

    def code_batches(self):
        return (codes for _, codes in self.open().iter_codes())

    def codes(self):
        return np.concatenate(list(self.code_batches()))

    def queries(self, count, near=None):
        """Unseen codes of the same kind; with `near`, stored codes with up to that many flips."""
        rng = np.random.default_rng(1)
        if near is not None:
            stored = self.open()._snapshot.segments[0].codes
            return with_flips(rng, stored[rng.integers(len(stored), size=count)], near)
        if self.kind in ("uniform", "copies"):
            return random_bytes(rng, count, self.n_bits)
        if self.kind == "skewed":
            return self._skew(rng, random_bytes(rng, count, self.n_bits))
        held_out = _learned(self.kind, self.n_bits)[1]
        return held_out[np.arange(count) % len(held_out)]

    def _generate(self):
        if self.kind not in ("uniform", "skewed", "copies"):
            return _learned(self.kind, self.n_bits)[0]
        rng = np.random.default_rng(0)
        codes = random_bytes(rng, self.n_rows, self.n_bits)
        if self.kind == "copies":
            rows = rng.integers(self.n_rows, size=(2, self.n_rows // 10))
            codes[rows[0]] = with_flips(rng, codes[rows[1]], self.n_bits // 7)
        return self._skew(rng, codes) if self.kind == "skewed" else codes

    def _skew(self, rng, codes):
        popular = random_bytes(np.random.default_rng(2), 100, self.n_bits)
        rows = np.flatnonzero(rng.random(len(codes)) < 0.1)
        codes[rows] = with_flips(rng, popular[rng.integers(100, size=len(rows))], self.n_bits // 8)
        return codes & np.uint8(0b11101110)


@dataclass(frozen=True)
class HashLists(Corpus):
    """The hashes of vPDQ lists, whose lines are `frame,quality,hash,time`."""

    hashes: tuple[str, ...] = ()

    @classmethod
    def read(cls, folder):
        lines = [line for file in sorted(folder.glob("*.txt")) for line in file.read_text().split()]
        return cls("PDQ", len(lines), 256, hashes=tuple(line.split(",")[2] for line in lines))

    def queries(self, count, near=0):
        return super().queries(count, near)

    def _generate(self):
        return list(self.hashes)


def learned(name, n_bits):
    return Corpus(name, len(datasets.load(name).base), n_bits)


@cache
def _learned(name, n_bits):
    path = FOLDER / f"{name}-{n_bits}.npz"
    if not path.exists():
        data = datasets.load(name)
        hasher = hi.ASH(n_bits, metric=data.metric).fit(data.base)
        FOLDER.mkdir(parents=True, exist_ok=True)
        np.savez(path, hasher.transform(data.base), hasher.transform_queries(data.queries))
    return tuple(np.load(path).values())
