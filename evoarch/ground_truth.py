"""Regrets and ranks, for problems that know the true value of every architecture."""

from collections.abc import Mapping

import numpy as np

from evoarch.arrays import Columns, Floats, Genotypes
from evoarch.problem import Problem
from evoarch.spaces.region import Limit, Region

RELATIVE_TOLERANCE = 1e-12
"""Scores this close are tied, because the order of summation changes a mean by less."""


def compute_ranks(ascending: Floats, scores: Floats) -> Floats:
    """Return, for each of `scores`, 1 plus the number of larger values in sorted `ascending`."""
    thresholds = scores + RELATIVE_TOLERANCE * np.abs(scores)
    larger_counts = len(ascending) - ascending.searchsorted(thresholds, "right")
    return np.where(np.isnan(scores), np.nan, larger_counts + 1)


class GroundTruth:
    """Compares genotypes with the optimum, by the noise-free objective and by the held-out score.

    The optimum is the best of the architectures whose true values satisfy `limits`.
    """

    def __init__(self, problem: Problem, limits: Mapping[str, Limit]) -> None:
        self._problem, self._objective = problem, problem.objectives[0]
        self._held_out_name = problem.about.test
        self._sorted_scores: dict[str, Floats] = {}
        has_true_values = type(problem).true_values is not Problem.true_values
        if len(problem.objectives) > 1 or not has_true_values:
            return
        if (architectures := problem.architectures()) is None:
            return
        if limits:
            architectures = self._filter_feasible(architectures, limits)
        for kind, scores in self._compute_scores(architectures).items():
            if len(finite_scores := scores[np.isfinite(scores)]):
                self._sorted_scores[kind] = np.sort(self._objective.sign * finite_scores)

    def columns(self, genotypes: Genotypes, final: bool) -> Columns:
        """Return the true regret, and for a run's `final` choice also ranks and held-out regret."""
        columns: Columns = {}
        if not self._sorted_scores:
            return columns
        for kind, scores in self._compute_scores(genotypes, held_out=final).items():
            if (sorted_scores := self._sorted_scores.get(kind)) is None:
                continue
            if final and kind == "true":
                columns["true_objective"] = scores.astype(float)
            signed_scores = self._objective.sign * scores.astype(float)
            regret = sorted_scores[-1] - signed_scores
            is_optimal = abs(regret) <= RELATIVE_TOLERANCE * abs(signed_scores)
            columns[f"{kind}_regret"] = np.where(is_optimal, 0, regret)
            if final:
                columns[f"{kind}_rank"] = compute_ranks(sorted_scores, signed_scores)
        return columns

    def _filter_feasible(self, genotypes: Genotypes, limits: Mapping[str, Limit]) -> Genotypes:
        genotypes = genotypes[Region(self._problem.space, limits).is_allowed(genotypes)]
        values = self._problem.true_values(genotypes)
        excesses = [
            limits[name].compute_excess(values[name]) for name in limits.keys() & values.keys()
        ]
        return genotypes[sum(excesses, np.zeros(len(genotypes))) == 0]

    def _compute_scores(self, genotypes: Genotypes, held_out: bool = True) -> dict[str, Floats]:
        problem, name = self._problem, self._objective.name
        if name in problem.space.free:
            return {"true": problem.space.descriptors(genotypes)[name]}
        scores = {"true": problem.true_values(genotypes)[name]}
        if held_out and self._held_out_name in (metrics := problem.held_out_metrics(genotypes)):
            scores["held_out"] = metrics[self._held_out_name]
        return scores
