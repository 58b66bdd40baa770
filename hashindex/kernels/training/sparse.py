"""Products with a matrix in compressed rows. Empty `values` stand for ones."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from hashindex.kernels.instructions import item_pointer, load_as, splat, store_as
from hashindex.kernels.jit import kernel, subroutine

_LANES = 16


@intrinsic
def _add_lanes(_: Any, target: Any, to: Any, source: Any, start: Any, factor: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kind = ir.VectorType(ir.FloatType(), _LANES)
        sums = item_pointer(context, builder, signature.args[0], args[0], args[1], _LANES)
        terms = item_pointer(context, builder, signature.args[2], args[2], args[3], _LANES)
        scaled = builder.fmul(load_as(builder, terms, kind), splat(builder, args[4], _LANES))
        store_as(builder, sums, builder.fadd(load_as(builder, sums, kind), scaled))

    return numba.void(target, numba.int64, source, numba.int64, numba.float32), emit


@subroutine
def _add_row(target: np.ndarray, to: int, source: np.ndarray, row: int, factor: Any) -> None:
    """target[to] += factor · source[row]. LLVM's own vector loop needs longer rows than these."""
    width = target.shape[1]
    whole = width - width % _LANES
    for place in range(0, whole, _LANES):
        _add_lanes(target, to * width + place, source, row * width + place, factor)
    for place in range(whole, width):
        target[to, place] += factor * source[row, place]


@kernel
def add_sparse_product(
    offsets: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    transposed: bool,
    dense: np.ndarray,
    out: np.ndarray,
) -> None:
    """out += matrix @ dense, or matrix.T @ dense."""
    for row in range(len(offsets) - 1):
        for entry in range(offsets[row], offsets[row + 1]):
            column = np.intp(columns[entry])
            value = values[entry] if len(values) else np.float32(1)
            to, source = (column, row) if transposed else (row, column)
            _add_row(out, to, dense, source, value)


@kernel
def update_bits(
    bits: np.ndarray,
    fields: np.ndarray,
    gram: np.ndarray,
    offsets: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    sweeps: int,
) -> None:
    """Lower tr(B G Bᵀ) + tr(Bᵀ K B) − 2 tr(Bᵀ Q) by flipping one ±1 entry of B at a time.

    `fields` comes as Q − B G and is used up. G and the sparse K have zero diagonals; K may have
    no rows. A tie keeps the old bit.
    """
    for row in range(len(bits)):
        if row + 1 < len(offsets):
            for entry in range(offsets[row], offsets[row + 1]):
                _add_row(fields, row, bits, np.intp(columns[entry]), -values[entry])
        for _ in range(sweeps):
            settled = True
            for bit in range(bits.shape[1]):
                old = bits[row, bit]
                if fields[row, bit] * old < 0:
                    settled, bits[row, bit] = False, -old
                    _add_row(fields, row, gram, bit, old + old)
            if settled:
                break
