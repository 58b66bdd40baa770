"""Ranking refinement: trains a hash function to rank each row's neighbours ahead of other rows.

A batch holds some rows that act as queries, and a few neighbours of each. Bits are relaxed to a
tanh that sharpens over training, and the loss is that of picking each neighbour from among the
batch's other rows, by a softmax over the products of relaxed codes.
"""

import operator
from functools import partial, reduce

import numpy as np

from hashindex.learning.descent import Adam
from hashindex.learning.graph import neighbor_graph
from hashindex.learning.job import Job
from hashindex.learning.neighbors import squared_norms
from hashindex.learning.network import Network

POSITIVES = 3  # neighbours of each query in a batch
QUERIES = 256  # in a batch
# Codes are divided by this power of their length. At 1 training would keep the bits far from ±1,
# and at 0 it would drive them there too soon.
NORM_POWER = 0.85
_NEIGHBORS = 10
_RATE = 0.1
_TEMPERATURE = 2.0  # times the root of the code length
_MOST_LOGIT = 36.0  # its exponential and reciprocal are far inside float32's range
_FINAL_SHARPNESS = 2.0
_LONG_RUN = 6_000  # batches, from which a step takes four of them, so that more threads can help


class Batches:
    """Draws batches from some rows and their neighbour graph."""

    def __init__(self, rows: np.ndarray, job: Job) -> None:
        self.rows, self.rng = rows, job.rng
        self.neighbors = neighbor_graph(rows, min(_NEIGHBORS, len(rows) // 24), job)
        # With few rows the batch is small, or a row's neighbours would be among its negatives.
        self.n_queries = min(QUERIES, len(rows) // 32)

    def draw(self, network: Network) -> np.ndarray:
        """Row numbers: the queries, then `POSITIVES` runs with a neighbour of each.

        Any rows after those are only negatives, which a subclass may choose by the network.
        """
        queries = self.queries()
        chosen = self.delays(queries).argsort()[:, :POSITIVES]
        return np.append(queries, self.neighbors[queries[:, None], chosen].T)

    def queries(self) -> np.ndarray:
        return self.rng.integers(len(self.rows), size=self.n_queries)

    def delays(self, queries: np.ndarray) -> np.ndarray:
        """A number for each neighbour of each query. Those with the least join the batch."""
        return self.rng.random((len(queries), self.neighbors.shape[1]))


class RankingDescent:
    """One schedule of rates and sharpness, over about `n_batches` from any sets of rows."""

    def __init__(self, network: Network, n_batches: int, job: Job, stage: str) -> None:
        self._network, self._job, self._stage = network, job, stage
        self._step_batches = 2 if n_batches < _LONG_RUN else 4  # whatever the threads
        self._n_steps, self._n_done = n_batches // self._step_batches, 0
        rates = [_RATE * scale for scale in network.scales]
        self._descent = Adam(network.parameters, rates, self._n_steps)

    def run(self, batches: Batches, until_share: float = 1) -> None:
        """Take steps until this share of the schedule is done."""
        network, job = self._network, self._job

        def work(drawn: list[np.ndarray], block: slice) -> tuple[list[np.ndarray], np.ndarray]:
            sharpness = _FINAL_SHARPNESS ** (self._n_done / self._n_steps)
            inputs = batches.rows.take(drawn[block.start], axis=0)
            return ranking_gradients(network, inputs, batches.n_queries, sharpness)

        while self._n_done < until_share * self._n_steps:
            drawn = [batches.draw(network) for _ in range(self._step_batches)]
            gradients, units = zip(*job.map(partial(work, drawn), len(drawn), 1), strict=True)
            parts = zip(*gradients, strict=True)
            self._descent.step([reduce(operator.iadd, part) for part in parts])
            network.recentre(units[0][: batches.n_queries])
            self._n_done += 1
            job.progress(self._stage, self._n_done, self._n_steps)


def logit_scale(n_bits: int) -> float:
    return min(_TEMPERATURE * n_bits**0.5, _MOST_LOGIT)


def ranking_gradients(
    network: Network, batch: np.ndarray, n_queries: int, sharpness: float
) -> tuple[list[np.ndarray], np.ndarray]:
    """The gradients of the loss on the vectors of a batch, and their hidden units."""
    bits, units = network.forward(batch)
    bits *= sharpness
    np.tanh(bits, out=bits)
    n_bits, squares = bits.shape[1], squared_norms(bits)[:, None] + 1e-6
    factors = (squares / n_bits) ** (-NORM_POWER / 2) * n_bits**-0.5
    slope = _code_slope(bits * factors, n_queries)
    slope -= bits * (np.einsum("ij,ij->i", slope, bits)[:, None] * (NORM_POWER / squares))
    slope *= 1 - bits * bits
    slope *= factors * sharpness
    return network.backward(batch, units, slope), units


def _code_slope(codes: np.ndarray, n_queries: int) -> np.ndarray:
    """The gradient of the loss for every code of a batch."""
    scale = logit_scale(codes.shape[1])
    queries = codes[:n_queries] * scale
    odds = queries @ codes.T
    np.exp(odds, out=odds)
    lines = np.arange(n_queries)[:, None]
    own = lines + n_queries * np.arange(1 + POSITIVES)
    wanted = odds[lines, own[:, 1:]]
    odds[lines, own] = 0
    others = odds.sum(axis=1, keepdims=True)
    missed = others / (others + wanted)
    # Each row of `odds` times its factor is the loss's gradient for that row's logits.
    total = missed.sum(axis=1, keepdims=True)
    factor = total / others
    odds[lines, own[:, 1:]] = -missed / total * others
    slope = odds.T @ (queries * factor)
    slope[:n_queries] += (odds @ codes) * (factor * scale)
    return slope
