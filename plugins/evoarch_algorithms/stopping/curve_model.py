"""A model of learning curves, learned from the trials that have ended.

Curves are compared at *checks*, whose steps grow geometrically. A curve's *window mean* at a check
is its mean since the previous check. For each check, a regression on the complete curves predicts
the final value from the last two window means.
"""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from evoarch import Floats
from evoarch_algorithms.stopping.forecast import Forecast, NormalScoreScale

CHECK_STEPS = [0, *sorted({round(1.35**power) for power in range(80)})]
"""The step of each check. Index 0 is only the start of the first window."""

MIN_LENGTH_FRACTION = 0.02
"""No trial is stopped before this fraction of the median length of a training."""


CORRELATION_RANGE = (0.2, 0.6)
"""Forecasts are ignored below the first autocorrelation, and fully used above the second."""

MAX_CURVES = 100
DEGREES_OF_FREEDOM = 5
"""Of the Student t distribution of a forecast. Its heavy tails allow for surprises."""


class CompleteCurve(NamedTuple):
    window_means: Floats
    """Shaped `(checks, objectives)`. Row 0 repeats row 1, so the first check has no trend."""

    result: Floats
    steps: int


class Prediction(NamedTuple):
    odds: float
    """The probability of ending on the Pareto front, divided by that of an unknown trial."""

    length: float
    """The median number of steps of the complete trainings that ran past this check."""

    estimate: tuple[float, ...]
    """The predicted final value of each objective."""


class _CheckModel(NamedTuple):
    forecasts: list[Forecast]
    length: float


class CurveModel:
    """Predicts how a running trial will end.

    Args:
        is_exact: For each objective, whether it follows from the genotype and needs no forecast.
        min_curves: The number of complete curves that a check needs to predict anything.
    """

    def __init__(self, is_exact: list[bool], min_curves: int) -> None:
        self._is_exact, self._min_curves = np.array(is_exact), min_curves
        self._complete_curves: deque[CompleteCurve] = deque(maxlen=MAX_CURVES)
        self._recent_window_means: deque[Floats] = deque(maxlen=MAX_CURVES)
        self._front = np.empty((0, len(is_exact)))
        self._scales: list[NormalScoreScale] = []
        self._check_models: dict[int, _CheckModel | None] = {}

    def add_curve(self, window_means: Floats, result: Floats, steps: int) -> None:
        """Add an ended trial. `result` is empty unless it is complete and within the limits."""
        self._recent_window_means.append(window_means[1:])
        if len(result) and np.isfinite(result).all():
            self._complete_curves.append(CompleteCurve(window_means, result, steps))
            if not (self._front >= result).all(axis=1).any():
                self._front = np.vstack([self._front[(self._front > result).any(axis=1)], result])
        self._scales, self._check_models = [], {}

    def predict_outcome(self, check: int, window_means: Floats) -> Prediction | None:
        """Predict from a curve's last two window means, or return None if data are lacking."""
        from scipy.special import stdtr

        if check not in self._check_models:
            self._check_models[check] = self._fit_check_model(check)
        model = self._check_models[check]
        if model is None or np.isnan(window_means).any():
            return None
        scores, forecasts = self._to_scores(window_means), model.forecasts
        moments = [forecast(column) for forecast, column in zip(forecasts, scores.T, strict=True)]
        means, deviations = np.array(moments).T
        means[self._is_exact], deviations[self._is_exact] = scores[1, self._is_exact], 1e-9
        # The probability of ending behind a member of the front in every objective, for the
        # member that makes it largest.
        gaps = (self._to_scores(self._front) - means) / deviations
        probability_dominated = stdtr(DEGREES_OF_FREEDOM, gaps).prod(axis=1).max()
        odds = (1 - probability_dominated) * (len(self._complete_curves) + 1) / len(self._front)
        # The odds shrink towards 1 as far as early values are unreliable.
        trust = self._autocorrelation_weight * min(
            forecast.model_probability for forecast in forecasts
        )
        estimate = tuple(
            scale.to_value(mean) for scale, mean in zip(self._scales, means, strict=True)
        )
        return Prediction(trust * odds + 1 - trust, model.length, estimate)

    def _to_scores(self, values: Floats) -> Floats:
        pairs = zip(self._scales, values.T, strict=True)
        return np.column_stack([scale.to_scores(column) for scale, column in pairs])

    def _fit_scales(self) -> None:
        """Fit each objective's scale to the values seen so far, and rate the curves' noise."""
        results = [curve.result for curve in self._complete_curves]
        observed = np.vstack([*self._recent_window_means, self._front, *results])
        self._scales = [NormalScoreScale(column) for column in observed.T]
        autocorrelation = self._compute_autocorrelation()
        self._autocorrelation_weight = float(np.interp(autocorrelation, CORRELATION_RANGE, (0, 1)))

    def _compute_autocorrelation(self) -> float:
        """Correlate the complete curves' deviations from their mean at consecutive checks.

        It is near 0 if early values are noise. Unlike the regression, it needs only two curves.
        """
        checks = min(len(curve.window_means) for curve in self._complete_curves)
        window_means = np.array(
            [curve.window_means[1:checks, 0] for curve in self._complete_curves]
        )
        residuals = self._scales[0].to_scores(window_means[:, ~np.isnan(window_means).any(axis=0)])
        residuals -= residuals.mean(axis=0)
        before, after = residuals[:, :-1].ravel(), residuals[:, 1:].ravel()
        norm = math.sqrt((before @ before) * (after @ after))
        return float(before @ after) / norm if norm else 1.0

    def _fit_check_model(self, check: int) -> _CheckModel | None:
        """Fit one forecast for each objective, or return None if it is too early to stop."""
        step = CHECK_STEPS[check]
        longer_curves = [curve for curve in self._complete_curves if curve.steps > step]
        if len(longer_curves) < self._min_curves:
            return None
        pairs = np.array([curve.window_means[check - 1 : check + 1] for curve in longer_curves])
        length = float(np.median([curve.steps for curve in longer_curves]))
        has_values = ~np.isnan(pairs).any(axis=(1, 2))
        if step < MIN_LENGTH_FRACTION * length or has_values.sum() < self._min_curves:
            return None
        if not self._scales:
            self._fit_scales()
        pairs = pairs[has_values]
        results = np.array([curve.result for curve in longer_curves])[has_values]
        remaining_intervals = 0.0
        if check > 1:
            remaining_intervals = math.log(length / step) / math.log(step / CHECK_STEPS[check - 1])
        forecasts = [
            Forecast(
                scale.to_scores(pairs[..., column]),
                scale.to_scores(results[:, column]),
                remaining_intervals,
                1 - step / length,
            )
            for column, scale in enumerate(self._scales)
        ]
        return _CheckModel(forecasts, length)
