"""A hash function with real outputs and their gradients: hyperplanes, bent by a hidden layer."""

import numpy as np

from hashindex.learning.job import Job

_HIDDEN_INPUTS = 128  # the hidden layer reads only the leading principal axes


class Network:
    """`rows @ weights + offsets + (relu(rows @ hidden + hidden_offsets) − centre) @ output`.

    It starts as the hyperplanes `start`. Centring the units keeps a change of `output` from also
    shifting every projection.
    """

    def __init__(self, start: np.ndarray, rows: np.ndarray, n_units: int, job: Job) -> None:
        n_bits, self._n_inputs = start.shape[1], min(_HIDDEN_INPUTS, len(start))
        spread = np.maximum(job.product(rows, start).std(axis=0), 1e-4)
        self.weights, self.offsets = start / spread, np.zeros(n_bits, np.float32)
        self.hidden = job.rng.standard_normal((self._n_inputs, n_units), np.float32)
        self.hidden_offsets = np.zeros(n_units, np.float32)
        self.output = np.zeros((n_units, n_bits), np.float32)
        self.centre, self._n_means = np.zeros(n_units, np.float32), 0
        self.parameters = [
            self.weights,
            self.offsets,
            self.hidden,
            self.hidden_offsets,
            self.output,
        ]
        # The size of a typical entry, to which each parameter's steps are scaled.
        size = float(np.median(np.sqrt((self.weights**2).mean(axis=0))))
        self.scales = [size, 0.3, 1, 0.3, max(n_units, 1) ** -0.5]

    def forward(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The projections, and the hidden units for `backward`."""
        projections = rows @ self.weights
        projections += self.offsets - self.centre @ self.output
        units = rows[:, : self._n_inputs] @ self.hidden
        if units.size:
            units += self.hidden_offsets
            projections += np.maximum(units, 0, out=units) @ self.output
        return projections, units

    def backward(self, rows: np.ndarray, units: np.ndarray, slope: np.ndarray) -> list[np.ndarray]:
        """The gradients of `parameters`, given those of the projections."""
        ones = np.ones(len(rows), np.float32)  # a product sums columns faster than `sum` does
        total, unit_slope = ones @ slope, slope @ self.output.T
        unit_slope *= units > 0
        return [
            rows.T @ slope,
            total,
            rows[:, : self._n_inputs].T @ unit_slope,
            ones @ unit_slope,
            units.T @ slope - np.outer(self.centre, total),
        ]

    def recentre(self, units: np.ndarray) -> None:
        """Follow the running mean of the hidden units."""
        self._n_means = min(self._n_means + 1, 4)
        self.centre += (units.mean(axis=0) - self.centre) / self._n_means

    def mix_outputs(self, matrix: np.ndarray) -> None:
        """Multiply the projections by `matrix`, once training is over."""
        self.weights, self.offsets = self.weights @ matrix, self.offsets @ matrix
        self.output = self.output @ matrix

    def arrays(self, axes: np.ndarray) -> dict[str, np.ndarray]:
        """The model for vectors whose rows were `vectors @ axes`."""
        hyperplanes = {
            "weights": axes @ self.weights,
            "offsets": self.offsets - self.centre @ self.output,
        }
        if not self.output.size:
            return hyperplanes
        return hyperplanes | {
            "hidden_weights": axes[:, : self._n_inputs] @ self.hidden,
            "hidden_offsets": self.hidden_offsets,
            "output_weights": self.output,
        }
