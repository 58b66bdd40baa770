"""Finds the bits that reconstruct a row best, by mean-field annealing.

Each bit is relaxed to [−1, 1] and set in turn to its best value given the others, times a gain.
The gain rises from sweep to sweep, until every bit is ±1. Rows lie in the lanes of a vector, so a
row's code is the same in any batch and at any vector width.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from hashindex.kernels.instructions import I64, item_pointer, load_as, splat, store_as
from hashindex.kernels.jit import kernel
from hashindex.kernels.vectors.projection import PANEL, multiplication

# The bits that are updated together. This sets the order of the sums, so it is the same on every
# processor; more would not fit in AVX2's registers.
_TILE_BITS = 6
_LANES = ir.VectorType(ir.FloatType(), PANEL)
_multiply_tile = multiplication(across_panels=False, n_lines=_TILE_BITS)


@intrinsic
def _settle_tile(
    _: Any, tile: Any, own: Any, couplings: Any, first: Any, gain: Any, state: Any
) -> Any:
    """Update a tile's bits in turn. Each change is passed on to the later sums in `tile`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def item(argument: int, index: Any, span: int = PANEL) -> Any:
            kind, array = signature.args[argument], args[argument]
            return item_pointer(context, builder, kind, array, index, span)

        matrix = context.make_array(couplings)(context, builder, args[2])
        width = builder.extract_value(matrix.shape, 1)
        bits = [builder.add(args[3], I64(row)) for row in range(_TILE_BITS)]
        sums = [load_as(builder, item(0, I64(row * PANEL)), _LANES) for row in range(_TILE_BITS)]
        for row, bit in enumerate(bits):
            place = builder.mul(bit, I64(PANEL))
            value = builder.fadd(sums[row], load_as(builder, item(1, place), _LANES))
            value = builder.fmul(value, splat(builder, args[4], PANEL))
            for inside, end in (("<", _LANES(1.0)), (">", _LANES(-1.0))):
                value = builder.select(builder.fcmp_ordered(inside, value, end), value, end)
            change = builder.fsub(value, load_as(builder, item(5, place), _LANES))
            store_as(builder, item(5, place), value)
            for later in range(row + 1, _TILE_BITS):
                coupling = item(2, builder.add(builder.mul(bits[later], width), bit), 1)
                passed = builder.fmul(change, splat(builder, builder.load(coupling), PANEL))
                sums[later] = builder.fadd(sums[later], passed)

    return types.void(tile, own, couplings, types.int64, types.float32, state), emit


@kernel
def anneal(fields: np.ndarray, couplings: np.ndarray, gains: np.ndarray, bits: np.ndarray) -> None:
    """Alone, bit i's best value is `fields[row, i] + couplings[i] @ bits[row]`.

    `bits` holds the start, and takes the result. `couplings` has a zero diagonal, and is
    padded with zeros to whole tiles.
    """
    n_rows, n_bits = fields.shape
    size = len(couplings) * PANEL
    room = np.zeros(2 * size + 16, np.float32)
    aligned = room[-np.int64(room.ctypes.data) % 64 // 4 :]
    state, own = aligned[:size].reshape(-1, PANEL), aligned[size : 2 * size].reshape(-1, PANEL)
    tile = np.empty((_TILE_BITS, PANEL), np.float32)
    no_offsets = np.zeros(PANEL, np.float32)
    for start in range(0, n_rows, PANEL):
        n_lanes = min(PANEL, n_rows - start)
        for lane in range(n_lanes):
            for bit in range(n_bits):
                own[bit, lane] = fields[start + lane, bit]
                state[bit, lane] = bits[start + lane, bit]
        for gain in gains:
            for first in range(0, n_bits, _TILE_BITS):
                _multiply_tile(couplings[first:], state, no_offsets, tile)
                _settle_tile(tile, own, couplings, first, gain, state)
        for lane in range(n_lanes):
            for bit in range(n_bits):
                bits[start + lane, bit] = 1 if state[bit, lane] > 0 else -1


def cooling(n_sweeps: int) -> np.ndarray:
    """The gain of each sweep. The last leaves no bit undecided."""
    return np.append(np.geomspace(1.1, 2.5, n_sweeps - 1), 1e4).astype(np.float32)


def whole_tiles(couplings: np.ndarray) -> np.ndarray:
    return np.pad(couplings, (0, -len(couplings) % _TILE_BITS))
