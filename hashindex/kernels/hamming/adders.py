"""The scan's inner loop: adds bit planes with carry-save adders and compares the totals.

A counter is a list of vectors, least significant first; lane i of each belongs to row i. One
adder takes two instructions with AVX-512 and five without, for 512 or 256 rows at a time, and
no popcount instruction is needed.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hashindex.kernels.hamming.planes import MAX_COUNTER_BITS, MIN_COUNTER_BITS, PLANE_WORDS
from hashindex.kernels.instructions import (
    HAS_AVX512,
    I16,
    I32,
    I64,
    call_llvm,
    item_pointer,
    load_as,
    splat,
    store_as,
)

# A stripe is the share of a block that one vector covers. Without AVX-512's 32 wide registers,
# a whole block's counter would spill.
STRIPE_WORDS = 8 if HAS_AVX512 else 4
STRIPE_ROWS = 64 * STRIPE_WORDS
STRIPES_PER_BLOCK = PLANE_WORDS // STRIPE_WORDS
GROUP_SIZES = (32, 16, 8)  # planes added in one unrolled step
MATCH_ROW = MAX_COUNTER_BITS  # the scratch row that takes the matching lanes

_STRIPE = ir.VectorType(I64, STRIPE_WORDS)


def _ternary(builder: Any, table: int, *inputs: Any) -> Any:
    return call_llvm(builder, "llvm.x86.avx512.pternlog.q.512", _STRIPE, *inputs, I32(table))


def full_adder(builder: Any, a: Any, b: Any, c: Any, invert: bool = False) -> tuple[Any, Any]:
    """The sum and the carry of a, b and c; with `invert`, of a, b and c's complement."""
    if HAS_AVX512:
        total = _ternary(builder, 0x69 if invert else 0x96, a, b, c)
        # The carry comes from b, c and the total, so that neither instruction needs a copy.
        return total, _ternary(builder, 0x71 if invert else 0xD4, b, c, total)
    c = builder.not_(c) if invert else c
    differ = builder.xor(a, b)
    return builder.xor(differ, c), builder.or_(builder.and_(a, b), builder.and_(differ, c))


def _majority(builder: Any, a: Any, b: Any, c: Any) -> Any:
    if HAS_AVX512:
        return _ternary(builder, 0xE8, a, b, c)
    return builder.or_(builder.and_(a, b), builder.and_(builder.or_(a, b), c))


def _add_group(
    builder: Any, counter: list[Any], next_plane: Any, size: int, alternating: bool
) -> None:
    """Add `size` planes, a power of two, to a counter held in stack slots (Harley and Seal)."""

    def carry_into(level: int) -> Any:
        if level == 0:
            return next_plane()
        inputs = carry_into(level - 1), carry_into(level - 1)
        invert = alternating and level == 1
        total, carry = full_adder(builder, builder.load(counter[level - 1]), *inputs, invert)
        builder.store(total, counter[level - 1])
        return carry

    depth = size.bit_length() - 1
    carry = carry_into(depth)
    for slot in counter[depth:]:
        value = builder.load(slot)
        builder.store(builder.xor(value, carry), slot)
        carry = builder.and_(value, carry)


def add_planes(
    builder: Any,
    counter: list[Any],
    stripe: Any,
    offsets: Any,
    count: Any,
    alternating: bool = False,
) -> None:
    """Add the planes at `count` word offsets from `stripe`; `count` is a multiple of 8.

    With `alternating`, every second plane is complemented, at no cost.
    """
    start = I64(0)
    for size in GROUP_SIZES:
        if size.bit_length() > len(counter):
            continue
        stop = builder.and_(count, I64(-size))
        with cgutils.for_range_slice(builder, start, stop, I64(size)) as (first, _):
            listed = (builder.gep(builder.gep(offsets, [first]), [I64(i)]) for i in range(size))

            def next_plane(listed: Any = listed) -> Any:
                offset = builder.zext(builder.load(next(listed)), I64)
                return load_as(builder, builder.gep(stripe, [offset]), _STRIPE)

            _add_group(builder, counter, next_plane, size, alternating)
        start = stop


def at_least(builder: Any, counter: list[Any], threshold: Any) -> Any:
    """The lanes whose count reaches `threshold`: the carry out of count − threshold."""
    complement = splat(builder, builder.not_(threshold), STRIPE_WORDS)
    carry = _STRIPE(-1)
    for level, slot in enumerate(counter):
        bit = builder.ashr(builder.shl(complement, _STRIPE(63 - level)), _STRIPE(63))
        carry = _majority(builder, carry, builder.load(slot), bit)
    return carry


