"""Kingma and Ba's Adam, on one array of parameters."""

import numpy as np

from evoarch import Floats

EPSILON = 1e-7


class Adam:
    """Minimizes a function of `parameters`, which it updates in place. β₁ is 0.9."""

    def __init__(self, parameters: Floats, learning_rate: float, beta2: float = 0.999) -> None:
        self._parameters, self._learning_rate, self._beta2 = parameters, learning_rate, beta2
        self._step_count = 0
        arrays = np.zeros((4, *parameters.shape), parameters.dtype)
        self._first_moment, self._second_moment, self._change, self._divisor = arrays

    def apply_gradient(self, gradient: Floats) -> None:
        """Take one step against `gradient`, without allocating any array."""
        change, divisor = self._change, self._divisor
        self._step_count += 1

        np.subtract(gradient, self._first_moment, out=change)
        change *= 0.1  # 1 - β₁
        self._first_moment += change

        np.square(gradient, out=change)
        change -= self._second_moment
        change *= 1 - self._beta2
        self._second_moment += change

        step_size = self._learning_rate * (1 - self._beta2**self._step_count) ** 0.5
        step_size /= 1 - 0.9**self._step_count
        np.multiply(self._first_moment, step_size, out=change)
        np.sqrt(self._second_moment, out=divisor)
        divisor += EPSILON
        change /= divisor
        self._parameters -= change
