"""Chooses the trained design whose weights a new trial starts from."""

import math
from collections import deque

import numpy as np

from evoarch.arrays import Floats, Genotypes
from evoarch.spaces.space import Space
from evoarch.training.cloning import FROM_SCRATCH, FinishedTrial, Origin

POOL_SIZE = 5
"""The best complete trials that are kept as parents and answers, besides the Pareto front."""

RANK_PENALTY = 0.25
"""A parent that is one rank worse must be nearer by this fraction of the mean distance."""

RECOVERY_FRACTION = 0.4
"""A child is not stopped in this first part of a training. Its early reports show how much it
disturbs its parent's weights, so stopping on them would select the smallest learning rates."""

MAX_OBSERVATIONS = 200
NOISE_VARIANCE = 0.3
"""Of a result's normal score, relative to the variance that the design explains."""


class ParentPool:
    """The best complete trials of a run, and the advantage that inherited weights have given."""

    def __init__(self, space: Space, infeasible_fitness: float = -math.inf) -> None:
        self._space, self._infeasible_fitness = space, infeasible_fitness
        self.trials: list[FinishedTrial] = []
        """Sorted by how many of the others dominate them."""

        self._ranks: list[int] = []
        self._observations: deque[tuple[Floats, float, Floats]] = deque(maxlen=MAX_OBSERVATIONS)

    def select_origin(self, genotype: Genotypes) -> Origin:
        """Return the nearest good trial whose function can pass on its weights."""
        indices = [i for i, trial in enumerate(self.trials) if trial.declarations.get("inherits")]
        if not indices:
            return FROM_SCRATCH
        genotypes = np.array([genotype, *(self.trials[index].genotype for index in indices)])
        features = self._space.features(genotypes)
        distances = np.linalg.norm(features[1:] - features[0], axis=1)
        costs = distances + RANK_PENALTY * distances.mean() * np.take(self._ranks, indices)
        parent = self.trials[indices[costs.argmin()]]
        return Origin(
            parent.id, parent.lineage_steps, min_steps=int(RECOVERY_FRACTION * parent.step_count)
        )

    def add_trial(self, trial: FinishedTrial) -> Floats:
        """Record a trial, and return its fitness less the advantage of its inherited training."""
        if not (
            np.isfinite(trial.fitness).all() and trial.fitness.min() > self._infeasible_fitness
        ):
            return trial.fitness
        if trial.state == "complete":
            self._update_pool(trial)
        if not trial.declarations.get("inherits") or trial.origin.is_segment:
            return trial.fitness
        inherited_steps = trial.lineage_steps - max(trial.step_count, 1)
        training_length = max((parent.step_count for parent in self.trials), default=1) or 1
        head_start = math.log1p(inherited_steps / training_length)
        features = self._space.features(trial.genotype[None])[0]
        self._observations.append((features, head_start, trial.fitness))
        return self._discount_last_observation() if head_start else trial.fitness

    def _update_pool(self, trial: FinishedTrial) -> None:
        """Of two trials with equal fitness, the earlier one counts as dominating."""
        trials = [*self.trials, trial]
        fitness = np.array([member.fitness for member in trials])
        no_worse = (fitness[:, None] >= fitness).all(axis=2)
        dominates = no_worse & (~no_worse.T | np.triu(np.ones_like(no_worse), 1))
        ranks = dominates.sum(axis=0)
        order = ranks.argsort(kind="stable")[: max(POOL_SIZE, np.count_nonzero(ranks == 0))]
        self.trials, self._ranks = [trials[index] for index in order], ranks[order].tolist()

    def _discount_last_observation(self) -> Floats:
        """Fit `score = f(design) + slope * head_start`, and remove the second term.

        `f` is a Gaussian process, and `slope` has a standard normal prior. The scores are normal
        scores of the ranks, so that a diverged training is no outlier.
        """
        from scipy.spatial.distance import pdist, squareform
        from scipy.special import ndtri

        features, head_starts, fitness = map(np.array, zip(*self._observations, strict=True))
        distances = pdist(features, "sqeuclidean")
        kernel = np.exp(-squareform(distances) / (distances.max(initial=0) / 2 or 1))
        covariance = 1 + kernel + np.outer(head_starts, head_starts)
        covariance += NOISE_VARIANCE * np.eye(len(fitness))
        weights = np.linalg.solve(covariance, head_starts)
        discounted = []
        for values in fitness.T:
            levels = np.unique(values)
            level_scores = ndtri((np.arange(len(levels)) + 0.5) / len(levels))
            scores = np.interp(values, levels, level_scores)
            advantage = max(weights @ scores, 0) * head_starts[-1]
            discounted.append(np.interp(scores[-1] - advantage, level_scores, levels))
        return np.array(discounted)
