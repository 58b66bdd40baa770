"""Exhaustive Hamming search over bit planes.

With z the zeros in a row's code, w the ones in the query and r the code length:

    distance = r + w − (z + 2 × the row's ones where the query has a one)
             = w − r + (z + 2 × the row's ones where the query has a zero)

So a query adds only the planes of its rarer bit value, at most half of them.
"""

import numpy as np

from hashindex.kernels.hamming.adders import (
    GROUP_SIZES,
    MATCH_ROW,
    STRIPE_ROWS,
    STRIPE_WORDS,
    STRIPES_PER_BLOCK,
    next_match,
    unpack_totals,
)
from hashindex.kernels.hamming.hits import Collector, Found, new_collector, order_hits, record
from hashindex.kernels.hamming.planes import BLOCK_ROWS, PLANE_WORDS
from hashindex.kernels.instructions import lowest_bit, popcount, prefetch
from hashindex.kernels.jit import kernel, subroutine

_TILE_BYTES = 28 * 1024  # every query passes over a tile while it is in the first-level cache
_LIST_STEP = GROUP_SIZES[-1]
# For each value of a byte, the offsets of its set bits' planes, and then others.
_CLEAR_BITS = np.unpackbits(~np.arange(256, dtype=np.uint8)[:, None], axis=1)
_SET_PLANES = (np.argsort(_CLEAR_BITS, kind="stable") * PLANE_WORDS).astype(np.uint32)


@kernel
def plane_lists(queries: np.ndarray, n_bits: int, n_planes: int) -> tuple[np.ndarray, np.ndarray]:
    """For each query the offsets of the planes to add, and the base and sign that turn a row's
    total into its distance: `base + sign × total`."""
    length = -(-max(1, n_bits // 2) // _LIST_STEP) * _LIST_STEP
    lists, terms = (
        np.empty((len(queries), length), np.uint32),
        np.empty((len(queries), 2), np.int64),
    )
    listed = np.empty(length + 8, np.uint32)
    n_bytes, padding = queries.shape[1], (1 << (-n_bits & 7)) - 1
    for query in range(len(queries)):
        # A damaged stored code can have padding bits set, and counting them would overrun `listed`.
        ones = -popcount(queries[query, n_bytes - 1] & padding)
        for byte in range(n_bytes):
            ones += popcount(queries[query, byte])
        base, sign, flip = (n_bits + ones, -1, 0) if 2 * ones <= n_bits else (ones - n_bits, 1, 255)
        terms[query, 0], terms[query, 1] = base, sign
        count = 0
        for byte in range(n_bytes):
            chosen = np.uint8((queries[query, byte] ^ flip) & ~(padding * (byte == n_bytes - 1)))
            for slot in range(8):
                listed[np.uint64(count + slot)] = _SET_PLANES[chosen, slot] + 8 * PLANE_WORDS * byte
            count += popcount(chosen)
        for slot in range(length):
            lists[query, slot] = listed[slot] if slot < count else (n_planes - 1) * PLANE_WORDS
    return lists, terms


@subroutine
def _record_stripe(
    hits: Collector,
    n_logged: int,
    query: int,
    stripe: int,
    base: int,
    sign: int,
    floor: int,
    stop_row: int,
    scratch: np.ndarray,
    width: int,
    totals: np.ndarray,
) -> int:
    """Log the matching rows of a stripe, whose distances are `base + sign × total`."""
    words = 0
    for word in range(STRIPE_WORDS):
        words |= (scratch[MATCH_ROW, word] != 0) << word
    while words:
        word = lowest_bit(words)
        words &= words - 1
        unpack_totals(scratch, width, word, totals)
        lanes = scratch[MATCH_ROW, np.uint64(word)]
        while lanes:
            lane = lowest_bit(lanes)
            lanes &= lanes - np.uint64(1)
            distance = base + sign * totals[np.uint64(lane)]
            row = stripe * STRIPE_ROWS + word * 64 + lane
            if row >= stop_row:
                return n_logged
            # The floor also rejects the negative distances that a damaged plane can give.
            if distance <= hits.bounds[np.uint64(query)] and distance << 32 | row >= floor:
                record(hits, n_logged, query, distance, row, True)
                n_logged += 1
    return n_logged


@kernel
def scan(
    planes: np.ndarray,
    n_bits: int,
    allowed: np.ndarray,
    start_row: int,
    stop_row: int,
    first_row: int,
    queries: np.ndarray,
    bounds: np.ndarray,
    k: int,
    floor: int,
    log: np.ndarray,
) -> Found | None:
    """Each query's k nearest allowed rows within its bound, or None if `log` is too short.

    `start_row` begins a block. Hits with `distance << 32 | row` under `floor` are left out, the
    others count their rows from `first_row`, and `bounds` is tightened in place.
    """
    hits = new_collector(k, log, bounds)
    block_planes = planes.shape[1]
    width = block_planes - n_bits - 1
    lists, terms = plane_lists(queries, n_bits, block_planes)
    n_active = 0
    for bound in bounds:
        n_active += int(bound >= 0)
    scratch = np.empty((MATCH_ROW + 1, STRIPE_WORDS), np.uint64)
    totals = np.empty(64, np.int16)
    first_block, stop_block = start_row // BLOCK_ROWS, -(-stop_row // BLOCK_ROWS)
    tile = max(1, _TILE_BYTES // (64 * block_planes))
    # Between them, the queries of a batch fetch the next tile. A few fetch only their own planes.
    lines_each = -(-tile * block_planes // n_active) if n_active > 2 else 0
    n_logged = 0
    for block in range(first_block, stop_block, tile):
        stop = min(block + tile, stop_block) * STRIPES_PER_BLOCK
        line = (block + tile) * block_planes
        for query in range(len(queries)):
            if bounds[query] < 0:
                continue
            for _ in range(lines_each):
                prefetch(planes, line * PLANE_WORDS)
                line += 1
            if not lines_each:
                for ahead in range(block + tile, block + 2 * tile):
                    for slot in range(lists.shape[1]):
                        prefetch(planes, ahead * block_planes * PLANE_WORDS + lists[query, slot])
            base, sign = terms[query, 0], terms[query, 1]
            invert = 0 if sign < 0 else -1
            stripe = block * STRIPES_PER_BLOCK
            while stripe < stop and bounds[np.uint64(query)] >= 0:
                bound = bounds[np.uint64(query)]
                least = base - bound if sign < 0 else min(bound - base + 1, (1 << width) - 1)
                stripe = next_match(
                    planes, n_bits, stripe, stop, lists, query, least, invert, allowed, scratch
                )
                if stripe < stop:
                    if n_logged + STRIPE_ROWS > len(log):
                        return None
                    n_logged = _record_stripe(
                        hits,
                        n_logged,
                        query,
                        stripe,
                        base,
                        sign,
                        floor,
                        stop_row,
                        scratch,
                        width,
                        totals,
                    )
                    stripe += 1
    return order_hits(hits, log, n_logged, first_row)
