"""Ranking refinement: trains a hash function to rank each row's neighbours ahead of other rows.

A batch holds groups of a row and a few of its neighbours. Bits are relaxed to a tanh that sharpens
over training, and the loss is that of picking each neighbour from among the other groups' rows by
a softmax over the cosines of relaxed codes.
"""

import operator
from functools import reduce

import numpy as np

from hashindex.learning.descent import Adam
from hashindex.learning.job import Job
from hashindex.learning.neighbors import squared_norms
from hashindex.learning.network import Network

GROUP_ROWS = 4
_GROUPS = 512
_SHARDS = 4  # fixed, so that the threads do not change the result
_RATE = 0.1
_TEMPERATURE = 2.0  # times the root of the code length
_MOST_LOGIT = 36.0  # its exponential and reciprocal are far inside float32's range
_FINAL_SHARPNESS = 3.0


def train_to_rank(
    network: Network, rows: np.ndarray, neighbors: np.ndarray, n_steps: int, job: Job
) -> None:
    """Change `network` so that `neighbors[i]` rank early for row i."""
    # With few rows the batch is small, or a row's neighbours would be among its negatives.
    n_groups = _SHARDS * max(1, min(_GROUPS, len(neighbors) // 32) // _SHARDS)
    descent = Adam(network.parameters, [_RATE * scale for scale in network.scales], n_steps)
    for step in job.steps("refining", n_steps):
        leaders = job.rng.integers(len(neighbors), size=(n_groups, 1))
        places = job.rng.random((n_groups, neighbors.shape[1])).argsort()[:, : GROUP_ROWS - 1]
        batch = np.hstack([leaders, neighbors[leaders, places]]).ravel()
        sharpness = _FINAL_SHARPNESS ** (step / n_steps)
        gradients, units = ranking_gradients(network, rows, batch, sharpness, job)
        descent.step(gradients)
        network.recentre(units, step)


def logit_scale(n_bits: int) -> float:
    return min(_TEMPERATURE * n_bits**0.5, _MOST_LOGIT)


def ranking_gradients(
    network: Network, rows: np.ndarray, batch: np.ndarray, sharpness: float, job: Job
) -> tuple[list[np.ndarray], np.ndarray]:
    """The gradients of the loss on `rows[batch]`, and the hidden units of some of those rows."""
    n_bits = len(network.offsets)
    codes = np.empty((len(batch), n_bits), np.float32)
    shard = max(len(batch) // _SHARDS, min(len(batch), 512))
    saved = {}

    def forward(block: slice) -> None:
        inputs = rows[batch[block]]
        bits, units = network.forward(inputs)
        bits *= sharpness
        np.tanh(bits, out=bits)
        inverse = 1 / np.sqrt(squared_norms(bits) + 1e-6)[:, None]
        np.multiply(bits, inverse, out=codes[block])
        saved[block.start] = inputs, units, (1 - bits * bits) * (inverse * sharpness)

    def backward(block: slice) -> list[np.ndarray]:
        inputs, units, derivative = saved[block.start]
        along = np.einsum("ij,ij->i", slope[block], codes[block])[:, None]
        return network.backward(inputs, units, (slope[block] - along * codes[block]) * derivative)

    job.each(forward, len(batch), shard)
    slope = job.total(lambda block: _code_slope(codes, block), len(batch), shard)
    parts = zip(*job.map(backward, len(batch), shard), strict=True)
    return [reduce(operator.iadd, part) for part in parts], saved[0][1]


def _code_slope(codes: np.ndarray, block: slice) -> np.ndarray:
    """The gradient, for every unit-length code, of the loss of the groups in `block`."""
    scale = logit_scale(codes.shape[1])
    leaders = codes[block][::GROUP_ROWS] * scale
    odds = leaders @ codes.T
    np.exp(odds, out=odds)
    groups = np.arange(len(leaders))[:, None]
    own = block.start + GROUP_ROWS * groups + np.arange(GROUP_ROWS)
    wanted = odds[groups, own[:, 1:]]
    odds[groups, own] = 0
    others = odds.sum(axis=1, keepdims=True)
    missed = others / (others + wanted)
    # Each row of `odds` times its factor is the loss's gradient for that row's logits.
    total = missed.sum(axis=1, keepdims=True)
    factor = total / others
    odds[groups, own[:, 1:]] = -missed / total * others
    slope = odds.T @ (leaders * factor)
    slope[block][::GROUP_ROWS] += (odds @ codes) * (factor * scale)
    return slope
