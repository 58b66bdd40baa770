"""Sixteen float32 values that a kernel computes with at once, as one or more vector registers.

`+`, `-`, `*` and `/` work lane by lane, with other lanes or with a number. `<=` gives an integer
with a bit for each lane.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from hashindex.kernels.instructions import (
    HAS_AVX512,
    I8,
    I16,
    I32,
    I64,
    call_llvm,
    item_pointer,
    load_as,
    pick_lanes,
    splat,
    store_as,
    true_lanes,
)

LANES = 16
FAR = np.float32(3e38)  # pads an array of distances
FLOATS, INTEGERS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(I32, LANES)


class _LanesType(types.Type):
    pass


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, FLOATS)


LANES_TYPE = _LanesType("Lanes")


def _lanewise(operation: Callable[..., Any]) -> Any:
    """Lowers a function of lanes. Numbers among its arguments fill every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def widened(value: Any, kind: Any) -> Any:
            if kind == LANES_TYPE:
                return value
            return splat(builder, context.cast(builder, value, kind, types.float32), LANES)

        return operation(builder, *map(widened, args, signature.args, strict=True))

    return emit


def _define(symbol: Any, operation: Callable[..., Any], returns: Any = LANES_TYPE) -> None:
    def typer(left: Any, right: Any) -> Any:
        return returns if LANES_TYPE in (left, right) else None

    type_callable(symbol)(lambda context: typer)
    for pair in ((_LanesType,) * 2, (_LanesType, types.Number), (types.Number, _LanesType)):
        lower_builtin(symbol, *pair)(_lanewise(operation))


def _at_most(builder: Any, left: Any, right: Any) -> Any:
    return builder.fcmp_ordered("<=", left, right)


