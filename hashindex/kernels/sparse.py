"""Products with a matrix in compressed rows. Empty `values` stand for ones."""

import numpy as np

from hashindex.kernels.jit import kernel


@kernel
def add_sparse_product(
    offsets: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    transposed: bool,
    dense: np.ndarray,
    out: np.ndarray,
) -> None:
    """out += matrix @ dense, or matrix.T @ dense."""
    for row in range(len(offsets) - 1):
        for entry in range(offsets[row], offsets[row + 1]):
            column = np.intp(columns[entry])
            source, target = (
                dense[row if transposed else column],
                out[column if transposed else row],
            )
            value = values[entry] if len(values) else np.float32(1)
            for place in range(len(target)):
                target[place] += value * source[place]


@kernel
def update_bits(
    bits: np.ndarray,
    fields: np.ndarray,
    gram: np.ndarray,
    offsets: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    sweeps: int,
) -> None:
    """Lower tr(B G Bᵀ) + tr(Bᵀ K B) − 2 tr(Bᵀ Q) by flipping one ±1 entry of B at a time.

    `fields` comes as Q − B G and is used up. G and the sparse K have zero diagonals; K may have
    no rows. A tie keeps the old bit.
    """
    for row in range(len(bits)):
        code, field = bits[row], fields[row]
        if row + 1 < len(offsets):
            for entry in range(offsets[row], offsets[row + 1]):
                other, value = bits[columns[entry]], values[entry]
                for bit in range(len(code)):
                    field[bit] -= value * other[bit]
        for _ in range(sweeps):
            settled = True
            for bit in range(len(code)):
                if field[bit] * code[bit] < 0:
                    settled = False
                    code[bit] = -code[bit]
                    change, coupling = code[bit] + code[bit], gram[bit]
                    for place in range(len(code)):
                        field[place] -= change * coupling[place]
            if settled:
                break
