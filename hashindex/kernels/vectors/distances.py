"""True distances between queries and scattered rows, summed in float64."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from hashindex.kernels.instructions import I32, prefetch
from hashindex.kernels.jit import kernel, subroutine

L2, COSINE, INNER_PRODUCT = range(3)
METRIC_NUMBERS = {"l2": L2, "cosine": COSINE, "ip": INNER_PRODUCT}
IN_ORDER = np.empty(0, np.int64)  # as `slots`
_AHEAD_BYTES = 4096  # of rows that are being fetched while one is measured


@intrinsic
def _widen(_: Any, value: Any) -> Any:
    """A float32, or a finite float16 given as int16, as a float64."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if value == types.float32:
            return builder.fpext(args[0], ir.DoubleType())
        # Moving the fields into place needs no float16 instructions, which some processors lack.
        bits = builder.and_(builder.shl(builder.sext(args[0], I32), I32(13)), I32(-0x70002000))
        small = builder.fpext(builder.bitcast(bits, ir.FloatType()), ir.DoubleType())
        return builder.fmul(small, ir.DoubleType()(2.0**112))

    return types.float64(value), emit


@subroutine(fastmath={"reassoc", "contract"}, inline=False)
def true_distance(vector: np.ndarray, query: np.ndarray, metric: int) -> float:
    """`query` is float64, and of length 1 for the cosine metric."""
    total = squared_norm = 0.0
    if metric == L2:
        for dimension in range(len(vector)):
            total += (_widen(vector[dimension]) - query[dimension]) ** 2
        return np.sqrt(total)
    for dimension in range(len(vector)):
        value = _widen(vector[dimension])
        total += value * query[dimension]
        squared_norm += value * value
    if metric == INNER_PRODUCT:
        return 0 - total
    distance = 1 - total / np.sqrt(squared_norm)
    return 0.0 if distance < 1e-14 else distance


@kernel
def measure(
    vectors: np.ndarray,
    first_row: int,
    rows: np.ndarray,
    slots: np.ndarray,
    queries: np.ndarray,
    metric: int,
    distances: np.ndarray,
) -> None:
    """Measure each of `rows` into its slot of the flattened [query, candidate] `distances`.

    `vectors` start at `first_row`, and rows outside them are passed over.
    """
    width, flat = vectors.shape[1], distances.reshape(-1)
    line = 64 // vectors.itemsize
    ahead = 1 + _AHEAD_BYTES // max(256, width * vectors.itemsize)
    for item in range(-ahead, len(rows)):
        coming = rows[item + ahead] - first_row if item + ahead < len(rows) else -1
        if 0 <= coming < len(vectors):
            for place in range(0, width + line - 1, line):
                prefetch(vectors, coming * width + place)
        row = rows[item] - first_row if item >= 0 else -1
        if row < 0 or row >= len(vectors):
            continue
        slot = slots[item] if len(slots) else item
        flat[slot] = true_distance(vectors[row], queries[slot // distances.shape[1]], metric)
