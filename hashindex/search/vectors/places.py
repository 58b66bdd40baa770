"""Turns a row mask into the places of its rows, by which the vector kernels know them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hashindex.runtime.threads import spans
from hashindex.store import masks
from hashindex.store.arrays.quantised import QuantisedRows

_BATCH_ROWS = 2**18  # for one call of a kernel, which cannot be interrupted


@dataclass(frozen=True, eq=False)
class AllowedPlaces:
    row_mask: np.ndarray | None
    count: int
    quantised: QuantisedRows[np.ndarray]

    @property
    def n_rows(self) -> int:
        return len(self.quantised.values)

    @property
    def is_dense(self) -> bool:
        return 2 * self.count > self.n_rows

    @cached_property
    def mask(self) -> np.ndarray | None:
        if self.row_mask is None or self.quantised.row_places is None:
            return self.row_mask
        fewer = masks.empty_mask(self.n_rows)
        for rows in self.fewer_of(self.row_mask):
            masks.add_rows(fewer, self.quantised.places_of(rows))
        return masks.full_mask(self.n_rows) & ~fewer if self.is_dense else fewer

    def batches(self) -> Iterable[np.ndarray]:
        """The places, in order."""
        return self._few or self._batches_of(self.mask)

    def fewer_of(self, mask: np.ndarray) -> Iterator[np.ndarray]:
        """What one of the two masks allows, or if it `is_dense` what it forbids."""
        return self._batches_of(masks.full_mask(self.n_rows) & ~mask if self.is_dense else mask)

    @cached_property
    def _few(self) -> list[np.ndarray]:
        """The one batch, if it is small enough to keep."""
        if self.count > _BATCH_ROWS:
            return []
        rows = masks.rows_of(self.row_mask, 0, self.n_rows)
        return [rows if self.row_mask is None else np.sort(self.quantised.places_of(rows))]

    def _batches_of(self, mask: np.ndarray | None) -> Iterator[np.ndarray]:
        return (masks.rows_of(mask, *span) for span in spans(self.n_rows, _BATCH_ROWS))
