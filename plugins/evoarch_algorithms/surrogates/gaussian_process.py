"""Gaussian-process regression as a surrogate."""

import importlib
from dataclasses import dataclass

import numpy as np

from evoarch import Floats, Space, Surrogate, option
from evoarch.arrays import one_thread
from evoarch_algorithms.support.normalization import (
    compute_blended_scores,
    interpolate_values,
    standardize_values,
)
from evoarch_algorithms.surrogates.kernel import Kernel, compute_negative_log_posterior

REFIT_GROWTH = 1.15
"""The hyperparameters are fitted again when the training set has grown by this factor."""

PRIOR_MEAN = -1.0
"""In standard scores. A search evaluates promising points, so others are probably worse."""

NUMERIC_VALUE_WEIGHT = 0.7
"""The weight of the raw targets against their ranks, in a space with numeric genes. There the size
of the differences locates the optimum, and ranks would hide it.
"""

MAX_OPTIMIZER_STEPS = 8
PREDICTION_CHUNK_SIZE = 256


@dataclass
class GaussianProcess(Surrogate):
    """A Gaussian process with a Matérn and a linear kernel. It predicts standard scores."""

    ranks: bool = option(
        True, "whether targets are rank-transformed, which makes the model robust to outliers"
    )
    relevance: float = option(
        0.6,
        "the prior standard deviation of each feature's log weight; 0 for equal weights",
        low=0,
        high=2,
    )
    rows: int = option(
        500, "the maximum number of training rows; the most recent are kept", low=2, high=10_000
    )

    uncertain = True
    _kernel_parameters = np.empty(0)
    _rows_at_last_tuning = _fits_since_tuning = 0
    _value_weight = 0.0

    def setup(self, space: Space) -> None:
        if space.numeric.any():
            self._value_weight, self.revision = NUMERIC_VALUE_WEIGHT, 2

    def fit(self, features: Floats, targets: Floats) -> None:
        importlib.import_module("scipy.optimize")  # loaded first, so that its BLAS is limited too
        features = features[-self.rows :].astype(np.float64)
        self._values = targets[-self.rows :].astype(np.float64)
        self._scores = (
            compute_blended_scores(self._values, self._value_weight)
            if self.ranks
            else standardize_values(self._values)
        )
        targets = self._scores - PRIOR_MEAN
        self._fits_since_tuning += 1
        with one_thread():
            # A full training set no longer grows, so every second fit counts as one new row.
            effective_rows = max(
                len(targets), self._rows_at_last_tuning + self._fits_since_tuning // 2
            )
            if effective_rows >= REFIT_GROWTH * self._rows_at_last_tuning:
                self._fit_hyperparameters(features, targets)
            self._kernel = Kernel.from_parameters(self._kernel_parameters, self.relevance)
            points = self._scale_features(features) * self._kernel.feature_weights
            inverse_cholesky = self._kernel.compute_inverse_cholesky(points)
        # Single precision is enough to rank candidates, and twice as fast.
        self._points = points.astype(np.float32)
        self._inverse_cholesky = inverse_cholesky.astype(np.float32)
        self._whitened_targets = (inverse_cholesky @ targets).astype(np.float32)

    def _fit_hyperparameters(self, features: Floats, targets: Floats) -> None:
        """Take a few L-BFGS steps on the hyperparameters' posterior, from their previous values."""
        from scipy.optimize import minimize

        self._rows_at_last_tuning, self._fits_since_tuning = len(targets), 0
        self._feature_mean = features.mean(axis=0)
        self._feature_scale = float(np.sqrt(features.var(axis=0).sum())) or 1.0
        start = (
            self._kernel_parameters
            if len(self._kernel_parameters)
            else np.zeros(4 + features.shape[1])
        )
        self._kernel_parameters = minimize(
            compute_negative_log_posterior,
            start,
            (self._scale_features(features), targets, self.relevance),
            method="L-BFGS-B",
            jac=True,
            bounds=[(-4, 4)] * len(start),
            options={"maxiter": MAX_OPTIMIZER_STEPS},
        ).x

    def _scale_features(self, features: Floats) -> Floats:
        """Centre the features, and divide all by one scale, which keeps their relative weights."""
        return (features - self._feature_mean) / self._feature_scale

    def as_targets(self, predictions: Floats) -> Floats:
        return interpolate_values(predictions, self._scores, self._values)

    def predict(self, features: Floats) -> Floats:
        return self.predict_with_deviation(features)[0]

    def predict_with_deviation(self, features: Floats) -> tuple[Floats, Floats]:
        points = (self._scale_features(features) * self._kernel.feature_weights).astype(np.float32)
        mean, variance = np.empty(len(points)), self._kernel.compute_variances(points)
        with one_thread():
            for start in range(0, len(points), PREDICTION_CHUNK_SIZE):
                chunk = slice(start, start + PREDICTION_CHUNK_SIZE)
                whitened_covariance = self._inverse_cholesky @ self._kernel.compute_covariance(
                    self._points, points[chunk]
                )
                mean[chunk] = self._whitened_targets @ whitened_covariance
                variance[chunk] -= np.einsum("ij,ij->j", whitened_covariance, whitened_covariance)
        return mean + PRIOR_MEAN, np.sqrt(np.maximum(variance, 1e-6))
