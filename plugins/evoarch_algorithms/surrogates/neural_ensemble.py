"""The predictor of BANANAS: an ensemble of small networks, whose spread is its uncertainty."""

from dataclasses import dataclass

import numpy as np

from evoarch import Floats, Surrogate, option
from evoarch.arrays import one_thread
from evoarch_algorithms.support.adam import Adam
from evoarch_algorithms.surrogates.perceptrons import BatchPass, Parameters

BATCH_SIZE = 32
GRADIENT_OFFSET = np.float32(1e-15)
"""Added to gradients, so that Adam's moments do not decay into slow subnormal numbers."""


@dataclass
class NeuralEnsemble(Surrogate):
    """Multilayer perceptrons with different initial weights, trained on the absolute error."""

    members: int = option(5, "M, the number of networks", low=2, high=100)
    layers: int = option(10, "hidden layers in each network", low=1, high=100)
    width: int = option(20, "units in each hidden layer", low=1, high=1000)
    epochs: int = option(150, "passes over the training data", low=1, high=100_000)
    learning_rate: float = option(0.01, "Adam's learning rate", low=0, high=1)

    uncertain = True

    def fit(self, features: Floats, targets: Floats) -> None:
        self._centre = float(np.median(targets))
        self._scale = float(np.abs(targets - self._centre).mean()) or 1.0
        scaled_targets = ((targets - self._centre) / self._scale).astype(np.float32)[:, None]
        self._used_columns = features.any(axis=0)  # all-zero columns get no gradient
        inputs = features[:, self._used_columns].astype(np.float32)
        shape = self.members, inputs.shape[1], self.layers, self.width
        self._parameters = Parameters.create_zeros(*shape)
        gradient = Parameters.create_zeros(*shape)
        self._parameters.initialize_weights(self.rng)
        adam = Adam(self._parameters.flat, self.learning_rate, beta2=0.99)
        rows = np.tile(np.arange(len(targets)), (self.members, 1))
        batches = [slice(start, start + BATCH_SIZE) for start in range(0, len(targets), BATCH_SIZE)]
        sizes = [len(targets[batch]) for batch in batches]
        passes = {size: BatchPass(self._parameters, size) for size in set(sizes)}
        with one_thread():
            for _ in range(self.epochs):
                order = self.rng.permuted(rows, axis=1)  # a different order for each network
                epoch_inputs, epoch_targets = inputs.take(order, 0), scaled_targets.take(order, 0)
                for batch, size in zip(batches, sizes, strict=True):
                    passes[size].compute_gradient(
                        epoch_inputs[:, batch], epoch_targets[:, batch], gradient
                    )
                    adam.apply_gradient(gradient.flat + GRADIENT_OFFSET)

    def predict(self, features: Floats) -> Floats:
        return self.predict_with_deviation(features)[0]

    def predict_with_deviation(self, features: Floats) -> tuple[Floats, Floats]:
        inputs = features[:, self._used_columns].astype(np.float32)
        outputs = BatchPass(self._parameters, len(inputs)).compute_outputs(inputs)[..., 0]
        predicted = self._centre + self._scale * outputs.astype(float)
        return predicted.mean(axis=0), predicted.std(axis=0, ddof=1)
