"""Finds NaN and infinity in one pass, with no temporary array."""

import numpy as np

from hashindex.kernels.jit import kernel


@kernel
def all_finite(rows: np.ndarray) -> bool:
    values = rows.reshape(-1)
    bad = False
    for i in range(len(values)):
        bad |= not abs(values[i]) < np.float32(np.inf)
    return not bad
