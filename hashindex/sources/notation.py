"""Codes written as text: hex, strings of 0 and 1, or decimal integers."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from hashindex.errors import InputError
from hashindex.kernels.jit import read_only
from hashindex.kernels.text import parsing
from hashindex.limits import MAX_BITS
from hashindex.sources.codes import Codes
from hashindex.sources.matrix import MemoryMatrix
from hashindex.sources.tables.clues import digits_of
from hashindex.strings import Strings
from hashindex.validation import one_of, whole_number

_DECIMAL = re.compile(r"-?[0-9]{1,2500}")
_NOTATIONS = {
    "hex": "hex",
    "bits": "a string of 0 and 1",
    "integers": "an integer of the codes' length",
}


class CodeOptions(NamedTuple):
    """See `open_codes`."""

    n_bits: int | None
    layout: str | None
    bit_order: str
    strict: bool


class Notation:
    """How one source writes its codes, as declared or as its first values show."""

    def __init__(self, name: str, sample: Sequence[str], options: CodeOptions) -> None:
        n_bits, layout, order, strict = options
        self._padding = parsing.PAD_NONE
        if n_bits is not None:
            self._padding = parsing.PAD_MARKED if strict and not layout else parsing.PAD_ALL
        digits = list(filter(None, map(digits_of, sample)))
        self._name, self._order = name, order
        if layout is None and any("x" in value.lower() for value in sample):
            layout = "hex"
        self.layout = one_of(layout or _infer(name, digits, n_bits), "layout", _NOTATIONS)
        self._digit_bits = 1 if self.layout == "bits" else 4
        lengths = Counter(map(len, digits))
        if self.layout == "integers":
            # 20 digits may be 64 bits, and a value just past that is more likely a damaged one.
            longest = max(lengths, default=0)
            usual = 64 * max(1, round(longest / math.log10(2**64) + 0.4))
            n_bits = whole_number(n_bits or usual, f"the bits in {name}", 1, MAX_BITS)
        elif n_bits is None:
            if not sample:
                raise InputError(f"{name} holds no codes; give n_bits (--bits) to start empty")
            usual = max(lengths, key=lambda length: (lengths[length], length), default=1)
            n_bits = whole_number(usual * self._digit_bits, f"the bits in {name}", 1, MAX_BITS)
        elif _are_shorter(digits, n_bits // self._digit_bits):
            raise InputError(
                f"{name} holds codes of {max(lengths) * self._digit_bits:,} bits, and {n_bits:,} "
                "are expected; give codes of the same length, with their leading zeros"
            )
        self.n_bits, self._is_word = n_bits, self.layout == "integers" and n_bits <= 64
        self._parsed_bits = n_bits
        if self.layout == "hex" and order == "little":  # the digits then spell bytes
            self._parsed_bits += -n_bits % 8

    def parse(self, values: Strings, place: Callable[[int], str]) -> np.ndarray:
        """The values as rows of bytes. `place` names a row in a message."""
        text, offsets = read_only(values.text, np.uint8), read_only(values.offsets, np.int64)
        rows = np.empty((len(values), -(-self.n_bits // 8)), np.uint8)
        if self._is_word:
            integers = np.empty(len(values), np.int64)
            bad = parsing.parse_integers(text, offsets, True, integers)
            rows = integers[:, None].view(np.uint8)
        elif self.layout == "integers":
            bad = self._parse_long(values.tolist(), rows)
        else:
            pad = self._padding if self.layout == "hex" else parsing.PAD_NONE
            bad = parsing.parse_codes(text, offsets, self._digit_bits, self._parsed_bits, pad, rows)
        if bad >= 0:
            raise InputError(f"{place(bad)} {self._problem(values[bad : bad + 1].tolist()[0])}")
        return rows

    def _parse_long(self, values: list[str], rows: np.ndarray) -> int:
        is_big, limit, written = self._order == "big", 2**self.n_bits, bytearray()
        for row, value in enumerate(values):
            if not (_DECIMAL.fullmatch(value) and -limit // 2 <= (number := int(value)) < limit):
                return row
            number = number % limit << (-self.n_bits % 8 if is_big else 0)
            written += number.to_bytes(rows.shape[1], "big" if is_big else "little")
        rows[:] = np.frombuffer(written, np.uint8).reshape(rows.shape)
        return -1

    def source(self, parsed: np.ndarray) -> Codes:
        """The codes in what `parse` returned, which may have been flattened."""
        if self._is_word:
            rows, layout = parsed.view(np.int64).reshape(-1, 1), "integers"
        else:
            rows, layout = parsed.reshape(-1, -(-self.n_bits // 8)), "packed"
        order = "big" if self.layout == "bits" else self._order
        return Codes(MemoryMatrix(rows, self._name), self.n_bits, layout, order)

    def _problem(self, value: str) -> str:
        digits, expected = digits_of(value), -(-self._parsed_bits // self._digit_bits)
        alphabet = r"[01]+" if self.layout == "bits" else r"\w+"
        if self.layout == "integers" or not re.fullmatch(alphabet, digits):
            return (
                f"holds {value[:80]!r}, which is not {_NOTATIONS[self.layout]}; mend or remove it"
            )
        if self._padding != parsing.PAD_NONE:  # the length was declared
            return (
                f"holds a code of {len(digits) * self._digit_bits:,} bits, and {self.n_bits:,} "
                "are expected; give codes of the same length"
                + ", or layout='hex' (--layout) if leading zeros were lost"
                * (len(digits) < expected)
            )
        return (
            f"has {len(digits):,} digits where others have {expected:,}; mend it, or if leading "
            "zeros were lost, give the length as n_bits (--bits)"
        )


def _are_shorter(digits: list[str], expected: int) -> bool:
    """Whether values are codes of a smaller length, rather than having lost leading zeros."""
    lengths = set(map(len, digits))
    longest = max(lengths, default=0)
    kept_zeros = len(lengths) == 1 and len(digits) > 1 and any(value[0] == "0" for value in digits)
    # Chance loses a few leading zeros, never eight from every value.
    return 8 <= longest <= expected - (1 if kept_zeros else 8)


def _infer(name: str, digits: list[str], n_bits: int | None) -> str:
    """Hex, unless values that use so few of its digits are surely something else."""
    joined = "".join(digits)
    if digits and all(re.fullmatch(r"0b[01]{16,}", value) for value in digits):
        raise InputError(f"the codes in {name} look like Python's bin(); write them as hex")
    if not joined.replace("-", "").isdecimal():
        return "hex"
    if set(joined) <= set("01"):
        if n_bits and n_bits > 1 and all(len(value) == n_bits for value in digits):
            return "bits"
        if (
            not n_bits
            and len(digits[0]) >= 8
            and len(joined) >= 32
            and 4 * joined.count("1") > len(joined)
        ):
            raise _ambiguous(name, "bits")
    elif "-" in joined:
        return "integers"
    elif not any(value[0] == "0" and len(value) > 1 for value in digits):
        too_long = n_bits and 4 * max(map(len, digits)) > n_bits + 3
        if max(map(len, digits)) > 32 and (too_long or len(joined) >= 96):
            return "integers"  # so much hex would have a letter
        if len(joined) >= 48 or (max(map(len, digits)) > 16 and (too_long or not n_bits)):
            raise _ambiguous(name, "integers")
    return "hex"


def _ambiguous(name: str, layout: str) -> InputError:
    what = "strings of bits" if layout == "bits" else "decimal integers"
    return InputError(
        f"the codes in {name} look like {what}, but could be hex; "
        f"pass layout={layout!r} or layout='hex' (--layout)"
    )
