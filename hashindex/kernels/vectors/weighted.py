"""Finds the rows with the least weighted sums of bits, by adding bit planes.

The lists of `digits` are added from the lowest level up. After each, the counter's lowest plane
is a finished bit of the sum, and the rest carries over. Then the rows' norms are added, which lie
in TOTAL_BITS planes for each block, least significant first and the last all zeros.

Under the inner product a row's norm is a factor, its *scale*. The planes then only rule rows out,
and those that are left are ranked by their scaled sums, as floats that are cut to a *grade*.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hashindex.kernels.hamming.adders import (
    STRIPE_ROWS,
    STRIPE_WORDS,
    STRIPES_PER_BLOCK,
    add_planes,
    at_least,
    full_adder,
    unpack_totals,
)
from hashindex.kernels.hamming.planes import PLANE_WORDS, slice_into_planes
from hashindex.kernels.instructions import (
    I64,
    call_llvm,
    item_pointer,
    load_as,
    lowest_bit,
    prefetch,
    store_as,
)
from hashindex.kernels.jit import kernel, subroutine
from hashindex.kernels.vectors.digits import TOTAL_BITS, Digits
from hashindex.kernels.vectors.selection import NO_KEY, keep_least

_STRIPE = ir.VectorType(I64, STRIPE_WORDS)
_COUNTER_WIDTHS = (8, 10, TOTAL_BITS)  # a narrow counter has fewer planes for a carry to cross
_MATCH_ROW = 2 * TOTAL_BITS
_CUT_BITS, _ZERO_GRADE = 9, 2**22  # a grade has 23 bits, of which 14 are a float's fraction


def slice_norms(norms: np.ndarray) -> np.ndarray:
    """The planes of uint16 norms."""
    codes = norms.astype(">u2").view(np.uint8).reshape(-1, 2)
    planes = slice_into_planes(codes, TOTAL_BITS)[:, TOTAL_BITS - 1 :: -1].copy()
    planes.flags.writeable = False
    return planes


@intrinsic
def _add_stripe(
    _: Any,
    planes: Any,
    first_word: Any,
    lists: Any,
    starts: Any,
    n_levels: Any,
    carried: Any,
    norms: Any,
    norm_word: Any,
    shift: Any,
    threshold: Any,
    scratch: Any,
) -> Any:
    """Whether any total of a stripe is under `threshold`.

    The totals go to the first rows of `scratch`, and the lanes that pass to its last.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def pointer(position: int, index: Any, span: int = STRIPE_WORDS) -> Any:
            kind = signature.args[position]
            return item_pointer(context, builder, kind, args[position], index, span)

        def scratch_row(row: Any) -> Any:
            return pointer(10, builder.mul(row, I64(STRIPE_WORDS)))

        stripe, done = pointer(0, args[1]), builder.append_basic_block("summed")
        for width in _COUNTER_WIDTHS:
            fits = builder.icmp_signed("<", args[5], I64(1 << width))
            with builder.if_then(fits):
                counter = [cgutils.alloca_once_value(builder, _STRIPE(None)) for _ in range(width)]
                with cgutils.for_range(builder, args[4]) as loop:
                    start = builder.load(pointer(3, loop.index, 2))
                    stop = builder.load(pointer(3, builder.add(loop.index, I64(1)), 1))
                    listed, count = pointer(2, start, 0), builder.sub(stop, start)
                    add_planes(builder, counter, stripe, listed, count, alternating=True)
                    lowest, *rest = map(builder.load, counter)
                    store_as(builder, scratch_row(loop.index), lowest)
                    for slot, value in zip(counter, [*rest, _STRIPE(None)], strict=True):
                        builder.store(value, slot)
                for level in range(TOTAL_BITS):
                    value = builder.load(counter[level]) if level < width else _STRIPE(None)
                    store_as(builder, scratch_row(builder.add(args[4], I64(level))), value)
                builder.branch(done)
        builder.branch(done)
        builder.position_at_end(done)

        totals, carry, last = [], _STRIPE(None), I64(TOTAL_BITS - 1)
        for level in range(TOTAL_BITS):
            plane = builder.add(args[8], I64(level))
            plane = builder.select(builder.icmp_signed("<", plane, last), plane, last)
            norm = pointer(6, builder.add(args[7], builder.mul(plane, I64(PLANE_WORDS))))
            terms = (load_as(builder, place, _STRIPE) for place in (scratch_row(I64(level)), norm))
            total, carry = full_adder(builder, carry, *terms)
            store_as(builder, scratch_row(I64(level)), total)
            totals.append(cgutils.alloca_once_value(builder, total))
        passing = builder.not_(at_least(builder, totals, args[9]))
        store_as(builder, scratch_row(I64(_MATCH_ROW)), passing)
        any_set = call_llvm(builder, f"llvm.vector.reduce.or.v{STRIPE_WORDS}i64", I64, passing)
        return builder.icmp_unsigned("!=", any_set, I64(0))

    number = types.int64
    kinds = (planes, number, lists, starts, number, number, norms, number, number, number, scratch)
    return types.boolean(*kinds), emit


