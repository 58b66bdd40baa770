"""Density peak hashing."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from hashindex.hashers.encoders import Model, through_mean
from hashindex.hashers.refined import RefinedHasher
from hashindex.validation import real_number, whole_number

if TYPE_CHECKING:
    from hashindex.hashers.training import Training
    from hashindex.learning.pca import Subspace

_DENSITY_ROWS = 10_000  # clustering is quadratic in these


@dataclass(eq=False, kw_only=True)
class DPH(RefinedHasher):
    """Finds density peaks, then fits hyperplanes that keep the distances between them.

    Unlike the paper, the descent starts from ITQ and follows the true gradient of the paper's loss.

    Args:
        n_bits, metric, random_state: As for `Hasher`.
        train_size: As for `ASH`, but "all" is only for the objective "neighbors".
        objective: "neighbors" refines the published method's result for the recall of true
            neighbours. "paper" is the published method alone. "clusters" finds the peaks in a
            diffusion map, to retrieve items of the same kind.
        hidden_units: Rectified units that bend the hyperplanes, which raises recall and slows
            encoding. By default 256 under 128 bits, and otherwise none.
        n_centres: How many density peaks to fit; at most one for each row.
        cutoff_quantile: A row's density counts the rows within this quantile of all distances.
        n_steps: The steps of the descent on the centres.
        learning_rate: Adam's rate in that descent, as a share of a typical weight.

    Example:
        >>> import hashindex as hi, numpy as np
        >>> vectors = np.random.default_rng(0).normal(size=(200, 16))
        >>> hi.DPH(n_bits=16, n_centres=20).fit_transform(vectors).shape
        (200, 2)
    """

    n_centres: int = 256
    cutoff_quantile: float = 0.02
    n_steps: int = 200
    learning_rate: float = 0.02

    def _check_params(self) -> None:
        super()._check_params()
        self.n_centres = whole_number(self.n_centres, "n_centres", 2, 2048)
        self.cutoff_quantile = real_number(self.cutoff_quantile, "cutoff_quantile", 0, 1)
        self.n_steps = whole_number(self.n_steps, "n_steps", 1)
        self.learning_rate = real_number(self.learning_rate, "learning_rate", 0, 10)

    def _learn_paper(self, training: Training) -> Model:
        from hashindex.learning.rotation import itq_hyperplanes

        subspace = training.subspace()
        start = itq_hyperplanes(subspace, training.n_bits, training.job)
        return through_mean(subspace.axes @ self._published(training, subspace, start))

    def _published(self, training: Training, subspace: Subspace, start: np.ndarray) -> np.ndarray:
        from hashindex.learning.density import density_cutoff, find_peaks, fit_centres

        job = training.job
        rows = job.subsample(subspace.rows, _DENSITY_ROWS)
        cutoff = density_cutoff(rows, self.cutoff_quantile, job)
        peaks = find_peaks(rows, self.n_centres, cutoff, job)
        return fit_centres(rows[peaks.centres], start, self.n_steps, self.learning_rate, job)
