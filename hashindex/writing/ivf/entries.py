"""Works out the terms that turn a code into an estimate of a key, with a known error.

What the code decodes to is scaled so that the error is at right angles to the row, as in RaBitQ
(Gao and Long, 2024). A query near the row then gets a good estimate however badly the code
describes it, and a bad code shows as a long error. The error's product with a point near the
row's centroid is stored, so only the query's offset from that point meets it.
"""

import numpy as np

from hashindex.hashers.base import Hasher
from hashindex.kernels.vectors.blocks import empty_blocks, entry_bytes, fill_entries
from hashindex.kernels.vectors.lanes import LANES
from hashindex.kernels.vectors.quantised import quantise
from hashindex.learning.neighbors import squared_norms
from hashindex.runtime.memory import rows_within
from hashindex.runtime.threads import spans
from hashindex.store.arrays.inverted_file import Centroids
from hashindex.store.files import BATCH_BYTES

_TOWARDS_ROW = 0.25  # how far from the centroid to the row a query that finds it usually lies
_LEAST_COSINE = 0.05  # of a row and what it decodes to; below it, the code says nothing
_GROUP_OPTIMISM = 0.5  # under ip: the cosine with the query allowed for a centroid's offset


def products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.einsum("...j,...j->...", left, right)


def entry_terms(
    rows: np.ndarray, decoded: np.ndarray, centroids: np.ndarray | None, by_product: bool
) -> np.ndarray:
    """[row, list, 2] uint32, for standardised rows and their [row, list] centroids, if any."""
    squares, along = squared_norms(rows), products(rows, decoded)
    is_described = along > _LEAST_COSINE * np.sqrt(squares) * np.sqrt(squared_norms(decoded))
    scales = _bfloat16(np.divide(squares, along, out=np.zeros_like(along), where=is_described))
    errors = rows - scales.view(np.float32)[:, None] * decoded
    lengths = np.sqrt(squared_norms(errors)) / np.where(is_described, 1, _LEAST_COSINE)
    offsets = (squares - 2 * _TOWARDS_ROW * products(rows, errors))[:, None]
    if centroids is not None:
        offsets = offsets - 2 * (1 - _TOWARDS_ROW) * products(centroids, errors[:, None])
    terms = np.empty((*offsets.shape, 2), np.uint32)
    terms[..., 0] = 0 if by_product else offsets.view(np.uint32)
    terms[..., 1] = (scales | _bfloat16(lengths) >> 16)[:, None]
    return terms


def lay_out_centroids(
    centroids: np.ndarray, is_real: np.ndarray, hasher: Hasher, by_product: bool
) -> Centroids[np.ndarray]:
    """`centroids` are standardised, in whole groups whose spare lists are zeros."""
    groups = centroids.reshape(-1, LANES, centroids.shape[1])
    is_real = is_real.reshape(-1, LANES)
    means = groups.sum(axis=1) / is_real.sum(axis=1, keepdims=True, dtype=np.float32).clip(1)
    group_blocks = _blocks_of(means, hasher, by_product)
    if by_product:  # a group's mean would hide its longest centroid
        widths = np.sqrt(
            [squared_norms(each) for each in map(np.subtract, groups, means, strict=True)]
        )
        shifts = -2 * _GROUP_OPTIMISM * (widths * is_real).max(axis=1)
        offsets = group_blocks.view(np.float32)[:, -2 * LANES : -LANES]
        offsets += np.pad(shifts, (0, -len(shifts) % LANES)).reshape(-1, LANES)
    return Centroids(quantise(centroids), _blocks_of(centroids, hasher, by_product), group_blocks)


def _blocks_of(points: np.ndarray, hasher: Hasher, by_product: bool) -> np.ndarray:
    """Means are shorter than the rows that the codes were learned for, so they are stretched."""
    lengths = np.sqrt(squared_norms(points))
    usual = np.median(lengths[lengths > 0]) if lengths.any() else 1
    blocks = empty_blocks(-(-len(points) // LANES), entry_bytes(hasher.n_bits_))
    for start, stop in spans(len(points), rows_within(BATCH_BYTES, points[0].nbytes)):
        own = points[start:stop]
        codes = hasher.encoder_.encode_standardised(np.clip(own / usual, -1e6, 1e6))
        terms = entry_terms(own, hasher.decoder_.decode(codes), None, by_product)[:, 0]
        fill_entries(blocks, np.arange(start, stop, dtype=np.uint32), codes, terms)
    return blocks


def _bfloat16(values: np.ndarray) -> np.ndarray:
    """Rounded, in the high half of a uint32."""
    return (values.astype(np.float32).view(np.uint32) + 0x8000) & np.uint32(0xFFFF0000)
