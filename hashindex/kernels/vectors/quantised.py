"""Vectors as one byte for each dimension, and their products with a query.

A quantised row fills whole cache lines. It starts with `round(x / step) + 128` for each dimension,
and ends with three words of terms: the squared length of the rounded vector; how far rounding moved
it and the step, as two bfloat16; and the number of its row.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hashindex.kernels.instructions import (
    FEATURES,
    I8,
    I16,
    I32,
    I64,
    call_llvm,
    emit_prefetch,
    item_pointer,
    load_as,
    load_word,
    pick_lanes,
    splat,
    store_as,
)
from hashindex.kernels.jit import kernel, read_only, subroutine
from hashindex.kernels.vectors.lanes import aligned_zeros

LINE = 64
SQUARES, ERROR_AND_STEP, ROW = range(-3, 0)  # the terms, among a quantised row's words
_TERM_BYTES = 12
ROWS_AT_ONCE = 8
_LEAST_ERROR = np.float32(1e-3)  # of a vector's length, which covers float32's rounding of products
_HAS_VNNI = "+avx512vnni" in FEATURES
_HAS_AVX2 = "+avx2" in FEATURES
_SUMS = ir.VectorType(I32, 16 if _HAS_VNNI else 8)
_STRIDE = 64 if _HAS_VNNI else 32 if _HAS_AVX2 else 16  # bytes that one instruction multiplies
# What a row's bytes exceed their values by as they are multiplied.
_OFFSET = 0 if _HAS_AVX2 and not _HAS_VNNI else 128


def row_bytes(width: int) -> int:
    return -(-(width + _TERM_BYTES) // LINE) * LINE


@subroutine
def _next_bfloat16(value: float) -> Any:
    """The least one that is not under a positive value, as a float32."""
    return np.uint32(np.float32(value).view(np.uint32) + 0xFFFF & 0xFFFF0000).view(np.float32)


@subroutine(fastmath={"reassoc", "contract", "nnan", "nsz"})
def round_vector(vector: np.ndarray, octets: np.ndarray, zero: int) -> tuple[Any, Any, Any]:
    """Write the bytes of a finite vector, with `zero` for 0, and return its terms."""
    largest = np.float32(1e-18)
    for dimension in range(len(vector)):
        largest = max(largest, abs(vector[dimension]))
    step = _next_bfloat16(largest / np.float32(127))
    factor = np.float32(1) / step
    squares = errors = np.float32(0)
    for dimension in range(len(vector)):
        whole = np.rint(vector[dimension] * factor)
        octets[dimension] = np.int32(whole) + zero
        squares += whole * whole
        errors += (vector[dimension] * factor - whole) ** 2
    error = max(np.sqrt(errors), _LEAST_ERROR * np.sqrt(squares))
    return step, squares * step * step, _next_bfloat16(error * step)


@kernel
def _fill_rows(vectors: np.ndarray, first_row: int, rows: np.ndarray, words: np.ndarray) -> None:
    for row in range(len(vectors)):
        step, squares, error = round_vector(vectors[row], rows[row], 128)
        words[row, SQUARES], words[row, ROW] = np.float32(squares).view(np.uint32), first_row + row
        halves = np.float32(step).view(np.uint32), np.float32(error).view(np.uint32)
        words[row, ERROR_AND_STEP] = halves[0] | halves[1] >> 16


def quantise(vectors: np.ndarray, first_row: int = 0) -> np.ndarray:
    rows = aligned_zeros((len(vectors), row_bytes(vectors.shape[1])), np.uint8)
    _fill_rows(np.require(vectors, np.float32, ["C", "W"]), first_row, rows, rows.view(np.uint32))
    return rows


def steps_of(rows: np.ndarray) -> np.ndarray:
    return (rows.view(np.uint32)[:, ERROR_AND_STEP] & np.uint32(0xFFFF0000)).view(np.float32)


def numbers_of(rows: np.ndarray) -> np.ndarray:
    return rows.view(np.uint32)[:, ROW]


@kernel
def _scale_rows(rows: np.ndarray, steps: np.ndarray, vectors: np.ndarray) -> None:
    for row in range(len(vectors)):
        octets, vector = rows[row], vectors[row]
        for dimension in range(len(vector)):
            vector[dimension] = (np.float32(octets[dimension]) - np.float32(128)) * steps[row]


def rounded_vectors(rows: np.ndarray, width: int) -> np.ndarray:
    """What quantised rows stand for."""
    vectors = np.empty((len(rows), width), np.float32)
    _scale_rows(read_only(np.ascontiguousarray(rows)), steps_of(rows), vectors)
    return vectors


@intrinsic
def term_of(_: Any, rows: Any, row: Any, term: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        shape = context.make_array(rows)(context, builder, args[0]).shape
        end = builder.mul(builder.add(args[1], I64(1)), builder.extract_value(shape, 1))
        place = builder.add(end, builder.mul(args[2], I64(4)))
        pointer = item_pointer(context, builder, rows, args[0], place, 4)
        return load_as(builder, pointer, ir.FloatType())

    return types.float32(rows, types.int64, types.int64), emit


@subroutine
def row_of(rows: np.ndarray, place: int) -> int:
    """A damaged number must not lead outside the segment."""
    return min(load_word(rows, (place + 1) * rows.shape[1] - 8) >> 32 & 0xFFFFFFFF, len(rows) - 1)


def _add_products(builder: Any, sums: Any, unsigned: Any, signed: Any) -> Any:
    if _HAS_VNNI:
        pair = (builder.bitcast(octets, _SUMS) for octets in (unsigned, signed))
        return call_llvm(builder, "llvm.x86.avx512.vpdpbusd.512", _SUMS, sums, *pair)
    if _HAS_AVX2:
        # Two products must fit in 16 bits, so the row loses its offset and takes the query's signs.
        octets, pairs = signed.type, ir.VectorType(I16, _STRIDE // 2)
        centred = builder.xor(unsigned, octets(-128))
        size, row = (
            call_llvm(builder, "llvm.x86.avx2.psign.b", octets, each, signed)
            for each in (signed, centred)
        )
        products = call_llvm(builder, "llvm.x86.avx2.pmadd.ub.sw", pairs, size, row)
        return builder.add(
            sums, call_llvm(builder, "llvm.x86.avx2.pmadd.wd", _SUMS, products, pairs(1))
        )
    wide = ir.VectorType(I32, _STRIDE)
    products = builder.mul(builder.zext(unsigned, wide), builder.sext(signed, wide))
    even, odd = (pick_lanes(builder, products, products, range(at, _STRIDE, 2)) for at in (0, 1))
    return builder.add(sums, builder.add(even, odd))


def _sum_each(builder: Any, vectors: list[Any]) -> Any:
    """One lane for the sum of each vector, by adding the even lanes of pairs to the odd ones."""
    while len(vectors) > 1 or vectors[0].type.count > ROWS_AT_ONCE:
        pairs = zip(vectors[::2], vectors[1::2] or vectors, strict=True)
        n_lanes = vectors[0].type.count * min(2, len(vectors))
        vectors = [
            builder.add(*(pick_lanes(builder, *pair, range(at, n_lanes, 2)) for at in (0, 1)))
            for pair in pairs
        ]
    return vectors[0]


@intrinsic
def multiply_rows(
    _: Any,
    rows: Any,
    chosen: Any,
    at: Any,
    query: Any,
    width: Any,
    total: Any,
    products: Any,
    coming: Any,
) -> Any:
    """Write the products, in steps, of eight `chosen` rows from `at` to the same `products`.

    `query` is signed bytes that sum to `total`, followed by zeros to the end of a line. Meanwhile
    it fetches the eight chosen rows from `coming`, unless that is None.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def item(argument: int, index: Any, span: int) -> Any:
            kind = signature.args[argument]
            return item_pointer(context, builder, kind, args[argument], index, span)

        size = builder.extract_value(context.make_array(rows)(context, builder, args[0]).shape, 1)

        def firsts_from(place: Any) -> list[Any]:
            listed = (item(1, builder.add(place, I64(slot)), 1) for slot in range(ROWS_AT_ONCE))
            return [builder.mul(builder.zext(builder.load(row), I64), size) for row in listed]

        def fetch(place: Any) -> None:
            for first in fetched:
                emit_prefetch(builder, item(0, builder.add(first, place), 0))

        firsts, fetched = firsts_from(args[2]), [] if coming == types.none else firsts_from(args[7])
        fetch(builder.sub(size, I64(1)))  # the terms may have a line to themselves
        sums = [cgutils.alloca_once_value(builder, _SUMS(None)) for _ in firsts]
        octets = ir.VectorType(I8, _STRIDE)
        with cgutils.for_range_slice(builder, I64(0), args[4], I64(_STRIDE)) as (place, _):
            fetch(place)
            signed = load_as(builder, item(3, place, _STRIDE), octets)
            for first, slot in zip(firsts, sums, strict=True):
                unsigned = load_as(builder, item(0, builder.add(first, place), _STRIDE), octets)
                builder.store(_add_products(builder, builder.load(slot), unsigned, signed), slot)
        excess = splat(
            builder, builder.mul(builder.trunc(args[5], I32), I32(_OFFSET)), ROWS_AT_ONCE
        )
        whole = builder.sub(_sum_each(builder, list(map(builder.load, sums))), excess)
        floats = builder.sitofp(whole, ir.VectorType(ir.FloatType(), ROWS_AT_ONCE))
        store_as(builder, item(6, args[2], ROWS_AT_ONCE), floats)

    number = types.int64
    return types.void(rows, chosen, number, query, number, number, products, coming), emit
