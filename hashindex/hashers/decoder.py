"""Estimates the distance from a float query to a code. Every fitted hasher has a decoder.

In the standardised space a code decodes to x̂ = origin + bits @ directions, and

    ‖q − x‖² ≈ ‖q‖² − 2 q·x̂ + norm

where a row's norm is ‖x̂‖², corrected by what its code leaves out. An inner product is
scale × q·x̂, where a row's scale takes x̂ as near to it as any can: the longest rows are the answers,
and no short code can say how long they are.
"""

from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from hashindex.hashers.encoders import Affine, Encoder, Model
from hashindex.hashers.space import Space, zero_vector_error
from hashindex.kernels.jit import read_only
from hashindex.kernels.vectors.distances import METRIC_NUMBERS
from hashindex.kernels.vectors.quantised import quantise
from hashindex.kernels.vectors.queries import clamp, prepare_queries
from hashindex.runtime.memory import rows_within
from hashindex.runtime.threads import spans

if TYPE_CHECKING:
    from hashindex.hashers.training import Training

_FITTED_ROWS, _TUNED_ROWS, _SAMPLE_BYTES = 16_384, 8_192, 32 * 2**20
_SCRATCH_BYTES = 2**20
_LARGEST_NORM = 2**15 - 1


class Queries(NamedTuple):
    """Queries as scoring needs them. An estimate is `bases + factors × a sum in units`.

    Under l2 an estimate is a squared distance.
    """

    vectors: np.ndarray  # float64; of length 1 under cosine
    rows: np.ndarray  # standardised; under ip, scaled to length 1 instead
    weights: np.ndarray  # of each bit, in units
    bases: np.ndarray
    factors: np.ndarray

    def take(self, chosen: slice | np.ndarray) -> Queries:
        return Queries(*(array[chosen] for array in self))


