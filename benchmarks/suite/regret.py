"""Comparing methods over a family of tasks.

A regret of 0 is the best loss that any method has found on the task, and 1 the median loss of a
random design. A run that has nothing better than that has a regret of 1.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from benchmarks.suite.runs import load_runs

TaskKey = tuple[str, str]


def load_runs_by_task(method: str) -> dict[TaskKey, list[list]]:
    runs = defaultdict(list)
    for (family, name, _), run in load_runs(method).items():
        runs[family, name].append(run)
    return runs


@functools.cache
def load_median_losses() -> dict[TaskKey, float]:
    return {key: float(np.nanmedian(runs)) for key, runs in load_runs_by_task("random").items()}


class Regret(NamedTuple):
    """The mean over a family's tasks, after each training or step."""

    mean: np.ndarray
    error: np.ndarray

    @classmethod
    def from_losses(cls, tasks: Iterable[tuple[np.ndarray, float, float]]) -> "Regret":
        """From each task's losses, shaped `(runs, budget)`, and its best and typical loss."""
        regrets = [
            np.fmin((np.fmin.accumulate(losses, axis=1) - best) / (median_loss - best), 1)
            for losses, best, median_loss in tasks
        ]
        variance = sum(runs.var(axis=0, ddof=1) / len(runs) for runs in regrets)
        return cls(np.mean([r.mean(axis=0) for r in regrets], axis=0), variance**0.5 / len(regrets))

    @property
    def quarters(self) -> np.ndarray:
        """The indices of a quarter, half and all of the budget."""
        return len(self.mean) // np.array([4, 2, 1]) - 1

    def __str__(self) -> str:
        return " ".join(f"{value:.3f}" for value in self.mean[self.quarters])

    def compute_lag(self, peer: "Regret") -> float:
        """Return the largest lag behind `peer` at the `quarters`, in standard errors."""
        errors = np.maximum(np.hypot(self.error, peer.error), 1e-12)
        return float(((self.mean - peer.mean) / errors)[self.quarters].max())

    def compute_budget_fraction(self, peer: "Regret") -> float:
        """Return the fraction of the budget after which the mean reaches the peer's final mean."""
        matching_indices = np.flatnonzero(self.mean <= peer.mean[-1])
        return (matching_indices[0] + 1) / len(self.mean) if len(matching_indices) else math.inf

    def compute_slowdown(self, peer: "Regret") -> float:
        """Return how many times as long it takes to reach the peer's means, as a geometric mean.

        The means are those at 20, 40, 60 and 80% of the budget. One that is never reached counts as
        reached at the end.
        """
        times = len(peer.mean) * np.arange(1, 5) // 5
        times_to_reach = [
            np.append(self.mean <= peer.mean[time - 1], True).argmax() + 1 for time in times
        ]
        return float(np.exp(np.log(times_to_reach / times).mean()))


def compute_regrets(
    losses: dict[str, dict[TaskKey, np.ndarray]], median_loss: dict[TaskKey, float]
) -> dict[str, dict[str, Regret]]:
    """By family and method, from each method's losses on each task."""
    families = defaultdict(list)
    for key in next(iter(losses.values())):
        families[key[0]].append(key)
    best = {
        key: min(np.nanmin(losses_by_task[key]) for losses_by_task in losses.values())
        for key in next(iter(losses.values()))
    }
    return {
        family: {
            m: Regret.from_losses((losses_by_task[k], best[k], median_loss[k]) for k in keys)
            for m, losses_by_task in losses.items()
        }
        for family, keys in families.items()
    }
