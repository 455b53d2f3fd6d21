"""A surrogate. It predicts its uncertainty, so `bayesian_evolution` can use it too."""

from dataclasses import dataclass

import numpy as np

import evoarch
from evoarch import Floats, option


@dataclass
class Ridge(evoarch.Surrogate):
    """Bayesian linear regression."""

    penalty: float = option(1.0, "the strength of the L2 penalty on the weights", low=1e-9)

    uncertain = True

    def fit(self, features: Floats, targets: Floats) -> None:
        self._offset, self._scale = targets.mean(), targets.std() or 1.0
        precision = features.T @ features + self.penalty * np.eye(features.shape[1])
        self._covariance = np.linalg.inv(precision)
        self._weights = self._covariance @ features.T @ (targets - self._offset)

    def predict(self, features: Floats) -> Floats:
        return features @ self._weights + self._offset

    def predict_with_deviation(self, features: Floats) -> tuple[Floats, Floats]:
        variance = ((features @ self._covariance) * features).sum(axis=1)
        return self.predict(features), self._scale * np.sqrt(np.abs(variance))
