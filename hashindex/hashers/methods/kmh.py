"""K-means hashing (He, Wen and Sun, 2013)."""

from typing import TYPE_CHECKING, ClassVar

import numpy as np

from hashindex.hashers.base import Hasher
from hashindex.hashers.encoders import Affine, Encoder, Model

if TYPE_CHECKING:
    from hashindex.hashers.training import Training

CODEWORD_BITS = 4
_CODEWORDS = 2**CODEWORD_BITS
_PATTERNS = np.unpackbits(np.arange(_CODEWORDS, dtype=np.uint8)[:, None], axis=1)[
    :, -CODEWORD_BITS:
]
_WEIGHTS, _OFFSETS = "cell_weights", "cell_offsets"  # their names in the index format


class Codebooks(Encoder):
    """Each run of four bits numbers the highest of 16 scores: a subspace's nearest codeword."""

    SHAPES: ClassVar = {_WEIGHTS: ("dimensions", "codewords"), _OFFSETS: ("codewords",)}

    @staticmethod
    def sizes_agree(sizes: dict[str, int]) -> bool:
        return sizes["codewords"] == _CODEWORDS * -(-sizes["bits"] // CODEWORD_BITS)

    def _lay_out(self) -> None:
        self._scores = Affine.of(self.model[_WEIGHTS], self.model[_OFFSETS])

    def bits(self, rows: np.ndarray) -> np.ndarray:
        nearest = self._scores(rows).reshape(len(rows), -1, _CODEWORDS).argmax(axis=2)
        return _PATTERNS[nearest].reshape(len(rows), -1)[:, : self.n_bits]


class KMH(Hasher):
    """K-means in subspaces of balanced variance, with codewords as far apart as their bits are.

    Args:
        n_bits, metric, random_state, train_size: As for `Hasher`.
    """

    encoders = (Codebooks,)

    def _learn(self, training: Training) -> Model:
        from hashindex.learning.codewords import affine_codewords, balanced_subspaces

        job = training.job
        bases = balanced_subspaces(
            training.rows, -(-training.n_bits // CODEWORD_BITS), CODEWORD_BITS, job
        )
        rows = job.subsample(training.rows, 16_384)

        def fit(block: slice) -> tuple[np.ndarray, np.ndarray]:
            basis = bases[block.start]
            codewords = affine_codewords(rows @ basis, _PATTERNS)
            return basis @ codewords.T, -np.square(codewords).sum(axis=1) / 2

        weights, offsets = zip(*job.map(fit, len(bases), 1, "fitting codewords"), strict=True)
        return {_WEIGHTS: np.hstack(weights), _OFFSETS: np.concatenate(offsets)}
