"""K-means hashing (He, Wen and Sun, 2013)."""

from typing import TYPE_CHECKING, ClassVar

import numpy as np

from hashindex.hashers.base import Hasher
from hashindex.hashers.encoders import Affine, Encoder, Model

if TYPE_CHECKING:
    from hashindex.hashers.training import Training

CELL_BITS = 4
_CELLS = 2**CELL_BITS
_LABELS = np.unpackbits(np.arange(_CELLS, dtype=np.uint8)[:, None], axis=1)[:, -CELL_BITS:]


class Cells(Encoder):
    """Each run of four bits numbers the highest of 16 scores: a subspace's nearest cell."""

    SHAPES: ClassVar = {"cell_weights": ("dimensions", "cells"), "cell_offsets": ("cells",)}

    @staticmethod
    def sizes_agree(sizes: dict[str, int]) -> bool:
        return sizes["cells"] == _CELLS * -(-sizes["bits"] // CELL_BITS)

    def _lay_out(self) -> None:
        self._scores = Affine.of(self.model["cell_weights"], self.model["cell_offsets"])

    def bits(self, rows: np.ndarray) -> np.ndarray:
        cells = self._scores(rows).reshape(len(rows), -1, _CELLS).argmax(axis=2)
        return _LABELS[cells].reshape(len(rows), -1)[:, : self.n_bits]


class KMH(Hasher):
    """K-means in subspaces of balanced variance, with cells as far apart as their labels are."""

    encoders = (Cells,)

    def _learn(self, training: "Training") -> Model:
        from hashindex.learning.codewords import affine_cells, balanced_subspaces

        job = training.job
        bases = balanced_subspaces(training.rows, -(-training.n_bits // CELL_BITS), CELL_BITS, job)
        rows = job.subsample(training.rows, 16_384)

        def fit(block: slice) -> tuple[np.ndarray, np.ndarray]:
            basis = bases[block.start]
            centres = affine_cells(rows @ basis, _LABELS)
            return basis @ centres.T, -np.square(centres).sum(axis=1) / 2

        weights, offsets = zip(*job.map(fit, len(bases), 1, "fitting cells"), strict=True)
        return {"cell_weights": np.hstack(weights), "cell_offsets": np.concatenate(offsets)}
