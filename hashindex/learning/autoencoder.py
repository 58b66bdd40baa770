"""Trains a binary autoencoder: the best bits for a decoder, and the best decoder for the bits."""

import numpy as np

from hashindex.kernels.training.annealing import anneal, cooling, whole_tiles
from hashindex.learning.decoding import least_squares
from hashindex.learning.job import Job
from hashindex.learning.pca import Subspace
from hashindex.learning.rotation import itq_rotation, signs
from hashindex.runtime.threads import even_spans

_SWEEPS = 8
_START_ROWS, _START_ROUNDS = 8_192, 4


def train_autoencoder(
    rows: np.ndarray, n_bits: int, rounds: int, job: Job
) -> dict[str, np.ndarray]:
    """The arrays of an `Annealed` encoder."""
    model = _encoder(*_staged_start(job.subsample(rows, _START_ROWS), n_bits, job))
    bits = np.empty((len(rows), n_bits), np.float32)

    def encode(block: slice) -> None:
        fields = rows[block] @ model["weights"] + model["offsets"]
        bits[block] = fields @ model["start"]
        anneal(fields, whole_tiles(model["couplings"]), cooling(_SWEEPS), bits[block])

    for _ in job.steps("autoencoding", rounds):
        job.each(encode, len(rows), 2048)
        model = _encoder(*least_squares(bits.__getitem__, n_bits, rows, job))
    return model


def _staged_start(rows: np.ndarray, n_bits: int, job: Job) -> tuple[np.ndarray, np.ndarray]:
    """The decoder of ITQ codes, each stage of which encodes what the earlier ones left."""
    n_stages = min(n_bits, max(2, -(-n_bits // rows.shape[1])))
    left, bits = rows.copy(), np.empty((len(rows), n_bits), np.float32)
    for start, stop in even_spans(n_bits, n_stages):
        reduced, stage = Subspace.of(left, stop - start, job).rows, bits[:, start:stop]
        stage[:] = signs(reduced @ itq_rotation(reduced, stop - start, job, _START_ROUNDS))
        directions, origin = least_squares(stage.__getitem__, stop - start, left, job)
        left -= stage @ directions + origin
    return least_squares(bits.__getitem__, n_bits, rows, job)


def _encoder(directions: np.ndarray, origin: np.ndarray) -> dict[str, np.ndarray]:
    """For ±1 bits, the terms that minimise ‖x − origin − bits @ directions‖² in each bit."""
    wide = directions.astype(np.float64)
    gram = wide @ wide.T
    own = gram.diagonal() + 1e-9 * gram.diagonal().max() + 1e-20
    weights, couplings = wide.T / own, -gram / own[:, None]
    np.fill_diagonal(couplings, 0)
    start = own[:, None] * np.linalg.inv(gram + np.diag(own / 2))  # a ridge solution
    model = {"weights": weights, "offsets": -origin @ weights, "couplings": couplings}
    return {
        name: np.ascontiguousarray(a, np.float32) for name, a in (model | {"start": start}).items()
    }