class Decoder:
    SHAPES: ClassVar = {
        "decoder_directions": ("bits", "dimensions"),
        "decoder_origin": ("dimensions",),
        "decoder_scoring": ("terms",),
    }

    def __init__(self, space: Space, model: Model, metric: str) -> None:
        self.space, self.model, self.metric = space, model, metric
        self._directions, self._origin = model["decoder_directions"], model["decoder_origin"]
        *self._blend, self._excess, unit = model["decoder_scoring"][:4].tolist()
        # The squared error that nine in ten training rows stay under. Format 1 lacks it.
        self.usual_error: float = [*model["decoder_scoring"][4:].tolist(), np.inf][0]
        self._unit = max(unit, 1e-9)

    @classmethod
    def fit(cls, encoder: Encoder, training: Training, metric: str) -> Decoder:
        from hashindex.learning.decoding import fit_decoder, tune_scoring
        from hashindex.learning.neighbors import directions_of, squared_norms

        job, n_bits, space = training.job, training.n_bits, training.space
        most = max(rows_within(_SAMPLE_BYTES, training.rows[0].nbytes), 2 * n_bits)
        order = np.random.default_rng(0).permutation(len(training.rows))
        rows = training.rows[order[: min(most, _FITTED_ROWS)]]
        parts = job.map(lambda block: encoder.encode_standardised(rows[block]), len(rows), 2048)
        codes = np.vstack(list(parts))
        rows = encoder.described(rows)
        directions, origin = fit_decoder(codes, n_bits, rows, job)
        rows, codes = rows[:_TUNED_ROWS], codes[:_TUNED_ROWS]

        def decode(block: slice) -> np.ndarray:
            return origin + float_bits(codes[block], n_bits) @ directions

        decoded, queries = np.vstack(list(job.map(decode, len(rows), 512))), rows[:1024]
        if metric == "ip":
            queries = directions_of(queries + space.mean * space.scale).astype(np.float32)
        scoring = tune_scoring(rows, decoded, queries, n_bits, metric == "ip")
        scoring = np.append(scoring, np.quantile(squared_norms(rows - decoded), np.float32(0.9)))
        return cls(space, dict(zip(cls.SHAPES, (directions, origin, scoring), strict=True)), metric)

    def __reduce__(self) -> tuple[Any, ...]:
        # The layouts that it keeps depend on the processor, and a worker may have another.
        return Decoder, (self.space, self.model, self.metric)

    @cached_property
    def _decode(self) -> Affine:
        return Affine.of(self._directions, self._origin)

    @cached_property
    def _weigh(self) -> Affine:
        return Affine.of(self._directions.T / -self._unit, np.zeros(len(self._directions)))

    @cached_property
    def quantised_directions(self) -> tuple[np.ndarray, np.ndarray]:
        """The directions, padded to whole words of bits; and what half-set bits decode to.

        Counting from there halves what the directions' rounding adds to an estimate.
        """
        directions = np.pad(self._directions, ((0, -len(self._directions) % 32), (0, 0)))
        return quantise(directions), self._origin + directions.sum(axis=0) / 2

    def decode(self, codes: np.ndarray) -> np.ndarray:
        """In the standardised space."""
        return self._decode(float_bits(codes, len(self._directions)))

    def standardise(self, vectors: np.ndarray, first_row: int = 0) -> np.ndarray:
        rows = self.space.standardise(vectors, first_row)
        clamp(rows)
        return rows

    def norms(self, codes: np.ndarray, vectors: np.ndarray | None = None) -> np.ndarray:
        """Half of each row's norm, in units; or under ip, its scale.

        Without `vectors`, rows get the usual one.
        """
        kind, norms_of = (np.float32, _scales) if self.metric == "ip" else (np.uint16, self._halves)
        norms, n_bits = np.empty(len(codes), kind), len(self._directions)
        size = max(64, rows_within(_SCRATCH_BYTES, 4 * max(n_bits, len(self._origin))))
        for start, stop in spans(len(codes), size):
            rows = None if vectors is None else self.standardise(vectors[start:stop])
            norms[start:stop] = norms_of(self.decode(codes[start:stop]), rows)
        return norms

    def _halves(self, decoded: np.ndarray, rows: np.ndarray | None) -> np.ndarray:
        from hashindex.learning.decoding import norm_terms

        if rows is None:
            whole = np.einsum("ij,ij->i", decoded, decoded) + self._excess
        else:
            own, error, product = norm_terms(decoded, rows)
            whole = own + self._blend[0] * error + self._blend[1] * product
        return np.rint(whole.clip(0, 2 * self._unit * _LARGEST_NORM) / 2 / self._unit)

    def origins(self, queries: Queries) -> np.ndarray:
        """Under ip, each query's product with the origin, in units. Scales multiply that too."""
        return (queries.rows * self._origin).sum(axis=1, dtype=np.float64) / self._unit

    @property
    def product_error(self) -> float:
        """The deviation of a query's product with a decoded row before scaling, in units."""
        return (min(self.usual_error, 1) / len(self._origin)) ** 0.5 / self._unit

    def errors(self, encoder: Encoder, vectors: np.ndarray) -> np.ndarray:
        """The squared distance from what each vector's code decodes to, to what it should."""
        rows = self.standardise(vectors)
        gaps = self.decode(encoder.encode_standardised(rows)) - encoder.described(rows)
        return np.einsum("ij,ij->i", gaps, gaps)

    def prepare(self, vectors: np.ndarray, first_row: int = 0) -> Queries:
        zero_row, *arrays = prepare_queries(
            read_only(vectors),
            METRIC_NUMBERS[self.metric],
            self.space.mean,
            self.space.scale,
            self._origin,
            self._unit,
            *self._weigh,
        )
        if zero_row >= 0:
            raise zero_vector_error(first_row + zero_row)
        return Queries(*arrays)

    def distances(self, estimates: np.ndarray) -> np.ndarray:
        if self.metric != "ip":
            estimates = np.maximum(estimates, 0)
        with np.errstate(over="ignore"):
            return (np.sqrt(estimates) if self.metric == "l2" else estimates).astype(np.float32)


def _scales(decoded: np.ndarray, rows: np.ndarray | None) -> np.ndarray:
    if rows is None:
        return np.ones(len(decoded))
    along, squares = (np.einsum("ij,ij->i", decoded, each) for each in (rows, decoded))
    return along.clip(0) / (squares + 1e-9)


def float_bits(codes: np.ndarray, n_bits: int) -> np.ndarray:
    return np.unpackbits(codes, axis=1, count=n_bits).astype(np.float32)
