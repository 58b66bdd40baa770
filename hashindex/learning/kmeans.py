"""Lloyd's k-means."""

import numpy as np

from hashindex.learning.job import Job
from hashindex.learning.neighbors import nearest
from hashindex.learning.sparse import SparseRows


def cell_sums(rows: np.ndarray, cells: np.ndarray, n_cells: int) -> tuple[np.ndarray, np.ndarray]:
    """The sum and the number of the rows in each cell."""
    sums = SparseRows.even(cells[:, None]).transposed_times(rows, n_cells)
    return sums, np.bincount(cells, minlength=n_cells)


def kmeans(rows: np.ndarray, count: int, rounds: int, job: Job) -> np.ndarray:
    """At most `count` centres, from random rows. A centre that loses all its rows stays put."""
    centres = rows[job.choose(len(rows), count)]
    for _ in job.steps("clustering", rounds):
        sums, sizes = cell_sums(rows, nearest(rows, centres, 1, job)[1][:, 0], len(centres))
        np.divide(sums, sizes[:, None], out=centres, where=sizes[:, None] > 0)
    return centres