def _lesser(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", left, right), left, right)


def _greater(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


_define(operator.add, ir.IRBuilder.fadd)
_define(operator.sub, ir.IRBuilder.fsub)
_define(operator.mul, ir.IRBuilder.fmul)
_define(operator.truediv, ir.IRBuilder.fdiv)
_define(
    operator.le, lambda builder, *pair: true_lanes(builder, _at_most(builder, *pair)), types.int64
)


def _unary(operation: Callable[..., Any], returns: Any = LANES_TYPE) -> Any:
    return intrinsic(lambda _, value: (returns(value), _lanewise(operation)))


def _binary(operation: Callable[..., Any]) -> Any:
    return intrinsic(lambda _, left, right: (LANES_TYPE(left, right), _lanewise(operation)))


def _reduction(operation: Callable[..., Any]) -> Any:
    """In one fixed order, so that every processor gets the same result."""

    def fold(builder: Any, lanes: Any) -> Any:
        while (half := lanes.type.count // 2) > 0:
            halves = (pick_lanes(builder, lanes, lanes, range(at, at + half)) for at in (0, half))
            lanes = operation(builder, *halves)
        return builder.extract_element(lanes, I32(0))

    return _unary(fold, types.float32)


def _on_bits(operation: Callable[..., Any], operand: int) -> Any:
    def apply(builder: Any, lanes: Any) -> Any:
        bits = operation(builder, builder.bitcast(lanes, INTEGERS), INTEGERS(operand))
        return builder.bitcast(bits, FLOATS)

    return _unary(apply)


filled = _unary(lambda _, lanes: lanes)
root = _unary(lambda builder, lanes: call_llvm(builder, f"llvm.sqrt.v{LANES}f32", FLOATS, lanes))
# A lane can hold two bfloat16 values.
high_half, low_half = _on_bits(ir.IRBuilder.and_, -(2**16)), _on_bits(ir.IRBuilder.shl, 16)
lesser, greater = _binary(_lesser), _binary(_greater)
lane_sum, lane_min, lane_max = map(_reduction, (ir.IRBuilder.fadd, _lesser, _greater))


@intrinsic
def if_at_most(_: Any, left: Any, right: Any, chosen: Any, other: Any) -> Any:
    """In each lane, `chosen if left <= right else other`."""

    def choose(builder: Any, *lanes: Any) -> Any:
        return builder.select(_at_most(builder, *lanes[:2]), *lanes[2:])

    return LANES_TYPE(left, right, chosen, other), _lanewise(choose)


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The 64 bytes from an item of an array."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        span = 512 // array.dtype.bitwidth
        return load_as(
            builder, item_pointer(context, builder, array, args[0], args[1], span), FLOATS
        )

    return LANES_TYPE(array, types.int64), emit


@intrinsic
def store(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        store_as(builder, item_pointer(context, builder, array, args[0], args[1], LANES), args[2])

    return types.void(array, types.int64, LANES_TYPE), emit


@intrinsic
def counted_from(_: Any, first: Any) -> Any:
    """Lanes that hold the bits of 16 consecutive uint32."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        firsts = splat(builder, builder.trunc(args[0], I32), LANES)
        return builder.bitcast(builder.add(firsts, INTEGERS(list(range(LANES)))), FLOATS)

    return LANES_TYPE(types.int64), emit


def _compressed_half(builder: Any, lanes: Any, first: int, chosen: Any) -> Any:
    """The chosen of eight lanes, in front. A table has the order for each choice."""
    is_left_out = np.arange(256)[:, None] >> np.arange(8) & 1 == 0
    orders = bytearray(is_left_out.argsort(kind="stable").astype(np.uint8).tobytes())
    table = cgutils.global_constant(builder, "lane_orders", cgutils.make_bytearray(orders))
    row = builder.gep(table, [I64(0), builder.mul(chosen, I64(8))])
    order = builder.zext(load_as(builder, row, ir.VectorType(I8, 8)), ir.VectorType(I32, 8))
    front = half = pick_lanes(builder, lanes, lanes, range(first, first + 8))
    for lane in map(I32, range(8)):
        value = builder.extract_element(half, builder.extract_element(order, lane))
        front = builder.insert_element(front, value, lane)
    return front


@intrinsic
def append(_: Any, array: Any, length: Any, lanes: Any, chosen: Any) -> Any:
    """Put the lanes whose bits are set in `chosen` after an array's first `length` items.

    Returns the new length. It may write any of the 16 items from the old one.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer, n_items = item_pointer(context, builder, array, args[0], args[1], LANES), I64(0)
        step = LANES if HAS_AVX512 else 8
        for first in range(0, LANES, step):
            bits = builder.and_(builder.lshr(args[3], I64(first)), I64(2**step - 1))
            if HAS_AVX512:
                mask = builder.bitcast(builder.trunc(bits, I16), ir.VectorType(ir.IntType(1), 16))
                name = "llvm.x86.avx512.mask.compress.v16f32"
                front = call_llvm(builder, name, FLOATS, args[2], args[2], mask)
            else:
                front = _compressed_half(builder, args[2], first, bits)
            store_as(builder, builder.gep(pointer, [n_items]), front)
            n_items = builder.add(n_items, builder.ctpop(bits))
        return builder.add(args[1], n_items)

    return types.int64(array, types.int64, LANES_TYPE, types.int64), emit


@intrinsic
def store_bytes(_: Any, octets: Any, index: Any, lanes: Any) -> Any:
    """Round each lane to a byte. It must lie from 0 to 255."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        whole = builder.fptosi(builder.fadd(args[2], FLOATS(0.5)), INTEGERS)
        narrow = builder.trunc(whole, ir.VectorType(ir.IntType(8), LANES))
        store_as(builder, item_pointer(context, builder, octets, args[0], args[1], LANES), narrow)

    return types.void(octets, types.int64, LANES_TYPE), emit


def aligned_zeros(shape: int | tuple[int, ...], dtype: type) -> np.ndarray:
    """An array that starts on a cache line."""
    n_bytes = int(np.prod(shape)) * np.dtype(dtype).itemsize
    room = np.zeros(n_bytes + 64, np.uint8)
    return room[-room.ctypes.data % 64 :][:n_bytes].view(dtype).reshape(shape)
