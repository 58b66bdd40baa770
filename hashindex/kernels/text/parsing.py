"""Splits delimited text into fields, and reads fields as codes or numbers.

A field is the bytes `text[start:stop]`, so one parser serves files, lists and Arrow columns.
"""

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
    load_word,
    lowest_bit,
    splat,
    store_as,
)
from hashindex.kernels.jit import kernel, subroutine

WHOLE_LINE = -1  # as a delimiter
BLANKS = 32  # as a delimiter: any run of spaces and tabs

# Which codes may lack leading zeros: none, those that are 0 or begin with 0x, or all.
PAD_NONE, PAD_MARKED, PAD_ALL = range(3)

# Why `split_fields` stopped.
DONE, TOO_FEW_FIELDS, TOO_MANY_FIELDS, COMMENT_OR_ROW = range(4)

_TAB, _LF, _CR, _SPACE, _QUOTE, _HASH, _APOSTROPHE, _MINUS, _POINT, _ZERO = b"\t\n\r \"#'-.0"
_DIGITS = np.full(256, 255, np.uint8)
_DIGITS[list(b"0123456789abcdefABCDEF")] = [*range(16), *range(10, 16)]
_HASH_PREFIX = np.frombuffer(b"hash=", np.uint8)
_EACH_BYTE = 0x0101010101010101

_u = np.uint64  # an unsigned index needs no check for wrapping around


@subroutine
def _is_blank(byte: int, delimiter: int) -> bool:
    return byte == _SPACE or (byte == _TAB and delimiter != _TAB)


@subroutine
def _ends_field(byte: int, delimiter: int) -> bool:
    return byte in (delimiter, _LF, _CR) or (byte == _TAB and delimiter == BLANKS)


@subroutine
def _field_end(text: np.ndarray, at: int, delimiter: int) -> int:
    """Skips eight bytes at a time while none is the delimiter or a control character."""
    while at + 8 <= len(text):
        word = load_word(text, at)
        other = word ^ (_EACH_BYTE * max(delimiter, 0))
        borrows = (word - _EACH_BYTE * (_CR + 1)) & ~word | (other - _EACH_BYTE) & ~other
        marks = _u(borrows >> 7 & _EACH_BYTE)
        if marks != _u(0):
            at += lowest_bit(marks) >> 3
            break
        at += 8
    while not _ends_field(text[_u(at)], delimiter):
        at += 1
    return at


@subroutine
def _holds_quote(word: int) -> bool:
    other = word ^ (_EACH_BYTE * _QUOTE)
    return ((other - _EACH_BYTE) & ~other) >> 7 & _EACH_BYTE != 0


@subroutine
def _past_plain_words(text: np.ndarray, at: int, stop: int) -> int:
    """Skips eight bytes at a time while none is a quote."""
    while at + 8 <= stop and not _holds_quote(load_word(text, at)):
        at += 8
    return at


@subroutine
def _quoted_end(text: np.ndarray, start: int, delimiter: int) -> int:
    """Just past the closing quote; 0 if the quote is a plain character, -1 if the text ran out."""
    at = _past_plain_words(text, start + 1, len(text))
    while at < len(text):
        if text[at] != _QUOTE:
            at += 1
        elif at + 1 < len(text) and text[at + 1] == _QUOTE:
            at += 2
        else:
            after = at + 1
            while after < len(text) and delimiter != BLANKS and _is_blank(text[after], delimiter):
                after += 1
            return at + 1 if after == len(text) or _ends_field(text[after], delimiter) else 0
    return -1


@subroutine
def _is_error_value(text: np.ndarray, start: int) -> bool:
    """Whether a # begins a spreadsheet's #N/A, #DIV/0! or the like, and so no comment."""
    at = start + 1
    while 65 <= text[at] <= 90 or text[at] in (47, _ZERO):
        at += 1
    if at - start == 4 and text[start + 1] == 78 and text[start + 2] == 47:
        return True
    return 4 <= at - start <= 6 and text[at] in (33, 63)


