"""The base of the hashers whose bits are sides of hyperplanes."""

import numpy as np

from hashindex.hashers.base import Hasher, Model
from hashindex.hashers.space import Affine, read_only, zero_vector_error
from hashindex.kernels.projection import encode_signs


class LinearHasher(Hasher):
    """A bit is set where `rows @ weights + offsets` is above zero."""

    def _shapes(self) -> dict[str, tuple[str, ...]]:
        return {"weights": ("dimensions", "bits"), "offsets": ("bits",)}

    def _adopt(self, model: Model, n_bits: int, metric: str) -> None:
        super()._adopt(model, n_bits, metric)
        self._planes = self._query_planes = Affine.of(model["weights"], model["offsets"])
        if "query_weights" in model:
            self._query_planes = Affine.of(model["query_weights"], model["offsets"])

    def _encode(
        self, vectors: np.ndarray, codes: np.ndarray, first_row: int, queries: bool
    ) -> None:
        panels, offsets, _ = self._query_planes if queries else self._planes
        zero_row = encode_signs(read_only(vectors), *self._space, panels, offsets, codes)
        if zero_row >= 0:
            raise zero_vector_error(first_row + zero_row)


def through_mean(weights: np.ndarray) -> Model:
    """The model of hyperplanes that pass through the data's mean."""
    return {"weights": weights, "offsets": np.zeros(weights.shape[1])}
