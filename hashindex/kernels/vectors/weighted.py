"""Finds the rows with the least weighted sums of bits, by adding bit planes.

The lists of `digits` are added from the lowest level up. After each, the counter's lowest plane
is a finished bit of the sum, and the rest carries over. Then the rows' norms are added, which lie
in TOTAL_BITS planes for each block, least significant first and the last all zeros.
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
def _list_stripe(
    scratch: np.ndarray,
    totals: np.ndarray,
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
        while lanes:
            lane = lowest_bit(lanes)
            lanes &= lanes - np.uint64(1)
            keys[np.uint64(count)] = key = np.int64(totals[np.uint64(lane)]) << 32 | first + lane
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
    allowed: np.ndarray,
    first: int,
    stop: int,
    digits: Digits,
    count: int,
) -> np.ndarray:
    """Each query's `count` least keys, `total << 32 | row`, in no order and padded with NO_KEY.

    It scans the blocks from `first` to `stop`. `allowed` is a whole row mask. A single block of
    norms repeats.
    """
    lists, starts, n_levels, carries, shifts, _, _ = digits
    n_queries, block_words = len(starts), planes.shape[1] * PLANE_WORDS
    crowded = count + max(count // 2, 16)
    keys = np.empty((n_queries, crowded + STRIPE_ROWS + 1), np.int64)
    counts, bounds = np.zeros(n_queries, np.int64), np.full(n_queries, NO_KEY)
    room = np.zeros((_MATCH_ROW + 2) * STRIPE_WORDS + 8, np.uint64)
    aligned = room[-np.int64(room.ctypes.data) % 64 // 8 :]
    scratch = aligned[: (_MATCH_ROW + 1) * STRIPE_WORDS].reshape(-1, STRIPE_WORDS)
    totals = np.empty(64, np.uint16)
    for stripe in range(first * STRIPES_PER_BLOCK, stop * STRIPES_PER_BLOCK):
        if not _allows_any(allowed, stripe):
            continue
        block, word = stripe // STRIPES_PER_BLOCK, stripe % STRIPES_PER_BLOCK * STRIPE_WORDS
        norm_word = min(block, len(norms) - 1) * TOTAL_BITS * PLANE_WORDS + word
        ahead = (block + 1) * block_words
        for query in range(n_queries):
            if ahead < (block + 2) * block_words:
                for _ in range(16):
                    prefetch(planes, ahead)
                    ahead += PLANE_WORDS
            threshold = min((bounds[query] >> 32) + 1, 2**TOTAL_BITS - 1)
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
                threshold,
                scratch,
            ):
                continue
            own = keys[query]
            listed = _list_stripe(
                scratch, totals, allowed, stripe, bounds[query], own, counts[query]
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
