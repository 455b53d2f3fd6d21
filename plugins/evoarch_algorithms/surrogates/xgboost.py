"""Gradient-boosted trees as a surrogate."""

from dataclasses import dataclass

import numpy as np

import evoarch
from evoarch import Floats, option

MAX_TARGET, MIN_TARGET_RANGE = 1e15, 0.01
"""Beyond these, targets are mapped to 0..1. XGBoost squares them in single precision, and makes no
split that gains less than 1e-6."""


@dataclass
class XGBoost(evoarch.Surrogate):
    """XGBoost regression, trained from scratch on one thread."""

    trees: int = option(100, "the number of boosting rounds", low=1, high=100_000)
    depth: int = option(6, "the maximum depth of a tree", low=1, high=64)
    learning_rate: float = option(
        0.1, "the factor by which each tree's prediction is shrunk", low=0, high=1
    )
    base_score: float | None = option(None, "the initial prediction; by default the targets' mean")

    def fit(self, features: Floats, targets: Floats) -> None:
        import xgboost

        settings = {"eta": self.learning_rate, "max_depth": self.depth, "nthread": 1}
        if self.base_score is not None:
            settings["base_score"] = self.base_score
        low, span = float(targets.min()), float(np.ptp(targets))
        is_well_scaled = span >= MIN_TARGET_RANGE and abs(low) + span <= MAX_TARGET
        self._low, self._span = (0.0, 1.0) if is_well_scaled else (low, span or 1.0)
        data = xgboost.DMatrix(features, (targets - self._low) / self._span, nthread=1)
        # `xgboost.train` adds callbacks and a copy of the model, which cost as much as small trees.
        self._booster = xgboost.Booster(settings, [data])
        for tree in range(self.trees):
            self._booster.update(data, tree)

    def predict(self, features: Floats) -> Floats:
        predicted = self._booster.inplace_predict(features, validate_features=False)
        return self._low + self._span * predicted.astype(np.float64)
