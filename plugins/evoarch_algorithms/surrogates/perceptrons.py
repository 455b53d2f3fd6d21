"""A stack of equally shaped multilayer perceptrons, with backpropagation in NumPy.

The networks are so small that the time goes into the overhead of each array call. So every call
covers all networks and, where it can, all layers, and writes into a preallocated array.
"""

from typing import NamedTuple

import numpy as np

from evoarch import Floats, Rng


class Parameters(NamedTuple):
    """Views of one flat array, which holds either the parameters or their gradient."""

    flat: Floats
    input_weights: Floats
    hidden_weights: Floats
    """Between consecutive hidden layers, shaped `(layers - 1, networks, width, width)`."""

    output_weights: Floats
    hidden_biases: Floats
    output_biases: Floats

    @classmethod
    def create_zeros(cls, networks: int, inputs: int, layers: int, width: int) -> "Parameters":
        shapes = [
            (networks, inputs, width),
            (layers - 1, networks, width, width),
            (networks, width, 1),
            (layers, networks, 1, width),
            (networks, 1, 1),
        ]
        ends = np.cumsum([np.prod(shape) for shape in shapes])
        flat = np.zeros(ends[-1], np.float32)
        return cls(flat, *map(np.reshape, np.split(flat, ends[:-1]), shapes))

    @property
    def weights(self) -> list[Floats]:
        """Each layer's weights, from the input to the output."""
        return [self.input_weights, *self.hidden_weights, self.output_weights]

    def initialize_weights(self, rng: Rng) -> None:
        """Draw the weights from Glorot's uniform distribution."""
        for weights in self.weights:
            bound = (6 / sum(weights.shape[1:])) ** 0.5
            weights[:] = rng.uniform(-bound, bound, weights.shape)


class BatchPass:
    """The forward and backward pass for batches of `row_count` rows, with its work arrays."""

    def __init__(self, parameters: Parameters, row_count: int) -> None:
        self._parameters = parameters
        layers, networks, _, width = parameters.hidden_biases.shape
        work = np.zeros((4, layers, networks, row_count, width), np.float32)
        self._activations, self._errors, self._biases, self._relu_slopes = work
        self._zeros = np.zeros_like(work[0, 0])
        self._ones = np.ones((networks, row_count, 1), np.float32).mT
        self._transposed = transposed = np.empty_like(parameters.hidden_weights)
        # Each layer's views are made once: slicing costs as much as the arithmetic.
        self._forward_layers = list(
            zip(parameters.weights[:-1], self._biases, self._activations, strict=True)
        )
        backward_weights = [*transposed, parameters.output_weights.mT]
        self._backward_layers = list(
            zip(backward_weights, self._relu_slopes, self._errors, strict=True)
        )[::-1]

    def compute_outputs(self, inputs: Floats) -> Floats:
        """Return each network's outputs, shaped `(networks, rows, 1)`."""
        self._biases[:] = self._parameters.hidden_biases
        for weights, biases, activations in self._forward_layers:
            np.matmul(inputs, weights, activations)
            activations += biases
            inputs = np.maximum(activations, self._zeros, out=activations)
        return inputs @ self._parameters.output_weights + self._parameters.output_biases

    def compute_gradient(self, inputs: Floats, targets: Floats, gradient: Parameters) -> None:
        """Write the gradient of each network's mean absolute error into `gradient`."""
        output_errors = np.sign(self.compute_outputs(inputs) - targets) / targets.shape[1]
        np.greater(self._activations, 0, out=self._relu_slopes)
        self._transposed[:] = self._parameters.hidden_weights.mT
        later_errors = output_errors
        for transposed_weights, relu_slopes, errors in self._backward_layers:
            np.matmul(later_errors, transposed_weights, errors)
            errors *= relu_slopes
            later_errors = errors

        activations, errors = self._activations, self._errors
        np.matmul(inputs.mT, errors[0], gradient.input_weights)
        np.matmul(activations[:-1].mT, errors[1:], gradient.hidden_weights)
        np.matmul(activations[-1].mT, output_errors, gradient.output_weights)
        np.matmul(self._ones, errors, gradient.hidden_biases)
        np.matmul(self._ones, output_errors, gradient.output_biases)
