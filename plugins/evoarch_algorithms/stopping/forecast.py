"""The prediction of a learning curve's final value, by regression on complete curves."""

import math

import numpy as np

from evoarch import Floats

PRIOR_MEANS, PRIOR_DEVIATIONS = np.array([0, 1, 0.3]), np.array([10, 0.7, 0.3])
"""The prior of the three weights: the intercept, the current value and the extrapolated trend."""

PRIOR_ERROR, PRIOR_WEIGHT = 0.4, 2
"""The prior standard error of a forecast at step 0, and its weight as a number of curves."""


class NormalScoreScale:
    """Maps values to normal scores among `values` and back, so that outliers do not matter."""

    def __init__(self, values: Floats) -> None:
        from scipy.special import ndtri

        self._values = np.unique(values[np.isfinite(values)])
        self._scores = ndtri((np.arange(len(self._values)) + 0.5) / len(self._values))

    def to_scores(self, values: Floats) -> Floats:
        return np.interp(values, self._values, self._scores)

    def to_value(self, score: float) -> float:
        return float(np.interp(score, self._scores, self._values))


class Forecast:
    """Bayesian linear regression of one objective's final score on its current score and trend.

    Args:
        window_scores: Each complete curve's score at the previous check and at this one.
        final_scores: Each complete curve's final score.
        remaining_intervals: The rest of a training in such intervals, on a log scale of steps.
        remaining_fraction: The fraction of a training's steps that remain.
    """

    def __init__(
        self,
        window_scores: Floats,
        final_scores: Floats,
        remaining_intervals: float,
        remaining_fraction: float,
    ) -> None:
        # The conjugate update, with the weights measured from their prior means.
        self._remaining_intervals, self._centre = remaining_intervals, window_scores[:, 1].mean()
        design_matrix = self._build_design_matrix(window_scores)
        prior_variance = PRIOR_ERROR**2 * remaining_fraction
        curve_count = len(final_scores)
        errors = final_scores - design_matrix @ PRIOR_MEANS
        ridge = np.diag(prior_variance / PRIOR_DEVIATIONS**2)
        self._covariance = np.linalg.inv(design_matrix.T @ design_matrix + ridge)
        shift = self._covariance @ design_matrix.T @ errors
        self._weights = PRIOR_MEANS + shift
        degrees_of_freedom = PRIOR_WEIGHT + curve_count - 1
        residual_squares = errors @ (errors - design_matrix @ shift)
        self._variance = (PRIOR_WEIGHT * prior_variance + residual_squares) / degrees_of_freedom

        # The Bayes factor against a null model with an intercept alone.
        null_variance = (
            PRIOR_WEIGHT * prior_variance + curve_count * final_scores.var()
        ) / degrees_of_freedom
        occam_factor = np.linalg.det(self._covariance @ ridge) * (1 + curve_count / ridge[0, 0])
        log_odds = (
            degrees_of_freedom * math.log(null_variance / self._variance) + math.log(occam_factor)
        ) / 2
        self.model_probability = (1 + math.tanh(log_odds / 2)) / 2
        """The posterior probability that early values predict final ones at all."""

    def _build_design_matrix(self, window_scores: Floats) -> Floats:
        trend = (window_scores[:, 1] - window_scores[:, 0]) * self._remaining_intervals
        return np.column_stack(
            [np.ones(len(window_scores)), window_scores[:, 1] - self._centre, trend]
        )

    def __call__(self, window_scores: Floats) -> tuple[float, float]:
        """Return the mean and standard deviation of one curve's final score."""
        (regressors,) = self._build_design_matrix(window_scores[None])
        leverage = regressors @ self._covariance @ regressors
        return float(regressors @ self._weights), math.sqrt(self._variance * (1 + leverage))
