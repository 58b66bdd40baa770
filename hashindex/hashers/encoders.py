"""Fitted hash functions: the arrays that each kind stores, and how it turns rows into bits.

No encoder calls BLAS or sums across rows, so a row's code never depends on its batch.
"""

from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from hashindex.hashers.space import Space, zero_vector_error
from hashindex.kernels.jit import read_only
from hashindex.kernels.vectors import projection
from hashindex.runtime.memory import rows_within
from hashindex.runtime.threads import spans

Model = dict[str, np.ndarray]

_SCRATCH_BYTES = 4 * 2**20  # that one thread encodes with


class Affine(NamedTuple):
    """`rows @ weights + offsets`, laid out for the projection kernels."""

    panels: np.ndarray
    offsets: np.ndarray
    n_columns: int

    @classmethod
    def of(cls, weights: np.ndarray, offsets: np.ndarray) -> Affine:
        return cls(projection.to_panels(weights), projection.to_panels(offsets[None]), len(offsets))

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        out = np.empty((len(rows), self.n_columns), np.float32)
        projection.project(np.ascontiguousarray(rows, np.float32), self.panels, self.offsets, out)
        return out


class Encoder:
    """Applies a model of float32 arrays. A subclass writes `bits`, or a faster `encode`."""

    # The axes of each array: "dimensions", "bits", or a name that has one size in the model.
    SHAPES: ClassVar[dict[str, tuple[str, ...]]]

    def __init__(self, space: Space, model: Model, n_bits: int) -> None:
        # joblib may map the arrays read-only, for which the kernels would compile again.
        self.space = space._replace(mean=np.array(space.mean))
        self.model, self.n_bits = model, n_bits
        self._lay_out()

    def __reduce__(self) -> tuple[Any, ...]:
        # The layout depends on the processor, and a worker may have another.
        return type(self), (self.space, self.model, self.n_bits)

    @staticmethod
    def sizes_agree(sizes: dict[str, int]) -> bool:
        """Whether the axes of a stored model meet the conditions that SHAPES cannot state."""
        return True

    def encode(self, vectors: np.ndarray, codes: np.ndarray, first_row: int, queries: bool) -> None:
        widest = max(self.n_bits, *(max(array.shape) for array in self.model.values()))
        for start, stop in spans(len(vectors), rows_within(_SCRATCH_BYTES, 16 * widest)):
            rows = self.space.standardise(vectors[start:stop], first_row + start)
            codes[start:stop] = np.packbits(self.bits(rows), axis=1)

    def encode_standardised(self, rows: np.ndarray) -> np.ndarray:
        """The codes of rows that are in the standardised space already."""
        codes = np.empty((len(rows), -(-self.n_bits // 8)), np.uint8)
        self._of_standardised.encode(rows, codes, 0, False)
        return codes

    @cached_property
    def _of_standardised(self) -> Encoder:
        return type(self)(
            Space(False, np.zeros_like(self.space.mean), 1.0), self.model, self.n_bits
        )

    def described(self, rows: np.ndarray) -> np.ndarray:
        """What the codes of standardised rows should decode to."""
        return rows

    def bits(self, rows: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _lay_out(self) -> None:
        """Arrange the model's arrays for the kernels."""


class Hyperplanes(Encoder):
    """A bit is set where `rows @ weights + offsets` is above zero."""

    SHAPES: ClassVar = {"weights": ("dimensions", "bits"), "offsets": ("bits",)}

    def _lay_out(self) -> None:
        self._hidden = Affine.of(np.empty((1, 0)), np.empty(0))
        self._output = self._query_output = Affine.of(self.model["weights"], self.model["offsets"])

    def encode(self, vectors: np.ndarray, codes: np.ndarray, first_row: int, queries: bool) -> None:
        output = self._query_output if queries else self._output
        zero_row = projection.encode_signs(
            read_only(vectors), *self.space, *self._hidden[:2], *output[:2], codes
        )
        if zero_row >= 0:
            raise zero_vector_error(first_row + zero_row)


class TwoSidedHyperplanes(Hyperplanes):
    """Queries have hyperplanes of their own."""

    SHAPES: ClassVar = Hyperplanes.SHAPES | {"query_weights": ("dimensions", "bits")}

    def _lay_out(self) -> None:
        super()._lay_out()
        self._query_output = Affine.of(self.model["query_weights"], self.model["offsets"])


class BentHyperplanes(Hyperplanes):
    """Each projection also has a term from one layer of rectified units."""

    SHAPES: ClassVar = Hyperplanes.SHAPES | {
        "hidden_weights": ("dimensions", "units"),
        "hidden_offsets": ("units",),
        "output_weights": ("units", "bits"),
    }

    def _lay_out(self) -> None:
        model = self.model
        self._hidden = Affine.of(model["hidden_weights"], model["hidden_offsets"])
        weights = np.vstack([model["weights"], model["output_weights"]])
        self._output = self._query_output = Affine.of(weights, model["offsets"])


def through_mean(weights: np.ndarray) -> Model:
    """The model of hyperplanes that pass through the data's mean."""
    return {"weights": weights, "offsets": np.zeros(weights.shape[1])}