@intrinsic
def next_match(
    _: Any,
    planes: Any,
    n_bits: Any,
    start: Any,
    stop: Any,
    lists: Any,
    query: Any,
    threshold: Any,
    invert: Any,
    allowed: Any,
    scratch: Any,
) -> Any:
    """The first stripe from `start` with an allowed row whose total passes, or else `stop`.

    A row's total is its zero count plus twice its set bits among the planes `lists[query]`. It
    passes at `threshold` or more; below it, if `invert` is −1. The stripe's counter and its
    passing lanes go to the rows of `scratch`. `allowed` is a row mask (see `planes`).
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        _, code_bits, first, last, _, list_number, least, inverted, _, _ = args

        def pointer(position: int, index: Any, span: int) -> Any:
            kind = signature.args[position]
            return item_pointer(context, builder, kind, args[position], index, span)

        def extent(position: int, axis: int) -> Any:
            array = context.make_array(signature.args[position])(context, builder, args[position])
            return builder.extract_value(array.shape, axis)

        block_planes, count = extent(0, 1), extent(4, 1)
        repeats = builder.icmp_signed("==", extent(8, 0), I64(PLANE_WORDS))
        wrap = builder.select(repeats, I64(PLANE_WORDS - 1), I64(-1))
        offsets = pointer(4, builder.mul(list_number, count), GROUP_SIZES[-1])
        found = cgutils.alloca_once_value(builder, last)
        done = builder.append_basic_block("done")

        def scan_stripe(stripe: Any, width: int) -> None:
            block = builder.udiv(stripe, I64(STRIPES_PER_BLOCK))
            word = builder.mul(builder.urem(stripe, I64(STRIPES_PER_BLOCK)), I64(STRIPE_WORDS))
            block_start = builder.mul(block, builder.mul(block_planes, I64(PLANE_WORDS)))
            base = pointer(0, builder.add(block_start, word), STRIPE_WORDS)
            zero_counts = builder.gep(base, [builder.mul(code_bits, I64(PLANE_WORDS))])
            counter = [cgutils.alloca_once(builder, _STRIPE) for _ in range(width)]
            for level, slot in enumerate(counter):
                plane = builder.gep(zero_counts, [I64(level * PLANE_WORDS)])
                builder.store(load_as(builder, plane, _STRIPE), slot)
            add_planes(builder, counter[1:], base, offsets, count)
            passing = builder.xor(
                at_least(builder, counter, least), splat(builder, inverted, STRIPE_WORDS)
            )
            any_set = f"llvm.vector.reduce.or.v{STRIPE_WORDS}i64"

            def when_any(lanes: Any) -> Any:
                is_set = builder.icmp_unsigned(
                    "!=", call_llvm(builder, any_set, I64, lanes), I64(0)
                )
                return builder.if_then(is_set, likely=False)

            with when_any(passing):
                mask_word = builder.and_(builder.mul(stripe, I64(STRIPE_WORDS)), wrap)
                mask = pointer(8, mask_word, STRIPE_WORDS)
                passing = builder.and_(passing, load_as(builder, mask, _STRIPE))
                with when_any(passing):
                    rows = {MATCH_ROW: passing, **dict(enumerate(map(builder.load, counter)))}
                    for row, value in rows.items():
                        store_as(builder, pointer(9, I64(row * STRIPE_WORDS), STRIPE_WORDS), value)
                    builder.store(stripe, found)
                    builder.branch(done)

        # One loop for each counter width keeps the counter in registers, and lets one compiled
        # kernel serve every code length.
        widths = builder.switch(builder.sub(builder.sub(block_planes, code_bits), I64(1)), done)
        for width in range(MIN_COUNTER_BITS, MAX_COUNTER_BITS + 1):
            case = builder.append_basic_block(f"width{width}")
            widths.add_case(I64(width), case)
            builder.position_at_end(case)
            with cgutils.for_range_slice(builder, first, last, I64(1)) as (stripe, _):
                scan_stripe(stripe, width)
            builder.branch(done)
        builder.position_at_end(done)
        return builder.load(found)

    number = types.int64
    kinds = (planes, number, number, number, lists, number, number, number, allowed, scratch)
    return number(*kinds), emit


@intrinsic
def unpack_totals(_: Any, scratch: Any, width: Any, word: Any, totals: Any) -> Any:
    """Write the 64 counts in one word of the counter in `scratch` to `totals`, as int16."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = ir.VectorType(I16, 64)
        counts = cgutils.alloca_once_value(builder, vector(None))
        with cgutils.for_range(builder, args[1]) as loop:
            index = builder.add(builder.mul(loop.index, I64(STRIPE_WORDS)), args[2])
            bits = builder.load(item_pointer(context, builder, scratch, args[0], index, 1))
            weight = splat(builder, builder.shl(I16(1), builder.trunc(loop.index, I16)), 64)
            lanes = builder.bitcast(bits, ir.VectorType(ir.IntType(1), 64))
            value = builder.load(counts)
            builder.store(builder.select(lanes, builder.add(value, weight), value), counts)
        output = item_pointer(context, builder, totals, args[3], I64(0), 64)
        store_as(builder, output, builder.load(counts))

    return types.void(scratch, types.int64, types.int64, totals), emit