@kernel
def split_fields(
    text: np.ndarray,
    final: bool,
    delimiter: int,
    n_fields: int,
    comments: bool,
    columns: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
) -> tuple[int, int, int]:
    """Find the wanted `columns` of each row in `text`, which ends with a line break.

    Rows may have `n_fields` fields, or any number if that is 0. A quoted field keeps its quotes.
    Returns the number of rows, the offset of the first line not taken, and why it was not.
    """
    n, row, at = len(text), 0, 0
    last_wanted = 0
    for column in columns:
        last_wanted = max(last_wanted, column)
    while at < n and row < starts.shape[1]:
        line, field, filled, comment = at, 0, 0, False
        while True:
            while _is_blank(text[_u(at)], delimiter):
                at += 1
            start, stop = at, 0
            if field == 0 and comments and text[at] == _HASH and not _is_error_value(text, at):
                comment = True
            elif text[at] == _QUOTE and not comment:
                stop = _quoted_end(text, at, delimiter)
                if stop < 0 and not final:
                    return row, line, DONE
                at = max(at, stop)
            # Between blanks, the last field is the rest of the line: a file name may hold spaces.
            last = delimiter == BLANKS and field + 1 == n_fields
            ending = WHOLE_LINE if last else delimiter
            if stop <= 0 or ending != BLANKS:
                at = _field_end(text, at, ending)
            stop = at
            while stop > start and _is_blank(text[_u(stop - 1)], delimiter):
                stop -= 1
            for i in range(len(columns)):
                if columns[i] == field:
                    starts[i, row], stops[i, row] = start, stop
            field += 1
            if stop > start:
                filled = field
            at += 1
            if text[_u(at - 1)] == _LF or text[_u(at - 1)] == _CR:
                break
        if comment:
            names_row = len(columns) > 1 and columns[1] == 0 and filled == n_fields
            if names_row and text[line + 1] != _SPACE:
                return row, line, COMMENT_OR_ROW
        elif filled:
            if field <= last_wanted:
                return row, line, TOO_FEW_FIELDS
            if 0 < n_fields < filled:
                return row, line, TOO_MANY_FIELDS
            row += 1
    return row, at, DONE


@kernel
def copy_fields(
    text: np.ndarray, starts: np.ndarray, stops: np.ndarray, out: np.ndarray, ends: np.ndarray
) -> None:
    """Copy fields to `out` without their quotes, noting in `ends` where each one stops."""
    size = 0
    for row in range(len(starts)):
        at, stop = starts[row], stops[row]
        quoted = stop - at > 1 and text[at] == _QUOTE and _closes_at(text, at, stop)
        if quoted:
            at, stop = at + 1, stop - 1
            if text[at] == _APOSTROPHE and starts_formula(text, at, stop):
                at += 1  # the apostrophe that keeps a spreadsheet from running it
        while at + 8 <= stop and not (quoted and _holds_quote(load_word(text, at))):
            for i in range(8):
                out[_u(size + i)] = text[_u(at + i)]
            at, size = at + 8, size + 8
        while at < stop:
            out[_u(size)] = text[_u(at)]
            size += 1
            at += 2 if quoted and text[_u(at)] == _QUOTE else 1
        ends[row] = size


@subroutine
def _closes_at(text: np.ndarray, start: int, stop: int) -> bool:
    at = _past_plain_words(text, start + 1, stop - 1)
    while at < stop - 1:
        if text[at] == _QUOTE and text[at + 1] != _QUOTE:
            return False
        at += 2 if text[at] == _QUOTE else 1
    return at == stop - 1 and text[at] == _QUOTE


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
    starts: np.ndarray,
    stops: np.ndarray,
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
    for row in range(len(starts)):
        start, stop = starts[row], stops[row]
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
            is_marked = start > starts[row] and text[start - 1] | 32 == 120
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
def parse_integers(
    text: np.ndarray, starts: np.ndarray, stops: np.ndarray, as_bits: bool, values: np.ndarray
) -> int:
    """Read each field as a decimal int64. Returns the first row that is none, or -1.

    A field must be written as the integer prints, so that no text is lost. With `as_bits`, only
    its 64 bits matter: it may be quoted, have leading zeros or be unsigned.
    """
    for row in range(len(starts)):
        start, stop = starts[row], stops[row]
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


@kernel
def parse_decimals(text: np.ndarray, offsets: np.ndarray, values: np.ndarray) -> None:
    """Read strings such as -12.5, of up to 15 digits. Any other string gives NaN.

    The digits and the power of ten are then both exact, so one division rounds correctly.
    """
    for row in range(len(values)):
        start, stop = offsets[row], offsets[row + 1]
        negative = start < stop and text[start] == _MINUS
        start += negative
        valid = stop - start < 2 or text[start] != _ZERO or text[start + 1] == _POINT
        digits, n_digits, scale, has_point = np.int64(0), 0, 1.0, False
        for at in range(start, stop):
            if text[_u(at)] == _POINT and not has_point:
                has_point = True
                continue
            digit = np.int64(_DIGITS[text[_u(at)]])
            valid &= digit <= 9
            digits, n_digits = 10 * digits + digit, n_digits + 1
            scale *= 10.0 if has_point else 1.0
        value = digits / scale if valid and 0 < n_digits <= 15 else np.nan
        values[row] = -value if negative else value
