"""Single machine operations that Numba does not expose, as portable LLVM IR.

Arrays are C-ordered, and indices count items from their start, whatever their shape.
"""

from collections.abc import Iterable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

I8, I16, I32, I64 = (ir.IntType(width) for width in (8, 16, 32, 64))

FEATURES = frozenset(cpu_target.target_context.codegen().magic_tuple()[2].split(","))
HAS_AVX512 = "+avx512f" in FEATURES


def splat(builder: Any, value: Any, lanes: int) -> Any:
    vector = ir.Constant(ir.VectorType(value.type, lanes), ir.Undefined)
    first = builder.insert_element(vector, value, I32(0))
    return builder.shuffle_vector(first, vector, ir.Constant(ir.VectorType(I32, lanes), None))


def pick_lanes(builder: Any, first: Any, second: Any, lanes: Iterable[int]) -> Any:
    """The given lanes of two vectors laid end to end."""
    listed = list(lanes)
    return builder.shuffle_vector(first, second, ir.VectorType(I32, len(listed))(listed))


def call_llvm(builder: Any, name: str, returns: Any, *args: Any) -> Any:
    kind = ir.FunctionType(returns, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def item_pointer(context: Any, builder: Any, kind: Any, array: Any, index: Any, span: int) -> Any:
    """The address of an item. With bounds checking on, `span` items from it must exist."""
    fields = context.make_array(kind)(context, builder, array)
    if context.enable_boundscheck and span:
        for item in (index, builder.add(index, I64(span - 1))):
            cgutils.do_boundscheck(context, builder, item, fields.nitems)
    return builder.gep(fields.data, [index])


def load_as(builder: Any, pointer: Any, kind: Any) -> Any:
    return builder.load(builder.bitcast(pointer, kind.as_pointer()), align=1)


def store_as(builder: Any, pointer: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(pointer, value.type.as_pointer()), align=1)


def emit_prefetch(builder: Any, pointer: Any) -> None:
    address = builder.bitcast(pointer, I8.as_pointer())
    call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(3), I32(1))


def true_lanes(builder: Any, lanes: Any) -> Any:
    return builder.zext(builder.bitcast(lanes, ir.IntType(lanes.type.count)), I64)


@intrinsic
def popcount(_: Any, word: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ctpop(args[0])

    return types.int64(types.uint64), emit


@intrinsic
def lowest_bit(_: Any, word: Any) -> Any:
    """The number of the lowest set bit of a word that is not zero."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.true_bit)

    return types.int64(types.uint64), emit


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start loading an item's cache line. Any index is safe."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        emit_prefetch(builder, item_pointer(context, builder, array, args[0], args[1], 0))

    return types.void(array, types.int64), emit


@intrinsic
def load_word(_: Any, octets: Any, index: Any) -> Any:
    """Eight bytes as one word."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return load_as(builder, item_pointer(context, builder, octets, args[0], args[1], 8), I64)

    return types.int64(octets, types.int64), emit


@intrinsic
def gather_bit(_: Any, octets: Any, index: Any, bit: Any) -> Any:
    """The given bit of each of 64 bytes, as one word."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = item_pointer(context, builder, octets, args[0], args[1], 64)
        values = load_as(builder, pointer, ir.VectorType(I8, 64))
        chosen = builder.and_(values, splat(builder, builder.shl(I8(1), args[2]), 64))
        return true_lanes(builder, builder.icmp_unsigned("!=", chosen, values.type(None)))

    return types.uint64(octets, types.int64, types.uint8), emit


NEAR_LANES = 32


@intrinsic
def near_lanes(_: Any, halves: Any, is_wide: Any, index: Any, word: Any, limit: Any) -> Any:
    """A bit for each of 32 words, set where it is under `limit` flips from `word`.

    A word is one uint16 of the array, or two if `is_wide`.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = cgutils.alloca_once(builder, I64)
        with builder.if_else(args[1]) as branches:
            for branch, size in zip(branches, (2, 1), strict=True):
                with branch:
                    kind, first = ir.IntType(16 * size), builder.mul(args[2], I64(size))
                    vector = ir.VectorType(kind, NEAR_LANES)
                    at = item_pointer(context, builder, halves, args[0], first, size * NEAR_LANES)
                    own, limits = (
                        splat(builder, builder.trunc(each, kind), NEAR_LANES) for each in args[3:]
                    )
                    flips = builder.xor(load_as(builder, at, vector), own)
                    counts = call_llvm(builder, f"llvm.ctpop.v{NEAR_LANES}{kind}", vector, flips)
                    builder.store(
                        true_lanes(builder, builder.icmp_signed("<", counts, limits)), lanes
                    )
        return builder.load(lanes)

    return types.int64(halves, types.boolean, types.int64, types.int64, types.int64), emit
