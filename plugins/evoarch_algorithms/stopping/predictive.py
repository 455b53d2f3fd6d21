"""The default rule: stop a trial whose predicted probability of ending best is low."""

from dataclasses import dataclass

import numpy as np

from evoarch import Curve, Floats, Stopping, Toolbox, option
from evoarch_algorithms.stopping.curve_model import CHECK_STEPS, CurveModel

CHECK_INDEX_BY_STEP = {step: check for check, step in enumerate(CHECK_STEPS)}


@dataclass
class Predictive(Stopping):
    """Learns how well early values predict final ones, and stops what is unlikely to end best."""

    odds: float = option(
        0.5,
        "a trial stops if its probability of ending best is below this times a new trial's",
        low=0,
        high=10,
    )
    starts: int = option(
        2, "the number of complete trainings before any trial is stopped", low=2, high=100
    )
    audits: float = option(
        0.1,
        "the fraction of all steps spent on finishing poor trials, to test the forecasts",
        low=0,
        high=1,
    )

    def start(self, toolbox: Toolbox) -> None:
        super().start(toolbox)
        is_exact = [objective.name in toolbox.space.free for objective in toolbox.objectives]
        self._model = CurveModel(is_exact, self.starts)
        self._window_means: dict[Curve, list[Floats]] = {}
        self._estimates: dict[Curve, tuple[float, ...]] = {}
        self._audited: set[Curve] = set()
        self._total_steps, self._audit_steps = 0, 0.0

    def should_stop(self, curve: Curve) -> bool:
        step = len(curve.values)
        if step not in CHECK_INDEX_BY_STEP or curve in self._audited:
            return False
        window_means = np.array(self._update_window_means(curve)[-2:])
        has_diverged = np.isneginf(window_means[1]).any()
        if has_diverged and (step == 1 or np.isfinite(curve.values[-2]).all()):
            return False  # a single NaN may be a missing value
        prediction = self._model.predict_outcome(CHECK_INDEX_BY_STEP[step], window_means)
        # The threshold falls to 0 at the end of a training, where stopping would save nothing.
        if prediction is None or prediction.odds >= self.odds * (1 - step / prediction.length):
            return False
        # An audit lets a poor trial finish. Otherwise the model could never learn of slow starters.
        can_audit = self._audit_steps + prediction.length <= self.audits * self._total_steps
        if can_audit and not has_diverged:
            self._audit_steps += prediction.length
            self._audited.add(curve)
            return False
        self._estimates[curve] = curve.values[-1] if has_diverged else prediction.estimate
        return True

    def learn(self, curve: Curve) -> None:
        window_means = np.array(self._update_window_means(curve))
        self._model.add_curve(window_means, np.array(curve.result), len(curve.values))
        self._total_steps += len(curve.values)
        del self._window_means[curve]
        self._audited.discard(curve)

    def estimate(self, curve: Curve) -> tuple[float, ...]:
        """Return the predicted final values of a stopped trial, which the algorithm is told."""
        return self._estimates.pop(curve, curve.values[-1])

    def _update_window_means(self, curve: Curve) -> list[Floats]:
        """Return the mean of the finite values in each window that the curve has completed."""
        window_means = self._window_means.setdefault(curve, [])
        while CHECK_STEPS[check := max(len(window_means), 1)] <= len(curve.values):
            window = np.array(curve.values[CHECK_STEPS[check - 1] : CHECK_STEPS[check]])
            finite = np.isfinite(window)
            mean = np.where(finite, window, 0).sum(axis=0) / np.maximum(finite.sum(axis=0), 1)
            window_means.append(np.where(finite.any(axis=0), mean, window[-1]))
        return window_means
