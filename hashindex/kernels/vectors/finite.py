"""Finds NaN and infinity in one pass, with no temporary array."""

import numpy as np

from hashindex.kernels.jit import kernel, read_only


def all_finite(rows: np.ndarray) -> bool:
    return _all_finite(read_only(rows.reshape(-1)))


@kernel
def _all_finite(values: np.ndarray) -> bool:
    bad = False
    for i in range(len(values)):
        bad |= not abs(values[i]) < np.float32(np.inf)
    return not bad
