"""Codes written as text: hex, strings of 0 and 1, or decimal integers."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from hashindex.errors import InputError
from hashindex.kernels.text import parsing
from hashindex.limits import MAX_BITS
from hashindex.sources.codes import Codes
from hashindex.sources.matrix import MemoryMatrix
from hashindex.sources.tables.roles import Table
from hashindex.strings import Column, Strings
from hashindex.validation import one_of, whole_number

_VALUE = re.compile(r'[\s"]*(?:hash=)?(?:0x)?([0-9a-f]+|-[0-9]+)[\s"]*', re.IGNORECASE)
_NOTATIONS = {"hex": "hex", "bits": "a string of 0 and 1", "integers": "a 64-bit integer"}


def digits_of(value: str) -> str:
    """The digits of a written code, or "" if it is none."""
    found = _VALUE.fullmatch(value)
    return found[1] if found else ""


class Notation:
    """How one source writes its codes, as declared or as its first values show."""

    def __init__(
        self,
        name: str,
        sample: Sequence[str],
        n_bits: int | None,
        layout: str | None,
        order: str,
        strict: bool,
    ) -> None:
        """With `strict`, only a value with 0x may lack leading zeros, unless a layout is named."""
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
            n_bits = whole_number(n_bits or 64, "the length of a code in decimal", 1, 64)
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
        self.n_bits = n_bits
        self._parsed_bits = n_bits
        if self.layout == "hex" and order == "little":  # the digits then spell bytes
            self._parsed_bits += -n_bits % 8

    def parse(
        self, text: np.ndarray, starts: np.ndarray, stops: np.ndarray, place: Callable[[int], str]
    ) -> np.ndarray:
        """The fields as rows of bytes. `place` names a row in a message."""
        if self.layout == "integers":
            integers = np.empty(len(starts), np.int64)
            bad = parsing.parse_integers(text, starts, stops, True, integers)
            rows = integers[:, None].view(np.uint8)
        else:
            rows = np.empty((len(starts), -(-self.n_bits // 8)), np.uint8)
            pad = self._padding if self.layout == "hex" else parsing.PAD_NONE
            bad = parsing.parse_codes(
                text, starts, stops, self._digit_bits, self._parsed_bits, pad, rows
            )
        if bad >= 0:
            value = text[starts[bad] : stops[bad]].tobytes().decode("utf-8", "replace")
            raise InputError(f"{place(bad)} of {self._name} {self._problem(value)}")
        return rows

    def parse_strings(self, values: Strings, place: Callable[[int], str]) -> np.ndarray:
        return self.parse(values.text, values.offsets[:-1], values.offsets[1:], place)

    def source(self, parsed: np.ndarray, ids: Column | None, table: Table | None) -> Codes:
        """The codes in what `parse` returned, which may have been flattened."""
        if self.layout == "integers":
            rows, layout = parsed.view(np.int64).reshape(-1, 1), "integers"
        else:
            rows, layout = parsed.reshape(-1, -(-self.n_bits // 8)), "packed"
        matrix = MemoryMatrix(rows, self._name)
        matrix.ids, matrix.table = ids, table
        return Codes(matrix, self.n_bits, layout, "big" if self.layout == "bits" else self._order)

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
        if len(joined) >= 48 or (max(map(len, digits)) > 16 and (too_long or not n_bits)):
            raise _ambiguous(name, "integers")
    return "hex"


def _ambiguous(name: str, layout: str) -> InputError:
    what = "strings of bits" if layout == "bits" else "decimal integers"
    return InputError(
        f"the codes in {name} look like {what}, but could be hex; "
        f"pass layout={layout!r} or layout='hex' (--layout)"
    )
