"""Gradient descent with Adam's step sizes."""

import numpy as np

_MOMENTUM, _MEMORY = 0.9, 0.99
_WARM_UP_STEPS = 10


class Adam:
    """Changes `parameters` in place. Each one's rate falls in a line to zero over `n_steps`."""

    def __init__(self, parameters: list[np.ndarray], rates: list[float], n_steps: int) -> None:
        self._slots = [
            (parameter, rate, np.zeros_like(parameter), np.zeros_like(parameter))
            for parameter, rate in zip(parameters, rates, strict=True)
        ]
        self._n_steps, self._done = n_steps, 0

    def step(self, gradients: list[np.ndarray]) -> None:
        schedule = 1 - self._done / self._n_steps
        self._done += 1
        schedule *= min(1, self._done / _WARM_UP_STEPS)
        schedule *= (1 - _MEMORY**self._done) ** 0.5 / (1 - _MOMENTUM**self._done)
        for (parameter, rate, mean, square), gradient in zip(self._slots, gradients, strict=True):
            mean += (1 - _MOMENTUM) * (gradient - mean)
            square += (1 - _MEMORY) * (gradient * gradient - square)
            parameter -= float(rate * schedule) * mean / (np.sqrt(square) + 1e-6)
