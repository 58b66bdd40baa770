"""Many small lasso problems, each solved exactly by homotopy."""

import numpy as np

from hashindex.kernels.jit import kernel, subroutine

_DEPENDENT = 1e-5  # an atom with less of its squared length outside the active span stays out


@kernel(fastmath={"reassoc", "contract"})
def _dot(left: np.ndarray, right: np.ndarray) -> np.float32:
    total = np.float32(0)
    for place in range(len(left)):
        total += left[place] * right[place]
    return total


@subroutine
def _exchange(tableau: np.ndarray, atom: int) -> None:
    """Swap an atom's coefficient and its correlation as input and output of the linear map."""
    inverse = 1 / tableau[atom, atom]
    pivot = tableau[atom]
    pivot[atom] = -1
    for column in range(len(pivot)):
        pivot[column] *= -inverse
    for row in range(len(tableau)):
        if row != atom:
            factor, tableau[row, atom] = tableau[row, atom], 0
            for column in range(len(pivot)):
                tableau[row, column] += factor * pivot[column]


@kernel
def solve_lassos(
    rows: np.ndarray, atoms: np.ndarray, chosen: np.ndarray, penalty: float, out: np.ndarray
) -> None:
    """For each row x and its chosen atoms A, minimise ‖x − c A‖²/2 + λ‖c‖₁.

    λ is `penalty` times the largest correlation. The path starts where c = 0 and follows the
    solution down to λ, with a step for each atom that enters or leaves.
    """
    size = chosen.shape[1]
    tableau = np.empty((size, size))  # the Gram matrix, with the active atoms exchanged
    work = np.empty((5, size))
    correlations, signs, rates, lengths, solution = work[0], work[1], work[2], work[3], work[4]
    for row in range(len(rows)):
        level = 0.0
        for i in range(size):
            atom_row = atoms[chosen[row, i]]
            for j in range(i + 1):
                tableau[i, j] = tableau[j, i] = _dot(atom_row, atoms[chosen[row, j]])
            correlations[i], lengths[i] = _dot(atom_row, rows[row]), tableau[i, i]
            signs[i] = solution[i] = 0
            level = max(level, abs(correlations[i]))
        goal = penalty * level
        for _ in range(8 * size):
            step, atom, sign = level - goal, -1, 0.0
            for i in range(size):
                rate = 0.0  # of an active coefficient's rise, or an inactive correlation's fall
                for j in range(size):
                    rate += tableau[i, j] * signs[j]
                rates[i] = rate
                if signs[i] * rate < 0:
                    if -solution[i] / rate < step:
                        step, atom, sign = -solution[i] / rate, i, 0.0
                elif signs[i] == 0 and tableau[i, i] > _DEPENDENT * lengths[i]:
                    for side in (1.0, -1.0):
                        gap, closing = max(level - side * correlations[i], 0.0), 1 - side * rate
                        if closing > 1e-9 and gap < step * closing:
                            step, atom, sign = gap / closing, i, side
            for i in range(size):
                if signs[i]:
                    solution[i] += step * rates[i]
                    correlations[i] -= step * signs[i]
                else:
                    correlations[i] -= step * rates[i]
            level -= step
            if atom < 0:
                break
            signs[atom], solution[atom] = sign, 0
            _exchange(tableau, atom)
        for i in range(size):
            out[row, i] = solution[i]
