"""Projects vectors in one fixed order of operations, so that a row's code is the same in any batch.

Each projection is a single chain of multiply-adds over the dimensions, whatever the row's place in
a tile and whatever the processor's vector width. BLAS makes no such promise.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

from hashindex.kernels.jit import kernel, subroutine

# A tile of sums has to stay in registers.
_WIDE = "+avx512f" in (numba.config.CPU_FEATURES or get_host_cpu_features())
TILE_ROWS, PANEL = (8, 32) if _WIDE else (6, 16)
BLOCK_ROWS = 4 * TILE_ROWS  # rows that share one read of the weights

_LANES = ir.VectorType(ir.FloatType(), PANEL)


def to_panels(weights: np.ndarray) -> np.ndarray:
    """A dimensions × columns matrix as panels × dimensions × PANEL, padded with zeros."""
    n_dimensions, n_columns = weights.shape
    n_panels = -(-n_columns // PANEL)
    memory = np.zeros(n_panels * n_dimensions * PANEL + 16, np.float32)
    aligned = memory[-memory.ctypes.data % 64 // 4 :][: len(memory) - 16]
    panels = aligned.reshape(n_panels, n_dimensions, PANEL)
    for panel, columns in zip(
        panels, np.hsplit(weights, range(PANEL, n_columns, PANEL)), strict=True
    ):
        panel[:, : columns.shape[1]] = columns
    return panels


def _lanes_at(builder: Any, data: Any, offset: Any) -> Any:
    return builder.bitcast(builder.gep(data, [offset]), _LANES.as_pointer())


@intrinsic
def _multiply_tile(typing: Any, rows: Any, panel: Any, offsets: Any, tile: Any) -> Any:
    """tile = offsets + rows[:TILE_ROWS] @ panel."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        rows, panel, offsets, tile = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args, arguments, strict=True)
        )
        width = builder.extract_value(panel.shape, 0)
        number = width.type
        multiply_add = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(_LANES, [_LANES] * 3), f"llvm.fmuladd.v{PANEL}f32"
        )
        start = builder.load(_lanes_at(builder, offsets.data, number(0)), align=4)
        sums = [cgutils.alloca_once_value(builder, start) for _ in range(TILE_ROWS)]
        first_lane = ir.VectorType(ir.IntType(32), PANEL)(None)
        with cgutils.for_range(builder, width) as loop:
            place = builder.mul(loop.index, number(PANEL))
            weights = builder.load(_lanes_at(builder, panel.data, place), align=4)
            for row, total in enumerate(sums):
                place = builder.add(builder.mul(width, number(row)), loop.index)
                value = builder.load(builder.gep(rows.data, [place]))
                value = builder.insert_element(_LANES(None), value, ir.IntType(32)(0))
                value = builder.shuffle_vector(value, value, first_lane)
                terms = [value, weights, builder.load(total)]
                builder.store(builder.call(multiply_add, terms), total)
        for row, total in enumerate(sums):
            target = _lanes_at(builder, tile.data, number(row * PANEL))
            builder.store(builder.load(total), target, align=4)

    return numba.void(rows, panel, offsets, tile), generate


@intrinsic
def _sign_bits(typing: Any, lanes: Any) -> Any:
    """Which of PANEL values are above zero, as a little-endian word of `packbits` bytes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        values = builder.load(builder.bitcast(data, _LANES.as_pointer()), align=4)
        order = ir.VectorType(ir.IntType(32), PANEL)([lane ^ 7 for lane in range(PANEL)])
        above = builder.fcmp_ordered(
            ">", builder.shuffle_vector(values, values, order), _LANES(None)
        )
        return builder.zext(builder.bitcast(above, ir.IntType(PANEL)), ir.IntType(64))

    return numba.int64(lanes), generate


@kernel(fastmath={"reassoc", "contract"})
def _squared_norm(vector: np.ndarray) -> float:
    total = 0.0
    for dimension in range(len(vector)):
        total += np.float64(vector[dimension]) ** 2
    return total


@kernel
def standardise(
    vectors: np.ndarray, unit: bool, mean: np.ndarray, scale: float, out: np.ndarray
) -> int:
    """out = (vectors − mean) · scale, from rows of length 1 if `unit`.

    Returns the first row that has no direction, or -1. The sums are in float64, so neither a far
    mean nor an extreme scale costs precision.
    """
    for row in range(len(vectors)):
        vector, target = vectors[row], out[row]
        factor = 1.0
        if unit:
            squared_norm = _squared_norm(vector)
            if squared_norm == 0:
                return row
            factor /= np.sqrt(squared_norm)
        for dimension in range(len(vector)):
            target[dimension] = (vector[dimension] * factor - mean[dimension]) * scale
    return -1


@subroutine
def _store_signs(tile: np.ndarray, codes: np.ndarray, first_byte: int) -> None:
    n_bytes = min(PANEL // 8, codes.shape[1] - first_byte)
    for row in range(min(TILE_ROWS, len(codes))):
        bits = _sign_bits(tile[row])
        for byte in range(PANEL // 8):
            if byte < n_bytes:
                codes[row, np.uintp(first_byte + byte)] = bits >> 8 * byte


@kernel
def encode_signs(
    vectors: np.ndarray,
    unit: bool,
    mean: np.ndarray,
    scale: float,
    panels: np.ndarray,
    offsets: np.ndarray,
    codes: np.ndarray,
) -> int:
    """Set the bits whose projections are above zero. Standardises and returns as `standardise`."""
    n_rows = len(vectors)
    block = np.empty((BLOCK_ROWS if n_rows > TILE_ROWS else TILE_ROWS, len(mean)), np.float32)
    block[n_rows:] = 0  # stale memory could hold slow subnormals
    tile = np.empty((TILE_ROWS, PANEL), np.float32)
    for start in range(0, n_rows, BLOCK_ROWS):
        stop = min(start + BLOCK_ROWS, n_rows)
        zero_row = standardise(vectors[start:stop], unit, mean, scale, block)
        if zero_row >= 0:
            return start + zero_row
        for panel in range(len(panels)):
            for row in range(start, stop, TILE_ROWS):
                _multiply_tile(block[row - start :], panels[panel], offsets[panel, 0], tile)
                _store_signs(tile, codes[row:], panel * PANEL // 8)
    return -1


@kernel
def project(rows: np.ndarray, panels: np.ndarray, offsets: np.ndarray, out: np.ndarray) -> None:
    """out = offsets + rows @ weights, for methods that do more than take signs."""
    block = np.zeros((TILE_ROWS, rows.shape[1]), np.float32)
    tile = np.empty((TILE_ROWS, PANEL), np.float32)
    for start in range(0, len(rows), TILE_ROWS):
        count = min(TILE_ROWS, len(rows) - start)
        for row in range(count):
            for dimension in range(rows.shape[1]):
                block[row, dimension] = rows[start + row, dimension]
        for panel in range(len(panels)):
            _multiply_tile(block, panels[panel], offsets[panel, 0], tile)
            for row in range(count):
                target = out[start + row, panel * PANEL :]
                for lane in range(min(PANEL, len(target))):
                    target[lane] = tile[row, lane]
