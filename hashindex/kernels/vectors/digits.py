"""Writes a query's weights as lists of planes, one list for each binary digit.

The digits are −1, 0 and 1, no two neighbours both nonzero, so only a third of them cost a plane.
In a list, planes to add alternate with planes whose complement is added.
"""

from typing import NamedTuple

import numpy as np

from hashindex.kernels.hamming.planes import NORM_PLANES, PLANE_WORDS
from hashindex.kernels.instructions import gather_bit, lowest_bit, popcount
from hashindex.kernels.jit import kernel, subroutine

TOTAL_BITS = NORM_PLANES  # a total is a norm and a weighted sum, each of one bit fewer
LARGEST_PART = 2 ** (TOTAL_BITS - 1) - 1
_LIST_STEP = 8
_LEVELS = 14


class Digits(NamedTuple):
    """A row's total is `offsets + (norm >> shifts) + bits @ round(weights / 2**shifts)`."""

    planes: np.ndarray  # uint32 word offsets in a block: every list, end to end
    starts: np.ndarray  # [query, level], where each list begins in `planes`
    n_levels: np.ndarray
    carries: np.ndarray  # the most that the running count can reach
    shifts: np.ndarray
    offsets: np.ndarray
    remainders: np.ndarray  # the sum of what rounding took from the weights


@subroutine
def _recode(weights: np.ndarray, factor: float, digits: np.ndarray) -> int:
    """Fill `digits[sign, byte, bit]`, and return how many levels they take."""
    used = np.int32(0)
    for bit in range(len(weights)):
        weight = np.int32(np.rint(weights[bit] * factor))
        triple = np.int32(3 * weight)
        plus, minus = np.int32(triple & ~weight) >> 1, np.int32(weight & ~triple) >> 1
        digits[0, 0, bit], digits[0, 1, bit] = plus & 255, plus >> 8
        digits[1, 0, bit], digits[1, 1, bit] = minus & 255, minus >> 8
        used = np.int32(used | plus | minus)
    n_levels = 0
    while n_levels < _LEVELS and used >> n_levels:
        n_levels += 1
    return n_levels


@subroutine
def _find_digits(digits: np.ndarray, level: int, words: np.ndarray) -> int:
    """Set a bit in `words` for each weight with this digit, and count them."""
    count = 0
    for word in range(len(words)):
        words[word] = gather_bit(digits[level >> 3], 64 * word, level & 7)
        count += popcount(words[word])
    return count


@subroutine
def _list_alternate(words: np.ndarray, planes: np.ndarray, slot: int) -> None:
    for word in range(len(words)):
        bits = words[word]
        while bits:
            planes[np.uint64(slot)] = (64 * word + lowest_bit(bits)) * PLANE_WORDS
            bits &= bits - np.uint64(1)
            slot += 2


@kernel(fastmath={"reassoc"})
def list_digits(weights: np.ndarray, least_shift: int, zero_plane: int) -> Digits:
    """Round finite weights, halved as often as it takes for the totals to fit."""
    n_queries, n_bits = weights.shape
    n_words = (n_bits + 63) // 64
    # A weight has a digit on every other level at most, and may be paired with padding.
    planes = np.empty(n_queries * _LEVELS * (n_bits + _LIST_STEP), np.uint32)
    starts = np.zeros((n_queries, _LEVELS + 1), np.int64)
    facts = np.zeros((4, n_queries), np.int64)
    digits, words = np.zeros((2, 2, 64 * n_words), np.uint8), np.empty((2, n_words), np.uint64)
    remainders, first = np.empty(n_queries, np.float32), 0
    for query in range(n_queries):
        own, size = weights[query], np.float32(0)
        for bit in range(n_bits):
            size += abs(own[bit])
        shift = least_shift
        while size > 2.0 ** (_LEVELS - 1 + shift) * 1.3 and shift < 128:
            shift += 1
        while True:
            n_levels = _recode(own, np.float32(0.5**shift), digits)
            stop, largest, offset, carry, most_carried = first, 0, 0, 0, 0
            for level in range(n_levels):
                n_plus = _find_digits(digits[0], level, words[0])
                n_minus = _find_digits(digits[1], level, words[1])
                length = -(-2 * max(n_plus, n_minus) // _LIST_STEP) * _LIST_STEP
                listed = planes[stop : stop + length]
                for slot in range(len(listed)):
                    listed[slot] = zero_plane * PLANE_WORDS
                _list_alternate(words[0], listed, 0)
                _list_alternate(words[1], listed, 1)
                starts[query, level], stop = stop, stop + length
                offset += length // 2 << level
                largest += n_plus + length // 2 << level
                carry = carry // 2 + n_plus + length // 2
                most_carried = max(most_carried, carry)
            if largest <= LARGEST_PART or shift >= 160:
                break
            shift += 1
        starts[query, n_levels] = first = stop
        facts[0, query], facts[1, query] = n_levels, most_carried
        facts[2, query], facts[3, query] = shift, offset
        factor, remainder = np.float32(0.5**shift), np.float32(0)
        for bit in range(n_bits):
            remainder += own[bit] * factor - np.rint(own[bit] * factor)
        remainders[query] = remainder
    return Digits(planes, starts, facts[0], facts[1], facts[2], facts[3], remainders)
