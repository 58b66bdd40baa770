"""Sources that are worked out as they are read, so that they take no disk.

A row follows from its number alone. The rows past a source's end serve as its queries.
"""

import numba
import numpy as np
from scipy.special import ndtri

from hashindex.hashers.encoders import Affine
from hashindex.runtime.threads import spans
from hashindex.sources.matrix import Matrix

_FACTORS, _UNITS, _NOISE = 32, 128, 0.15
_NORMALS = ndtri((np.arange(2**12) + 0.5) / 2**12).astype(np.float32)


@numba.njit(inline="always")
def _mixed(counter):
    """SplitMix64 (Steele, Lea and Flood, 2014)."""
    word = (np.uint64(counter) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    word = (word ^ word >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ word >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return word ^ word >> np.uint64(31)


@numba.njit(nogil=True, cache=True)
def _add_normals(rows, first_word, scale, values):
    for item, row in enumerate(rows):
        for column in range(0, values.shape[1], 4):
            word = _mixed(row * 1024 + first_word + column // 4)
            for lane in range(4):
                normal = _NORMALS[word >> np.uint64(12 * lane) & np.uint64(4095)]
                values[item, column + lane] += np.float32(scale) * normal


@numba.njit(nogil=True, cache=True)
def _words(rows):
    words = np.empty(len(rows), np.uint64)
    for item, row in enumerate(rows):
        words[item] = _mixed(row)
    return words


class _Generated(Matrix):
    def __init__(self, n_rows, width, dtype):
        self.name, self.shape, self.dtype = "the generated rows", (n_rows, width), np.dtype(dtype)

    def read(self, start, stop):
        return self.take(np.arange(start, stop), 0)

    def __getitem__(self, rows):
        return self.take(np.ravel(rows), 0).reshape(*np.shape(rows), -1)

    def fingerprint(self):
        return f"{type(self).__name__} {self.shape}"


class RandomCodes(_Generated):
    def __init__(self, n_rows):
        super().__init__(n_rows, 8, np.uint8)

    def take(self, rows, max_rows):
        return _words(rows).view(np.uint8).reshape(-1, 8)


class Embeddings(_Generated):
    """Gaussian factors of falling variance, through random rectified units, and noise."""

    def __init__(self, n_rows, width):
        super().__init__(n_rows, width, np.float32)
        rng, scales = np.random.default_rng(0), np.arange(2, _FACTORS + 2) ** -0.5
        hidden = rng.normal(size=(_FACTORS, _UNITS)) * (scales / np.linalg.norm(scales))[:, None]
        self._hidden = Affine.of(hidden, np.full(_UNITS, -0.5))
        self._output = Affine.of(
            rng.normal(size=(_UNITS, width)) * (5 / _UNITS) ** 0.5, np.zeros(width)
        )

    def take(self, rows, max_rows):
        vectors = np.empty((len(rows), self.shape[1]), np.float32)
        for own in (slice(*span) for span in spans(len(rows), 512)):
            factors = np.zeros((len(rows[own]), _FACTORS), np.float32)
            _add_normals(rows[own], 0, 1.0, factors)
            vectors[own] = self._output(np.maximum(self._hidden(factors), 0))
            _add_normals(rows[own], _FACTORS, _NOISE, vectors[own])
        return vectors

    def queries(self, count):
        return self.take(np.arange(count) + self.shape[0], 0)