@subroutine
def _grade_of(value: np.float32) -> np.int32:
    bits = np.float32(value).view(np.int32)
    return np.int32((np.int32(bits ^ (bits >> 31 & 0x7FFFFFFF)) >> _CUT_BITS) + _ZERO_GRADE)


@subroutine
def _least_of_grade(grade: int) -> np.float32:
    bits = (grade - _ZERO_GRADE) << _CUT_BITS
    return np.int32(bits ^ (bits >> 31 & 0x7FFFFFFF)).view(np.float32)


@kernel
def scaled_sums(grades: np.ndarray) -> np.ndarray:
    """The least scaled sum of each [query, hit] grade."""
    sums = np.empty(grades.shape, np.float32)
    for query in range(len(grades)):
        for hit in range(grades.shape[1]):
            sums[query, hit] = _least_of_grade(grades[query, hit])
    return sums


@subroutine
def _take_scales(scales: np.ndarray, stripe: int, own: np.ndarray) -> tuple[Any, Any]:
    """Copy a stripe's scales, and return the least and the greatest."""
    first, least, most = stripe * STRIPE_ROWS, np.int32(2**31 - 1), np.int32(0)
    for lane in range(min(STRIPE_ROWS, len(scales) - first)):
        own[lane] = scale = scales[np.uint64(first + lane)]
        bits = np.float32(scale).view(np.int32)  # which sort as the floats do, and vectorise
        least, most = min(least, bits), max(most, bits)
    return np.int32(least).view(np.float32), np.int32(most).view(np.float32)


@subroutine
def _scaled_threshold(grade: int, zero: float, least: float, most: float) -> int:
    """A total from which no scale between `least` and `most` reaches a grade."""
    limit = np.float64(_least_of_grade(grade + 1))
    total = zero + limit / ((most if limit < 0 else least) + 1e-30) + 2
    return int(max(total, 0)) if total < 2**TOTAL_BITS else 2**TOTAL_BITS


@subroutine
def _list_stripe(
    scratch: np.ndarray,
    totals: np.ndarray,
    grades: np.ndarray,
    scales: np.ndarray,
    zero: np.float32,
    allowed: np.ndarray,
    stripe: int,
    bound: int,
    keys: np.ndarray,
    count: int,
) -> int:
    """Append the keys of a stripe's passing rows, and return the new count."""
    words = 0
    for word in range(STRIPE_WORDS):
        scratch[_MATCH_ROW, word] &= allowed[np.uint64(stripe * STRIPE_WORDS + word)]
        words |= (scratch[_MATCH_ROW, word] != 0) << word
    while words:
        word = lowest_bit(words)
        words &= words - 1
        unpack_totals(scratch, TOTAL_BITS, word, totals)
        lanes, first = scratch[_MATCH_ROW, np.uint64(word)], stripe * STRIPE_ROWS + word * 64
        if len(scales):
            least = np.int32(2**31 - 1)
            for lane in range(64):
                scale = scales[np.uint64(word * 64 + lane)]
                grades[lane] = grade = _grade_of(scale * (np.float32(totals[lane]) - zero))
                least = min(least, grade)
            if least > bound >> 32:
                continue
        while lanes:
            lane = lowest_bit(lanes)
            lanes &= lanes - np.uint64(1)
            total = grades[np.uint64(lane)] if len(scales) else totals[np.uint64(lane)]
            keys[np.uint64(count)] = key = np.int64(total) << 32 | first + lane
            count += key <= bound
    return count


