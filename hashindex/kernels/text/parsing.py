"""Reads strings, held as offsets into their bytes, as codes or as integers."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from hashindex.kernels.instructions import (
    I8,
    I16,
    I32,
    item_pointer,
    load_as,
    splat,
    store_as,
)
from hashindex.kernels.jit import kernel, subroutine

# Which codes may lack leading zeros: none, those that are 0 or begin with 0x, or all.
PAD_NONE, PAD_MARKED, PAD_ALL = range(3)

_TAB, _LF, _CR, _SPACE, _QUOTE, _APOSTROPHE, _MINUS, _ZERO = b"\t\n\r \"'-0"
_DIGITS = np.full(256, 255, np.uint8)
_DIGITS[list(b"0123456789abcdefABCDEF")] = [*range(16), *range(10, 16)]
_HASH_PREFIX = np.frombuffer(b"hash=", np.uint8)

_u = np.uint64  # an unsigned index needs no check for wrapping around


@subroutine
def starts_formula(text: np.ndarray, start: int, stop: int) -> bool:
    """Whether text begins with one of = + - @, after any apostrophes."""
    while start < stop and text[start] == _APOSTROPHE:
        start += 1
    return start < stop and text[start] in (61, 43, 45, 64)


@subroutine
def _digit_span(text: np.ndarray, start: int, stop: int) -> tuple[int, int]:
    """A value without the blanks, quotes, `hash=` and `0x` around it."""
    while start < stop and text[start] in (_SPACE, _TAB, _QUOTE):
        start += 1
    while start < stop and text[stop - 1] in (_SPACE, _TAB, _QUOTE, _LF, _CR):
        stop -= 1
    prefixed = stop - start > 5
    for i in range(5):
        prefixed = prefixed and text[start + i] | 32 == _HASH_PREFIX[i]
    if prefixed:
        start += 5
    if stop - start > 2 and text[start] == _ZERO and text[start + 1] | 32 == 120:
        start += 2
    return start, stop


@intrinsic
def _decode_sixteen(_: Any, text: Any, start: Any, codes: Any, first: Any) -> Any:
    """Sixteen hex digits into eight bytes. Returns whether all were digits."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def each(value: int) -> Any:
            return splat(builder, I8(value), 16)

        pointer = item_pointer(context, builder, text, args[0], args[1], 16)
        chars = load_as(builder, pointer, ir.VectorType(I8, 16))
        digit = builder.sub(chars, each(ord("0")))
        letter = builder.sub(builder.or_(chars, each(32)), each(ord("a")))
        is_digit = builder.icmp_unsigned("<", digit, each(10))
        valid = builder.or_(is_digit, builder.icmp_unsigned("<", letter, each(6)))
        nibbles = builder.select(is_digit, digit, builder.add(letter, each(10)))
        high, low = (
            builder.shuffle_vector(nibbles, nibbles, ir.VectorType(I32, 8)(list(range(i, 16, 2))))
            for i in (0, 1)
        )
        octets = builder.or_(builder.shl(high, splat(builder, I8(4), 8)), low)
        store_as(builder, item_pointer(context, builder, codes, args[2], args[3], 8), octets)
        return builder.icmp_unsigned("==", builder.bitcast(valid, I16), I16(0xFFFF))

    return types.boolean(text, types.int64, codes, types.int64), emit


@kernel
def parse_codes(
    text: np.ndarray,
    offsets: np.ndarray,
    digit_bits: int,
    n_bits: int,
    pad: int,
    codes: np.ndarray,
) -> int:
    """Read each field as an integer of `n_bits`, in base 16 or 2, into a row of `codes`.

    Returns the first row that is no such integer, or -1.
    """
    n_bytes, n_digits = codes.shape[1], (n_bits + digit_bits - 1) // digit_bits
    by_sixteens = digit_bits == 4 and n_bits % 8 == 0 and n_bits >= 64
    for row in range(len(offsets) - 1):
        start, stop = offsets[row], offsets[row + 1]
        if by_sixteens and stop - start == n_digits:
            valid = True
            for done in range(0, n_bytes, 8):
                first = min(done, n_bytes - 8)  # the last step may overlap the one before
                valid &= _decode_sixteen(text, start + 2 * first, codes, row * n_bytes + first)
            if valid:
                continue
        start, stop = _digit_span(text, start, stop)
        if stop - start != n_digits:
            if not 0 < stop - start < n_digits or pad == PAD_NONE:
                return row
            is_marked = start > offsets[row] and text[start - 1] | 32 == 120
            if pad == PAD_MARKED and not (
                is_marked or (stop - start == 1 and text[start] == _ZERO)
            ):
                return row
        # From the last digit up, behind the padding bits.
        byte, pending, n_pending = n_bytes - 1, 0, 8 * n_bytes - n_bits
        for at in range(stop - 1, start - 1, -1):
            digit = np.int64(_DIGITS[text[_u(at)]])
            if digit >> digit_bits:
                return row
            pending |= digit << n_pending
            n_pending += digit_bits
            if n_pending >= 8:
                codes[row, byte] = pending & 255
                byte, pending, n_pending = byte - 1, pending >> 8, n_pending - 8
        if pending and byte < 0:
            return row
        for i in range(byte, -1, -1):
            codes[row, i] = pending
            pending = 0
    return -1


@kernel
def parse_integers(text: np.ndarray, offsets: np.ndarray, as_bits: bool, values: np.ndarray) -> int:
    """Read each field as a decimal int64. Returns the first row that is none, or -1.

    A field must be written as the integer prints, so that no text is lost. With `as_bits`, only
    its 64 bits matter: it may be quoted, have leading zeros or be unsigned.
    """
    for row in range(len(offsets) - 1):
        start, stop = offsets[row], offsets[row + 1]
        if as_bits and stop - start > 2 and text[start] == _QUOTE == text[stop - 1]:
            start, stop = start + 1, stop - 1
        negative = start < stop and text[start] == _MINUS
        start += negative
        if start == stop or (not as_bits and text[start] == _ZERO and stop - start + negative > 1):
            return row
        most = _u(2**63) if negative else _u(2**64 - 1) if as_bits else _u(2**63 - 1)
        tenth, value = most // _u(10), _u(0)
        for at in range(start, stop):
            digit = _u(_DIGITS[text[_u(at)]])
            if digit > _u(9) or value > tenth or value * _u(10) > most - digit:
                return row
            value = value * _u(10) + digit
        values[row] = -np.int64(value) if negative else np.int64(value)
    return -1
