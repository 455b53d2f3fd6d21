"""Builds the learning curves of one fidelity's trials, and consults the stopping rule."""

import logging
import math
from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np

from evoarch.arrays import Floats
from evoarch.fitness import INFEASIBLE, Scorer
from evoarch.stopping import Curve, Stopping
from evoarch.storage.trials import TrialState

logger = logging.getLogger(__name__)

MIN_COMPARED_TRIALS, MAX_COMPARED_TRIALS = 3, 50
MIN_CONCORDANCE = 0.3
"""Kendall's tau between last reports and results that is needed to stop trials by their reports."""


class EarlyStopping:
    """A function may return another metric than it reports. Trials are then stopped only while
    the last reports of the complete trials rank them as their results do."""

    def __init__(self, rule: Stopping, scorer: Scorer) -> None:
        self.rule, self._scorer = rule, scorer
        self._objectives = [(objective.name, objective.sign) for objective in scorer.objectives]
        self._pairs: deque[tuple[tuple[float, ...], ...]] = deque(maxlen=MAX_COMPARED_TRIALS)
        self._results_differ = self._has_warned = False
        self._trusts_reports = True

    def append_report(self, curve: Curve, metrics: Mapping[str, Any], keeps_best: bool) -> bool:
        """Extend `curve`, and return whether its trial should stop.

        If the trial's result is its best step's, the curve holds the best values so far.
        """
        values = tuple([_to_fitness(metrics.get(name), sign) for name, sign in self._objectives])
        curve.values.append(
            tuple(np.fmax(values, curve.values[-1]).tolist())
            if keeps_best and curve.values
            else values
        )
        if self._scorer.limits:
            curve.feasible = not any(
                limit.compute_excess(np.array([metrics[name]])) > 0
                for name, limit in self._scorer.limits.items()
                if isinstance(metrics.get(name), int | float)
            )
        return bool(self.rule.should_stop(curve)) and self._trusts_reports

    def finish_curve(self, curve: Curve, state: TrialState, fitness: Floats) -> Floats:
        """Pass `curve` to the rule. Return the fitness for the algorithm, which for a stopped
        trial is the rule's estimate."""
        curve.state = state.value  # type: ignore[assignment]
        if state is not TrialState.STOPPED:
            curve.feasible = bool(fitness.min() > INFEASIBLE)
            curve.result = tuple(fitness.ravel().tolist()) if curve.feasible else ()
            self._compare_reports(curve)
            self.rule.learn(curve)
            return fitness
        self.rule.learn(curve)
        estimate = np.array(self.rule.estimate(curve), float)
        if self._results_differ and tuple(estimate) == curve.values[-1]:
            reports, results = np.sort(self._pairs, axis=0).transpose(1, 2, 0)
            estimate = np.array(list(map(np.interp, estimate, reports, results)))
        is_usable = curve.feasible and not np.isnan(estimate).any()
        return estimate.reshape(fitness.shape) if is_usable else np.full_like(fitness, -np.inf)

    def _compare_reports(self, curve: Curve) -> None:
        last_report = next((x for x in reversed(curve.values) if math.isfinite(sum(x))), None)
        if not last_report or not curve.result or not math.isfinite(sum(curve.result)):
            return
        self._pairs.append((last_report, curve.result))
        # The best epoch's value as the result, for one, is the metric that was reported.
        self._results_differ |= curve.result not in reversed(curve.values)
        if not self._results_differ:
            return
        signs = np.sign(np.array(self._pairs)[:, None] - np.array(self._pairs))
        agreement = signs[:, :, 0] * signs[:, :, 1]
        pair_counts = np.maximum(np.abs(agreement).sum(axis=(0, 1)), 1)
        tau = (agreement.sum(axis=(0, 1)) / pair_counts).min()
        has_evidence = len(self._pairs) >= MIN_COMPARED_TRIALS
        self._trusts_reports = has_evidence and tau >= MIN_CONCORDANCE
        if tau < -MIN_CONCORDANCE and len(self._pairs) > MIN_COMPARED_TRIALS:
            if not self._has_warned:
                logger.warning(
                    "Trials with better reports return worse results (Kendall's tau is %.2f), so "
                    "no trial is stopped early. Report the metric that the function returns.",
                    tau,
                )
            self._has_warned = True


def _to_fitness(value: Any, sign: int) -> float:
    """Return NaN for a value that was not reported, and minus infinity for a reported NaN."""
    if not isinstance(value, (int, float)):
        return math.nan
    return -math.inf if math.isnan(value) else float(sign * value)
