"""The median rule, successive halving and Hyperband, which rank trials at the same step.

With several objectives, one trial is better than another only if it dominates it. A trial that
breaks a limit is never a reason to stop another.
"""

import math
import operator
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from evoarch import Curve, Stopping, Toolbox, option

MAX_COMPARED_TRIALS = 100
"""A trial is compared with at most this many of the most recent trials."""


@dataclass
class Never(Stopping):
    """Every training runs to its end."""

    def should_stop(self, curve: Curve) -> bool:
        return False


def count_better(curve: Curve, others: Iterable[Curve]) -> tuple[int, int]:
    """Count the `others` that were better than `curve` at its step, and those that reached it."""
    index, current = len(curve.values) - 1, curve.values[-1]
    references = [
        other.values[index]
        for other in others
        if len(other.values) > index and other.feasible and other is not curve
    ]
    if len(current) == 1:
        better_count = sum(values > current for values in references)
    else:
        better_count = sum(
            values != current and all(map(operator.ge, values, current)) for values in references
        )
    return better_count, len(references)


class RankRule(Stopping):
    """The base of the rules in this module. It keeps the most recent complete curves."""

    def start(self, toolbox: Toolbox) -> None:
        super().start(toolbox)
        self.complete_curves: deque[Curve] = deque(maxlen=MAX_COMPARED_TRIALS)
        self.max_steps = 0
        """The steps of the longest complete training. Stopping there would save nothing."""

    def learn(self, curve: Curve) -> None:
        if curve.state == "complete":
            self.complete_curves.append(curve)
            self.max_steps = max(self.max_steps, len(curve.values))


@dataclass
class Median(RankRule):
    """Stops a trial that is worse than most complete ones at its step (Golovin et al., 2017)."""

    starts: int = option(5, "the number of complete trainings before any trial is stopped", low=1)
    warm_up: int = option(0, "the first step at which a trial can be stopped", low=0)

    def should_stop(self, curve: Curve) -> bool:
        if (
            len(self.complete_curves) < self.starts
            or not self.warm_up <= len(curve.values) < self.max_steps
        ):
            return False
        better_count, compared_count = count_better(curve, self.complete_curves)
        return better_count > compared_count / 2


@dataclass
class Halving(RankRule):
    """Asynchronous successive halving (Li et al., 2020): only the best 1/η pass each rung."""

    first_step: int = option(1, "r, the step of the first rung", low=1)
    factor: int = option(
        3, "η: one trial in η passes a rung, and the next rung is η times later", low=2
    )

    def start(self, toolbox: Toolbox) -> None:
        super().start(toolbox)
        self._rungs: dict[tuple[int, int], deque[Curve]] = defaultdict(
            lambda: deque(maxlen=MAX_COMPARED_TRIALS)
        )

    def get_bracket(self, curve: Curve) -> int:
        """Return the number of initial rungs that the trial skips."""
        return 0

    def should_stop(self, curve: Curve) -> bool:
        step, bracket = len(curve.values), self.get_bracket(curve)
        rung = round(math.log(step / self.first_step, self.factor))
        if rung < bracket or self.first_step * self.factor**rung != step or step == self.max_steps:
            return False
        better_count, compared_count = count_better(
            curve, rung_curves := self._rungs[bracket, rung]
        )
        rung_curves.append(curve)
        return better_count >= max((compared_count + 1) // self.factor, 1)


@dataclass
class Hyperband(Halving):
    """Halving in several brackets, which start stopping at different steps (Li et al., 2018)."""

    def start(self, toolbox: Toolbox) -> None:
        super().start(toolbox)
        self._brackets: dict[Curve, int] = {}

    def get_bracket(self, curve: Curve) -> int:
        """Return the trial's bracket, drawn once in proportion to Hyperband's bracket sizes."""
        if curve not in self._brackets:
            last_bracket = int(
                math.log(max(self.max_steps / self.first_step, 1), self.factor) + 1e-9
            )
            rung_counts = last_bracket - np.arange(last_bracket + 1)
            trial_counts = np.ceil(
                (last_bracket + 1) * float(self.factor) ** rung_counts / (rung_counts + 1)
            )
            self._brackets[curve] = int(
                self.toolbox.rng.choice(last_bracket + 1, p=trial_counts / trial_counts.sum())
            )
        return self._brackets[curve]

    def learn(self, curve: Curve) -> None:
        super().learn(curve)
        self._brackets.pop(curve, None)