@subroutine
def _allows_any(allowed: np.ndarray, stripe: int) -> bool:
    found = np.uint64(0)
    for word in range(STRIPE_WORDS):
        found |= allowed[np.uint64(stripe * STRIPE_WORDS + word)]
    return found != 0


@kernel
def least_totals(
    planes: np.ndarray,
    norms: np.ndarray,
    scales: np.ndarray,
    allowed: np.ndarray,
    first: int,
    stop: int,
    digits: Digits,
    zeros: np.ndarray,
    count: int,
) -> np.ndarray:
    """Each query's `count` least keys, `total << 32 | row`, in no order and padded with NO_KEY.

    It scans the blocks from `first` to `stop`. `allowed` is a whole row mask. A single block of
    norms repeats. With `scales`, a key has the grade of `scale × (total − zero)` for a total.
    """
    lists, starts, n_levels, carries, shifts, _, _ = digits
    n_queries, block_words = len(starts), planes.shape[1] * PLANE_WORDS
    crowded = count + max(count // 2, 16)
    keys = np.empty((n_queries, crowded + STRIPE_ROWS + 1), np.int64)
    counts, bounds = np.zeros(n_queries, np.int64), np.full(n_queries, NO_KEY)
    room = np.zeros((_MATCH_ROW + 2) * STRIPE_WORDS + 8, np.uint64)
    aligned = room[-np.int64(room.ctypes.data) % 64 // 8 :]
    scratch = aligned[: (_MATCH_ROW + 1) * STRIPE_WORDS].reshape(-1, STRIPE_WORDS)
    totals, grades = np.empty(64, np.uint16), np.empty(64, np.int32)
    own_scales = np.zeros(STRIPE_ROWS if len(scales) else 0, np.float32)
    for stripe in range(first * STRIPES_PER_BLOCK, stop * STRIPES_PER_BLOCK):
        if not _allows_any(allowed, stripe):
            continue
        block, word = stripe // STRIPES_PER_BLOCK, stripe % STRIPES_PER_BLOCK * STRIPE_WORDS
        norm_word = min(block, len(norms) - 1) * TOTAL_BITS * PLANE_WORDS + word
        ahead = (block + 1) * block_words
        least_scale, most_scale = _take_scales(scales, stripe, own_scales)
        for query in range(n_queries):
            if ahead < (block + 2) * block_words:
                for _ in range(16):
                    prefetch(planes, ahead)
                    ahead += PLANE_WORDS
            threshold, zero = (bounds[query] >> 32) + 1, zeros[query]
            if len(scales) and bounds[query] != NO_KEY:
                threshold = _scaled_threshold(threshold - 1, zero, least_scale, most_scale)
            if not _add_stripe(
                planes,
                block * block_words + word,
                lists,
                starts[query],
                n_levels[query],
                carries[query],
                norms,
                norm_word,
                shifts[query],
                min(threshold, 2**TOTAL_BITS - 1),
                scratch,
            ):
                continue
            own, bound, listed = keys[query], bounds[query], counts[query]
            listed = _list_stripe(
                scratch, totals, grades, own_scales, zero, allowed, stripe, bound, own, listed
            )
            if listed > crowded:
                listed, bounds[query] = keep_least(own[:listed], count, count + count // 8 + 2)
            counts[query] = listed
    least = np.full((n_queries, count), NO_KEY)
    for number in range(n_queries):
        if counts[number] > count:
            keep_least(keys[number, : counts[number]], count, count)
        for slot in range(min(count, counts[number])):
            least[number, slot] = keys[number, slot]
    return least
