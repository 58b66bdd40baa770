"""Codes in blocks of 16 entries, scored by looking up four bits at a time in a query's tables.

A block has 16 bytes for each byte of the code, one from each entry. Then come 16 float32 offsets,
and 16 pairs of bfloat16: the scale of what the code decodes to, and the length of what it misses.
An entry's estimated key is `offset − 2 × scale × (query · decoded)`, plus the query's own squares.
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
    pick_lanes,
    prefetch,
)
from hashindex.kernels.jit import kernel, subroutine
from hashindex.kernels.vectors.lanes import (
    FAR,
    FLOATS,
    LANES,
    LANES_TYPE,
    aligned_zeros,
    high_half,
    load,
    low_half,
    store_bytes,
)

TERM_BYTES = 8  # of an entry
_VECTOR_BYTES, _SHUFFLE = next(
    (size, name)
    for feature, size, name in (
        ("+avx512bw", 64, "llvm.x86.avx512.pshuf.b.512"),
        ("+avx2", 32, "llvm.x86.avx2.pshuf.b"),
        (None, 16, None),
    )
    if feature is None or feature in FEATURES
)
# Row i has bit i of each value of a nibble, most significant first as in a packed code.
_NIBBLE_BITS = (np.arange(16) >> np.arange(3, -1, -1)[:, None] & 1).astype(np.float32).ravel()


def entry_bytes(n_bits: int) -> int:
    return -(-n_bits // 32) * 4 + TERM_BYTES


def empty_blocks(n_blocks: int, entry_size: int) -> np.ndarray:
    """Blocks whose entries are all too far to be chosen."""
    blocks = aligned_zeros((n_blocks, LANES * entry_size), np.uint8)
    blocks.view(np.float32)[:, -2 * LANES : -LANES] = FAR
    return blocks


@kernel
def fill_entries(
    blocks: np.ndarray, slots: np.ndarray, codes: np.ndarray, terms: np.ndarray
) -> None:
    """`terms` has two uint32 for each entry, as a block stores them."""
    words = blocks.view(np.uint32)
    for item, slot in enumerate(slots):
        block, lane = slot // LANES, slot % LANES
        own = blocks[block, lane:]
        for byte in range(codes.shape[1]):
            own[np.uint64(byte * LANES)] = codes[item, byte]
        words[block, lane - 2 * LANES], words[block, lane - LANES] = terms[item, 0], terms[item, 1]


@subroutine(fastmath={"reassoc", "nnan", "nsz"})
def fill_tables(weights: np.ndarray, tables: np.ndarray) -> tuple[Any, Any]:
    """Tabulate the sums of each four weights. Returns the tables' unit, and the sum that reads 0.

    The tables of the codes' high nibbles come first, and then those of the low ones.
    """
    n_nibbles, widest, base = len(weights) // 4, np.float32(1e-30), np.float32(0)
    for nibble in range(n_nibbles):
        width = np.float32(0)
        for bit in range(4):
            width += abs(weights[np.uint64(4 * nibble + bit)])
        widest = max(widest, width)
    # Two lookups must add up within a byte, and all of them within two.
    largest = np.float32(min(127, (2**16 - 1) // n_nibbles))
    factor, zero = largest / widest, np.float32(0)
    for nibble in range(n_nibbles):
        at = np.uint64(4 * nibble)
        a, b = weights[at], weights[at + np.uint64(1)]
        c, d = weights[at + np.uint64(2)], weights[at + np.uint64(3)]
        least = min(a, zero) + min(b, zero) + min(c, zero) + min(d, zero)
        sums = load(_NIBBLE_BITS, 0) * a + load(_NIBBLE_BITS, 16) * b
        sums = sums + load(_NIBBLE_BITS, 32) * c + load(_NIBBLE_BITS, 48) * d
        place = (nibble >> 1) + (nibble & 1) * (n_nibbles >> 1)
        store_bytes(tables, LANES * place, (sums - least) * factor)
        base += least
    return widest / largest, base


def _look_up(builder: Any, table: Any, nibbles: Any) -> Any:
    if _SHUFFLE:
        return call_llvm(builder, _SHUFFLE, table.type, table, nibbles)
    found = table.type(None)
    for lane in map(I32, range(_VECTOR_BYTES)):
        value = builder.extract_element(table, builder.extract_element(nibbles, lane))
        found = builder.insert_element(found, value, lane)
    return found


@intrinsic
def _table_sums(_: Any, blocks: Any, first: Any, n_bytes: Any, tables: Any, coming: Any) -> Any:
    """The sum of each entry's lookups, for the `n_bytes` of codes from `first`. Meanwhile it
    fetches as many from `coming`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        octets, pairs = ir.VectorType(I8, _VECTOR_BYTES), ir.VectorType(I16, _VECTOR_BYTES // 2)

        def vector(argument: int, index: Any) -> Any:
            kind, array = signature.args[argument], args[argument]
            pointer = item_pointer(context, builder, kind, array, index, _VECTOR_BYTES)
            return load_as(builder, pointer, octets)

        # Bytes are added in pairs, and the odd ones apart too, which gives the even ones back.
        both, odd = (cgutils.alloca_once_value(builder, pairs(None)) for _ in range(2))
        with cgutils.for_range_slice(builder, I64(0), args[2], I64(_VECTOR_BYTES)) as (place, _):
            ahead = builder.add(args[4], place)
            emit_prefetch(builder, item_pointer(context, builder, blocks, args[0], ahead, 0))
            codes = vector(0, builder.add(args[1], place))
            high = _look_up(builder, vector(3, place), builder.lshr(codes, octets(4)))
            low_table = vector(3, builder.add(place, args[2]))
            low = _look_up(builder, low_table, builder.and_(codes, octets(15)))
            found = builder.bitcast(builder.add(high, low), pairs)
            builder.store(builder.add(builder.load(both), found), both)
            builder.store(builder.add(builder.load(odd), builder.lshr(found, pairs(8))), odd)
        odds = builder.load(odd)
        evens = builder.sub(builder.load(both), builder.shl(odds, pairs(8)))
        order = (lane // 2 + lane % 2 * pairs.count for lane in range(_VECTOR_BYTES))
        sums = pick_lanes(builder, evens, odds, order)
        while (half := sums.type.count // 2) >= LANES:
            halves = (pick_lanes(builder, sums, sums, range(at, at + half)) for at in (0, half))
            sums = builder.add(*halves)
        return builder.uitofp(sums, FLOATS)

    return LANES_TYPE(blocks, types.int64, types.int64, tables, types.int64), emit


@subroutine
def score_block(
    blocks: np.ndarray, block: int, coming: int, tables: np.ndarray, unit: float, base: float
) -> tuple[Any, Any, Any]:
    """The lanes of a block's estimates, scales and errors. `base` counts the decoder's origin.

    The `coming` block is fetched meanwhile.
    """
    first, n_bytes = block * blocks.shape[1], blocks.shape[1] - LANES * TERM_BYTES
    sums = _table_sums(blocks, first, n_bytes, tables, coming * blocks.shape[1])
    for place in (n_bytes, n_bytes + 4 * LANES):
        prefetch(blocks, coming * blocks.shape[1] + place)
    terms = load(blocks, first + n_bytes + 4 * LANES)
    scales = high_half(terms)
    estimates = load(blocks, first + n_bytes) - scales * (sums * (2 * unit) + 2 * base)
    return estimates, scales, low_half(terms)
