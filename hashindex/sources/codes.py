"""Stored numbers as packed codes, in each layout that other tools write."""

import numpy as np

from hashindex.errors import InputError
from hashindex.limits import MAX_BITS
from hashindex.sources.matrix import Matrix
from hashindex.sources.matrix_source import MatrixSource, ReadyArray, RowNumbers, as_rows
from hashindex.sources.source import Source
from hashindex.validation import one_of, whole_number

LAYOUTS = ("packed", "ubinary", "binary", "bits", "integers")

_SAMPLE_ROWS = 64
_REVERSED = np.packbits(
    np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1), bitorder="little"
)


class Codes(MatrixSource):
    """A matrix of bits, bytes or integers, packed as it is read."""

    kind = "codes"

    def __init__(
        self, matrix: Matrix, n_bits: int | None, layout: str | None, bit_order: str
    ) -> None:
        layout = layout and one_of(layout, "layout", LAYOUTS).replace("ubinary", "packed")
        if _lists_integers(matrix, n_bits, layout):
            layout, columns = "integers", 1
        else:
            matrix = as_rows(matrix, "codes", MAX_BITS)
            layout, columns = layout or _infer_layout(matrix, n_bits), matrix.shape[1]
        if layout != "bits" and matrix.dtype.kind not in "iu":
            raise InputError(f"layout {layout!r} needs integers; {matrix.name} is {matrix.dtype}")
        unit = {"bits": 1, "integers": 8 * matrix.dtype.itemsize}.get(layout, 8)
        width = whole_number(n_bits or columns * unit, f"the bits in {matrix.name}", 1, MAX_BITS)
        if (
            matrix.dtype.kind == "f"
            and not _are_bits(matrix.read(0, min(1, matrix.shape[0]))).all()
        ):
            raise InputError(
                f"row 0 of {matrix.name} holds a value that is not 0, 1 or -1, so these are "
                "vectors where codes are needed, or integer hashes that a missing value made "
                "floats; only an index that learned its codes takes vectors"
            )
        if columns != -(-width // unit):
            raise wrong_width(matrix.name, columns * unit, width)
        self._layout, self._little = layout, bit_order == "little"
        copies = 3 * columns if layout == "bits" else 2 * matrix.row_bytes
        if layout == "packed" and matrix.dtype == np.uint8 and not self._little:
            copies = matrix.row_bytes if width % 8 else 0
        super().__init__(
            matrix,
            width,
            matrix.row_bytes + copies,
            n_bits=width,
            layout=layout,
            bit_order=bit_order,
        )

    def _convert(self, stored: np.ndarray, rows: RowNumbers) -> np.ndarray:
        if self._layout == "bits":
            if stored.dtype != bool:
                self._require(_are_bits(stored), rows, "0, 1 or -1")
                stored = stored > 0
            return np.ascontiguousarray(np.packbits(stored, axis=1))
        if self._layout == "integers":
            codes = self._from_integers(stored[:, None] if stored.ndim == 1 else stored, rows)
        else:
            codes = self._from_bytes(stored, rows)
        if self._little:
            codes = _REVERSED[codes]
        codes = np.ascontiguousarray(codes)
        padding = 0xFF >> self.width % 8 if self.width % 8 else 0
        if padding and (codes[:, -1] & padding).any():
            codes = codes.copy()
            codes[:, -1] &= 0xFF ^ padding
        return codes

    def _from_bytes(self, stored: np.ndarray, rows: RowNumbers) -> np.ndarray:
        low = -128 if self._layout == "binary" else 0
        if stored.dtype != np.int8 and (low or stored.dtype != np.uint8):
            self._require((stored >= low) & (stored <= low + 255), rows, f"{low} to {low + 255}")
        codes = stored.astype(np.uint8, copy=False)
        return codes ^ np.uint8(128) if low else codes

    def _from_integers(self, stored: np.ndarray, rows: RowNumbers) -> np.ndarray:
        """A lone integer holds a shorter code in its low bits, as its hex form does."""
        size = stored.dtype.itemsize
        words = stored.astype(f"u{size}")
        if stored.shape[1] == 1 and (spare := 8 * size - self.width):
            fits = (words >> self.width == 0) | (stored >> (self.width - 1) == -1)
            self._require(fits, rows, f"an integer of {self.width} bits")
            if not self._little:
                words <<= spare
        ordered = words.astype(f"{'<' if self._little else '>'}u{size}", order="C", copy=False)
        return ordered.view(np.uint8)[:, : -(-self.width // 8)]

    def _require(self, valid: np.ndarray, rows: RowNumbers, expected: str) -> None:
        if not valid.all():
            raise InputError(
                f"row {rows[valid.all(axis=1).argmin()]:,} of {self.name} holds a value that is "
                f"not {expected}, so it is no code in the layout {self._layout!r}; give vectors "
                "to a hasher, or name the right layout= (--layout)"
            )


class ReadyCodes(ReadyArray):
    """Packed rows in memory, which need no conversion."""

    kind = "codes"

    def read(self, start: int, stop: int) -> np.ndarray:
        return self._rows[start:stop]

    def _general(self, matrix: Matrix) -> Source:
        return Codes(matrix, self.width, "packed", "big")


def wrong_width(name: str, found: int, expected: int) -> InputError:
    return InputError(
        f"{name} holds codes of {found:,} bits, and {expected:,} are expected; "
        "give codes of the same length"
    )


def spells_hex(rows: np.ndarray, n_bits: int | None) -> bool:
    """Whether rows of bytes are surely the characters of hex, and not codes themselves."""
    if rows.shape[1] < 8 or rows.size < 16 or n_bits == 8 * rows.shape[1]:
        return False
    return not rows.tobytes().translate(None, b"0123456789abcdefABCDEF")


def _are_bits(values: np.ndarray) -> np.ndarray:
    return (values == 0) | (abs(values) == 1)


def _lists_integers(matrix: Matrix, n_bits: int | None, layout: str | None) -> bool:
    """Whether a 1-D array holds one code in each element, rather than being one code."""
    if len(matrix.shape) != 1 or matrix.dtype.kind not in "iu":
        return False
    if layout or matrix.dtype.itemsize != 8:
        return layout == "integers"
    (length,) = matrix.shape
    if n_bits and length > 1 and length in (n_bits, -(-n_bits // 8)):
        values = matrix.read(0, length)
        low, high, other = (-1, 1, "bits") if length == n_bits else (0, 255, "packed")
        if n_bits > 64:
            return False
        if values.any() and low <= values.min() and values.max() <= high:
            raise InputError(
                f"{matrix.name} could be {length} codes or one; pass layout='integers' for a code "
                f"in each number, or layout={other!r} for one code"
            )
    return True


def _infer_layout(matrix: Matrix, n_bits: int | None) -> str:
    """The one layout that fits the type, the declared width and the first rows."""
    dtype, (n_rows, columns) = matrix.dtype, matrix.shape
    if dtype.kind in "bf" or (columns == n_bits and columns > 1):
        return "bits"
    if n_bits and dtype == np.uint8:
        return "packed"
    if n_bits and dtype.itemsize > 1:
        return "packed" if columns == -(-n_bits // 8) > 1 else "integers"
    sample = matrix.read(0, min(n_rows, _SAMPLE_ROWS))
    unpacked = not n_bits and columns > 1 and bool(_are_bits(sample).all())
    if dtype == np.uint8 and spells_hex(sample, None):
        raise InputError(
            f"the bytes of {matrix.name} look like the text of hex; store them as strings, or pass "
            "layout='packed' (--layout) if they are the codes themselves"
        )
    if dtype == np.uint8:
        if not (unpacked and columns >= 8 and sample.size >= 64 and sample.mean() > 0.1):
            return "packed"
        readings = "layout='bits' for one bit in each, or layout='packed' for eight"
    elif unpacked and sample.any():
        return "bits"
    elif dtype == np.int8:
        readings = (
            "layout='binary' for sentence-transformers' bytes minus 128, "
            "or layout='packed' for bytes that were only cast"
        )
    elif columns == 1 or not ((sample >= -128) & (sample <= 255)).all():
        return "integers"
    else:
        readings = "layout='packed' for one byte in each, or layout='integers' for whole words"
    raise InputError(
        f"the {dtype} values of {matrix.name} can be read in two ways; "
        f"pass {readings} (open_codes, or --layout)"
    )
