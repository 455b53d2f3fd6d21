"""The search at one fidelity, which makes one proposal at a time.

A proposal comes from the first of these that gives a new architecture:

1. the promoted candidates of a lower fidelity, if the caller passes any;
2. the initial design, until there are enough results to fit a surrogate;
3. local refinement of continuous genes, with a probability that grows late in the search;
4. evolution on the acquisition function;
5. a random sample.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from evoarch import INFEASIBLE, Floats, Genotypes, Toolbox
from evoarch.arrays import least_distances
from evoarch.toolboxes import Seen
from evoarch_algorithms.bayesian.acquisition import Acquisition
from evoarch_algorithms.bayesian.boundary_prior import (
    compute_boundary_penalty,
    sample_initial_candidates,
)
from evoarch_algorithms.bayesian.candidate_pool import CandidatePool, ScoreFunction
from evoarch_algorithms.bayesian.hints import Hints, append_hint_indicator
from evoarch_algorithms.bayesian.observations import Observations
from evoarch_algorithms.bayesian.refinement import (
    compute_refinement_probability,
    sample_refinements,
)

ELITE_COUNT = 10
"""The best results, which are the parents of the first generation."""

PARENT_COUNT = 30
"""The best candidates, which are the parents of each later generation."""

OFFSPRING_COUNT = 256
CARRY_OVER_COUNT = 200
"""The best candidates that are not proposed start the next proposal's pool."""

MIN_DISTANCE, PLATEAU_MIN_DISTANCE = 0.2, 0.5
"""With continuous genes, every second proposal keeps the first distance from all trials, and on a
plateau every proposal keeps the second. An overconfident surrogate would otherwise spend the budget
on one point."""

PROXIMITY_PENALTY = 9
"""Subtracted from the score of a candidate that is within the minimum distance."""

LOWER_FIDELITY_WEIGHT = 0.5
"""The scale of the feature that holds the lower fidelity's prediction."""

EncodedScoreFunction = Callable[[Genotypes, Floats], Floats]
"""Scores candidates from their genotypes and their encodings."""


class ProposerConfig(NamedTuple):
    initial_trial_count: int
    exploration: float
    generations: int
    use_space_features: bool
    """Whether the surrogate gets `Space.features`, instead of the toolbox's encoding."""


