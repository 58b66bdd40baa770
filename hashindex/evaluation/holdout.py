"""Sets rows of a source aside as queries."""

import numpy as np

from hashindex.hashers.space import zero_vector_error
from hashindex.hashers.training import skipping
from hashindex.sources.source import Source


class Remainder(Source):
    """A source without the sorted rows `held`. The others are numbered from 0 again."""

    kind = "vectors"

    def __init__(self, source: Source, held: np.ndarray, unit: bool) -> None:
        self._source, self._held, self._unit = source, held, unit
        self.name, self.width, self.chunk_rows = source.name, source.width, source.chunk_rows
        self.n_rows = source.n_rows - len(held)
        self.bytes_per_row = source.bytes_per_row + 4 * source.width

    def read(self, start: int, stop: int) -> np.ndarray:
        rows = skipping(np.arange(start, min(stop, self.n_rows)), self._held)
        vectors = self._source.read(int(rows[0]), int(rows[-1]) + 1).take(rows - rows[0], axis=0)
        if self._unit and not (nonzero := vectors.any(axis=1)).all():
            raise zero_vector_error(rows[nonzero.argmin()])  # by the number that the user knows
        return vectors

    def take(self, rows: np.ndarray, max_bytes: int) -> np.ndarray:
        return self._source.take(skipping(rows, self._held), max_bytes)

    def fingerprint(self) -> str:
        return f"{self._source.fingerprint()} without {self._held.tolist()}"
