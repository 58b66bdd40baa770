"""Projects vectors in one fixed order of operations, so that a row's code is the same in any batch.

Each projection is a single chain of multiply-adds over the dimensions, whatever the row's place in
a tile and whatever the processor's vector width. BLAS makes no such promise.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from hashindex.kernels.instructions import (
    HAS_AVX512,
    I32,
    I64,
    call_llvm,
    item_pointer,
    load_as,
    splat,
    store_as,
)
from hashindex.kernels.jit import kernel, subroutine

# A tile of sums has to stay in registers.
TILE_ROWS, PANEL = (8, 32) if HAS_AVX512 else (6, 16)
BLOCK_ROWS = 4 * TILE_ROWS  # rows that share one read of the weights

FARTHEST = 1e12  # a standardised value; beyond it, float32 products could overflow

_LANES = ir.VectorType(ir.FloatType(), PANEL)


def to_panels(weights: np.ndarray) -> np.ndarray:
    """A dimensions × columns matrix as panels × dimensions × PANEL, padded with zeros."""
    n_dimensions, n_columns = weights.shape
    n_panels = -(-n_columns // PANEL)
    memory = np.zeros(n_panels * n_dimensions * PANEL + 16, np.float32)
    aligned = memory[-memory.ctypes.data % 64 // 4 :][: len(memory) - 16]
    panels = aligned.reshape(n_panels, n_dimensions, PANEL)
    whole, rest = divmod(n_columns, PANEL)
    columns = weights[:, : whole * PANEL].reshape(n_dimensions, whole, PANEL)
    panels[:whole] = columns.transpose(1, 0, 2)
    panels[whole:, :, :rest] = weights[:, whole * PANEL :]
    return panels


def multiplication(across_panels: bool, n_lines: int = TILE_ROWS) -> Any:
    """An intrinsic that fills a tile with `offsets + rows @ weights`.

    A line of the tile is one of the first `n_lines` rows, times one panel. Across panels, it is
    the first row times one of the first `n_lines` panels, of which the last may repeat.
    """

    @intrinsic
    def multiply(_: Any, rows: Any, panels: Any, offsets: Any, tile: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
            def item(argument: int, index: Any, span: int) -> Any:
                kind, array = signature.args[argument], args[argument]
                return item_pointer(context, builder, kind, array, index, span)

            def lanes(argument: int, line: Any) -> Any:
                first = item(argument, builder.mul(line, I64(PANEL)), PANEL)
                return load_as(builder, first, _LANES)

            def size(argument: int, axis: int) -> Any:
                kind, array = signature.args[argument], args[argument]
                shape = context.make_array(kind)(context, builder, array).shape
                return builder.extract_value(shape, axis)

            lines, depth = [(I64(row), I64(0)) for row in range(n_lines)], size(1, 0)
            if across_panels:
                last, depth = builder.sub(size(1, 0), I64(1)), size(1, 1)
                lines = [(at, call_llvm(builder, "llvm.smin.i64", I64, n, last)) for n, at in lines]
            sums = [cgutils.alloca_once_value(builder, lanes(2, panel)) for _, panel in lines]
            width = size(0, 1)
            with cgutils.for_range(builder, depth) as loop:
                for (row, panel), total in zip(lines, sums, strict=True):
                    place = builder.add(builder.mul(width, row), loop.index)
                    value = splat(builder, builder.load(item(0, place, 1)), PANEL)
                    weights = lanes(1, builder.add(builder.mul(depth, panel), loop.index))
                    terms = value, weights, builder.load(total)
                    builder.store(
                        call_llvm(builder, f"llvm.fmuladd.v{PANEL}f32", _LANES, *terms), total
                    )
            for line, total in enumerate(sums):
                store_as(builder, item(3, I64(line * PANEL), PANEL), builder.load(total))

        return numba.void(rows, panels, offsets, tile), emit

    return multiply


multiply_tile, _multiply_row = multiplication(False), multiplication(True)


def _comparison(lane_order: list[int]) -> Any:
    """An intrinsic whose bit i says whether lane `lane_order[i]` is above a bound."""

    @intrinsic
    def compare(_: Any, lanes: Any, bound: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            first = item_pointer(context, builder, signature.args[0], args[0], I64(0), PANEL)
            values = load_as(builder, first, _LANES)
            values = builder.shuffle_vector(values, values, ir.VectorType(I32, PANEL)(lane_order))
            above = builder.fcmp_ordered(">", values, splat(builder, args[1], PANEL))
            return builder.zext(builder.bitcast(above, ir.IntType(PANEL)), I64)

        return numba.int64(lanes, numba.float32), emit

    return compare


lanes_above = _comparison(list(range(PANEL)))
_packed_above = _comparison([lane ^ 7 for lane in range(PANEL)])  # bytes as `packbits` makes them


@kernel(fastmath={"reassoc", "contract"})
def squared_norm(vector: np.ndarray) -> float:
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
            squares = squared_norm(vector)
            if squares == 0:
                return row
            factor /= np.sqrt(squares)
        for dimension in range(len(vector)):
            target[dimension] = (vector[dimension] * factor - mean[dimension]) * scale
    return -1


@subroutine
def _store_signs(tile: np.ndarray, codes: np.ndarray, first_byte: int) -> None:
    n_bytes = min(PANEL // 8, codes.shape[1] - first_byte)
    for row in range(min(TILE_ROWS, len(codes))):
        bits = _packed_above(tile[row], np.float32(0))
        for byte in range(PANEL // 8):
            if byte < n_bytes:
                codes[row, np.uintp(first_byte + byte)] = bits >> 8 * byte


@subroutine
def _store_rectified(tile: np.ndarray, block: np.ndarray, first_column: int) -> None:
    for row in range(TILE_ROWS):
        for lane in range(PANEL):
            block[row, np.uintp(first_column + lane)] = max(tile[row, lane], np.float32(0))


@kernel
def encode_signs(
    vectors: np.ndarray,
    unit: bool,
    mean: np.ndarray,
    scale: float,
    hidden_panels: np.ndarray,
    hidden_offsets: np.ndarray,
    panels: np.ndarray,
    offsets: np.ndarray,
    codes: np.ndarray,
) -> int:
    """Set the bits whose projections are above zero. Standardises and returns as `standardise`.

    `panels` projects a row followed by its rectified hidden units, of which there may be none.
    """
    n_rows, width = len(vectors), len(mean) + PANEL * len(hidden_panels)
    block = np.empty((BLOCK_ROWS if n_rows > TILE_ROWS else TILE_ROWS, width), np.float32)
    block[n_rows:] = 0  # stale memory could hold slow subnormals
    tile = np.empty((TILE_ROWS, PANEL), np.float32)
    for start in range(0, n_rows, BLOCK_ROWS):
        stop = min(start + BLOCK_ROWS, n_rows)
        zero_row = standardise(vectors[start:stop], unit, mean, scale, block)
        if zero_row >= 0:
            return start + zero_row
        for panel in range(len(hidden_panels)):
            for row in range(0, stop - start, TILE_ROWS):
                multiply_tile(block[row:], hidden_panels[panel], hidden_offsets[panel, 0], tile)
                _store_rectified(tile, block[row:], len(mean) + panel * PANEL)
        for panel in range(len(panels)):
            for row in range(start, stop, TILE_ROWS):
                multiply_tile(block[row - start :], panels[panel], offsets[panel, 0], tile)
                _store_signs(tile, codes[row:], panel * PANEL // 8)
    return -1


@subroutine
def _store_lanes(lanes: np.ndarray, target: np.ndarray) -> None:
    for lane in range(min(PANEL, len(target))):
        target[lane] = lanes[lane]


@kernel
def project(rows: np.ndarray, panels: np.ndarray, offsets: np.ndarray, out: np.ndarray) -> None:
    """out = offsets + rows @ weights, for methods that do more than take signs."""
    tile = np.empty((TILE_ROWS, PANEL), np.float32)
    whole = len(rows) - len(rows) % TILE_ROWS
    for start in range(0, whole, TILE_ROWS):
        for panel in range(len(panels)):
            multiply_tile(rows[start:], panels[panel], offsets[panel, 0], tile)
            for row in range(TILE_ROWS):
                _store_lanes(tile[row], out[start + row, panel * PANEL :])
    for row in range(whole, len(rows)):
        for first in range(0, len(panels), TILE_ROWS):
            _multiply_row(rows[row:], panels[first:], offsets[first:], tile)
            for panel in range(first, min(first + TILE_ROWS, len(panels))):
                _store_lanes(tile[panel - first], out[row, panel * PANEL :])
