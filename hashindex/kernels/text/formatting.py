"""Writes rows of integers and strings as TSV, CSV or JSON lines."""

import numpy as np

from hashindex.kernels.jit import kernel, subroutine
from hashindex.kernels.text.parsing import starts_formula

# How a column is written. All but INTEGER number a string of the pool.
INTEGER, VERBATIM, TSV, CSV, JSON = range(5)

_SPACE, _QUOTE, _HASH, _APOSTROPHE, _COMMA, _MINUS, _ZERO = b" \"#',-0"
_BACKSLASH, _LETTER_U = b"\\u"
_HEX = np.frombuffer(b"0123456789abcdef", np.uint8)
_PAIRS = np.frombuffer("".join(f"{i:02}" for i in range(100)).encode(), np.uint8)
_POWERS = np.array([10**i for i in range(20)], np.uint64)

_u = np.uint64  # an unsigned index needs no check for wrapping around


@subroutine
def _put_integer(out: np.ndarray, at: int, number: int) -> int:
    value = _u(number)
    if number < 0:
        out[at] = _MINUS
        at, value = at + 1, _u(0) - value
    if value < _u(10):
        out[_u(at)] = value + _u(_ZERO)
        return at + 1
    length = 2
    while value >= _POWERS[_u(length)]:
        length += 1
    end = at + length
    while value >= _u(10):
        pair = _u(2) * (value % _u(100))
        value //= _u(100)
        end -= 2
        out[_u(end)], out[_u(end + 1)] = _PAIRS[pair], _PAIRS[pair + _u(1)]
    if end > at:
        out[_u(at)] = value + _u(_ZERO)
    return at + length


@subroutine
def _put_verbatim(out: np.ndarray, at: int, text: np.ndarray, start: int, stop: int) -> int:
    for i in range(stop - start):
        out[_u(at + i)] = text[_u(start + i)]
    return at + stop - start


@subroutine
def _put_field(out: np.ndarray, at: int, text: np.ndarray, start: int, stop: int, csv: bool) -> int:
    """Quote as RFC 4180 does, and put an apostrophe before what a spreadsheet would run."""
    quote = start == stop or text[start] in (_SPACE, _HASH) or text[stop - 1] == _SPACE
    for i in range(start, stop):
        byte = text[_u(i)]
        quote |= (byte < _SPACE) | (byte == _QUOTE) | (csv & (byte == _COMMA))
    formula = starts_formula(text, start, stop)
    if not (quote or formula):
        return _put_verbatim(out, at, text, start, stop)
    out[at], out[at + 1] = _QUOTE, _APOSTROPHE
    at += 1 + formula
    for i in range(start, stop):
        out[at] = out[at + 1] = text[i]
        at += 2 if text[i] == _QUOTE else 1
    out[at] = _QUOTE
    return at + 1


@subroutine
def _put_json(out: np.ndarray, at: int, text: np.ndarray, start: int, stop: int) -> int:
    out[at] = _QUOTE
    at += 1
    for i in range(start, stop):
        byte = text[_u(i)]
        if byte < _SPACE:
            out[at], out[at + 1], out[at + 2], out[at + 3] = _BACKSLASH, _LETTER_U, _ZERO, _ZERO
            out[at + 4], out[at + 5] = _HEX[byte >> 4], _HEX[byte & 15]
            at += 6
            continue
        if byte in (_QUOTE, _BACKSLASH):
            out[at] = _BACKSLASH
            at += 1
        out[_u(at)] = byte
        at += 1
    out[at] = _QUOTE
    return at + 1


@kernel
def format_rows(
    fields: np.ndarray, styles: np.ndarray, offsets: np.ndarray, text: np.ndarray, out: np.ndarray
) -> int:
    """Write the rows of `fields` (columns × rows) to `out`, and return the size.

    `offsets` and `text` are the pool of strings. Its first ones go before each column and at the
    end of a row. `out` needs 20 bytes an integer, and for a string 4 plus 6 for each byte. A
    string whose number is negated is written verbatim, as a null is.
    """
    at, n_columns = 0, len(styles)
    for row in range(fields.shape[1]):
        for column in range(n_columns + 1):
            start, stop = offsets[column], offsets[column + 1]
            if stop - start == 1:
                out[_u(at)] = text[_u(start)]
                at += 1
            else:
                at = _put_verbatim(out, at, text, start, stop)
            if column == n_columns:
                break
            field, style = fields[column, row], styles[column]
            if style == INTEGER:
                at = _put_integer(out, at, field)
            elif style == VERBATIM or field < 0:
                at = _put_verbatim(out, at, text, offsets[abs(field)], offsets[abs(field) + 1])
            elif style == JSON:
                at = _put_json(out, at, text, offsets[field], offsets[field + 1])
            else:
                at = _put_field(out, at, text, offsets[field], offsets[field + 1], style == CSV)
    return at