class Proposer:
    """Holds the results at one fidelity, and proposes the next architecture to evaluate there."""

    def __init__(
        self, toolbox: Toolbox, config: ProposerConfig, lower_fidelity: "Proposer | None"
    ) -> None:
        self._toolbox, self._space, self._config = toolbox, toolbox.space, config
        self._lower_fidelity = lower_fidelity
        self._acquisition = Acquisition(toolbox, config.exploration)
        self._is_single_objective = len(toolbox.objectives) == 1
        self._is_fitted = False
        self.seen, self.observations = Seen(toolbox), Observations(toolbox)
        self.hints: Hints | None = None
        self._empty_batch = self._pending = self._carry_over = self.observations.genotypes

    def ask(self, promoted: Genotypes | None = None) -> Genotypes | None:
        """Return a batch of one new architecture, or None if the space is exhausted.

        Args:
            promoted: Allowed candidates, best first. The first new one is proposed.
        """
        proposal = self._empty_batch if promoted is None else self._claim_first_new(promoted)
        if not len(proposal):
            proposal = (
                self._propose_from_model() if self._can_use_model() else self._propose_initial()
            )
        if not len(proposal):
            proposal = self.seen.claim_random(1)
        if not len(proposal):
            return None
        self._pending = np.concatenate([self._pending, proposal])
        return proposal

    def tell(self, genotypes: Genotypes, fitness: Floats) -> None:
        """Record results, and remove their genotypes from the pending trials."""
        is_still_pending = (self._pending[:, None] != genotypes).any(axis=2).all(axis=1)
        self._pending = self._pending[is_still_pending]
        self.seen.add(genotypes)
        self.observations.add(genotypes, fitness)

    def rank_successful_genotypes(self) -> Genotypes:
        """Return the genotypes of the feasible results, best first.

        A single objective is ranked by the surrogate's mean, which is less noisy than the results.
        """
        observations = self.observations
        order = observations.rank_rows()
        if self._is_single_objective and len(observations) >= self._config.initial_trial_count:
            order = np.argsort(-self._acquisition.predict_mean(self._fit_acquisition()))
        is_feasible = (observations.fitness[order] > INFEASIBLE).all(axis=1)
        return observations.genotypes[order[is_feasible]]

    def _can_use_model(self) -> bool:
        if self.hints and len(self.hints.observations) >= self._config.initial_trial_count:
            # The first proposal trusts the hints. The next two are spread out, to test them.
            return len(self.seen) not in (1, 2)
        return len(self.seen) >= self._config.initial_trial_count and len(self.observations) >= 2

    def _claim_first_new(self, candidates: Genotypes) -> Genotypes:
        """Mark the first unseen candidate as seen, and return it. The batch may be empty."""
        if not len(candidates):
            return candidates
        keys = self._space.keys(candidates)
        return candidates[self.seen.claim(keys, np.arange(len(candidates)), 1)]

    def _propose_initial(self) -> Genotypes:
        if not self._space.numeric.any():
            return self._empty_batch  # categorical spaces start from random samples
        previous = np.concatenate([self.observations.genotypes, self._pending])
        return self._claim_first_new(sample_initial_candidates(self._toolbox, previous))

    def _propose_from_model(self) -> Genotypes:
        toolbox = self._toolbox
        can_refine = self._is_single_objective and self._space.continuous.any()
        if can_refine and compute_refinement_probability(len(self.seen)) > toolbox.rng.random():
            candidates = sample_refinements(toolbox, self.observations)
            if len(candidates):
                proposal = self._claim_first_new(candidates[toolbox.region.is_allowed(candidates)])
                if len(proposal):
                    return proposal
        return self._maximize_acquisition()

    def _maximize_acquisition(self) -> Genotypes:
        """Evolve candidates on the acquisition score, and claim the best new one, if any."""
        toolbox, space = self._toolbox, self._space
        # With numeric genes, proposals alternate between expected improvement and the UCB.
        self._fit_acquisition(use_improvement=bool(space.numeric.any()) and len(self.seen) % 2 == 0)
        score_encoded = self._build_score_function()
        # In a slow space, checking a candidate calls the user's code. The pool checks only a few.
        is_slow = space.slow
        pool = CandidatePool(
            toolbox,
            self.seen,
            lambda batch: score_encoded(batch, self._encode_genotypes(batch)),
            self._build_approximate_score_function(score_encoded) if is_slow else None,
        )
        samples = (
            space.sample(OFFSPRING_COUNT, toolbox.rng)
            if is_slow
            else toolbox.sample(OFFSPRING_COUNT)
        )
        pool.add_candidates(np.concatenate([self._carry_over, samples]))
        for generation in range(self._config.generations):
            parents = pool.members[:PARENT_COUNT]
            if generation == 0 or not len(parents):
                parents = self._select_elite()
            parents = parents[np.arange(OFFSPRING_COUNT) % len(parents)]
            pool.add_candidates(toolbox.mutate(parents, repair=not is_slow))
        self.seen.add(pool.members[:1])
        self._carry_over = pool.members[1 : CARRY_OVER_COUNT if self._config.generations else 0]
        return pool.members[:1]

    def _select_elite(self) -> Genotypes:
        """Return the best results, with the best hints while there are too few."""
        elite = self.observations.select_best(ELITE_COUNT)
        if len(elite) < ELITE_COUNT and self.hints:
            hints = self.hints.observations.select_best(ELITE_COUNT)
            elite = np.concatenate([elite, hints[self._toolbox.region.is_allowed(hints)]])
        return elite if len(elite) else self._toolbox.sample(ELITE_COUNT)

    def _encode_genotypes(self, genotypes: Genotypes) -> Floats:
        if self._config.use_space_features:
            return self._space.features(genotypes)
        return self._toolbox.encode(genotypes)

    def _build_features(self, encodings: Floats, hint_count: int = 0) -> Floats:
        """Build the surrogate's input from `encodings`, whose first `hint_count` rows are hints.

        The lower fidelity's prediction is one more feature, so the surrogate learns its worth.
        """
        features = append_hint_indicator(encodings, hint_count) if self.hints else encodings
        if (lower := self._lower_fidelity) is None:
            return features
        predictions: Floats = np.zeros(len(encodings))
        if lower._is_fitted:
            predictions = lower._acquisition.predict_mean(lower._build_features(encodings))
        return np.column_stack([features, LOWER_FIDELITY_WEIGHT * predictions])

    def _fit_acquisition(self, use_improvement: bool = False) -> Floats:
        """Fit on hints, results and pending trials, in that order. Return the results' features."""
        self._is_fitted = True
        sources = [self.observations]
        if self.hints and self.hints.is_consistent_with(self.observations):
            sources.insert(0, self.hints.observations)
        fitness = np.concatenate([source.fitness for source in sources])
        hint_count = len(fitness) - len(self.observations)
        genotypes = np.concatenate([*(source.genotypes for source in sources), self._pending])
        encodings = self._encode_genotypes(genotypes)
        self._trial_encodings = encodings[hint_count:]
        self._mean_encoding = encodings.mean(axis=0)
        features, pending_features = np.split(
            self._build_features(encodings, hint_count), [len(fitness)]
        )
        self._acquisition.fit(features, fitness, pending_features, use_improvement)
        return features[hint_count:]

    def _build_score_function(self) -> EncodedScoreFunction:
        """Return the acquisition function, less the boundary and proximity penalties."""
        space, trial_count = self._space, len(self.seen)
        has_boundary_penalty = self._is_single_objective and space.numeric.any()
        min_distance = 0.0
        if space.continuous.any():
            if self.observations.is_on_plateau():
                min_distance = PLATEAU_MIN_DISTANCE
            elif trial_count % 2:
                min_distance = MIN_DISTANCE

        def score_encoded(genotypes: Genotypes, encodings: Floats) -> Floats:
            scores = self._acquisition(genotypes, self._build_features(encodings))
            if has_boundary_penalty:
                scores = scores - compute_boundary_penalty(space, genotypes, trial_count)
            if min_distance and len(self._trial_encodings):
                squared_distances = least_distances(encodings, self._trial_encodings)
                scores[squared_distances < min_distance**2] -= PROXIMITY_PENALTY
            return scores

        return score_encoded

    def _build_approximate_score_function(
        self, score_encoded: EncodedScoreFunction
    ) -> ScoreFunction:
        """Return a score that calls none of the user's code: descriptors take their mean values.

        If an objective is itself a descriptor, or an encoding is named, the scores are random.
        """
        space, toolbox = self._space, self._toolbox
        has_descriptor_objective = any(
            objective.name in space.free for objective in toolbox.objectives
        )
        if has_descriptor_objective or not self._config.use_space_features:
            return lambda genotypes: toolbox.rng.random(len(genotypes))

        def score_approximately(genotypes: Genotypes) -> Floats:
            gene_features = space.gene_features(genotypes)
            mean_descriptors = self._mean_encoding[gene_features.shape[1] :]
            descriptors = np.tile(mean_descriptors, (len(genotypes), 1))
            return score_encoded(genotypes, np.hstack([gene_features, descriptors]))

        return score_approximately
