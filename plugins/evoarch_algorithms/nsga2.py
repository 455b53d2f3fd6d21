"""NSGA-II (Deb et al., 2002), on DEAP's selection."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

import evoarch
from evoarch import Floats, Genotypes, Ints, Rounds, Toolbox, option
from evoarch.toolboxes import Individual, Seen

MAX_BREEDING_ATTEMPTS = 10
"""After this many attempts, a generation is filled with random new architectures."""


@dataclass
class Nsga2(evoarch.RoundAlgorithm):
    """Survival by Pareto rank, and within a rank by crowding distance."""

    population: int = option(
        20, "the population size, and the offspring per generation", low=2, high=10_000
    )
    crossover_rate: float = option(
        0.9, "the probability that two parents are crossed", low=0, high=1
    )

    uses: ClassVar = {"mutation": "bitwise", "crossover": "uniform"}
    title, line = "NSGA-II", 12
    multi_objective = True

    def run(self, toolbox: Toolbox) -> Rounds:
        seen, results = Seen(toolbox), list(self.known)
        for genotypes, _ in results:
            seen.add(genotypes)
        offspring = seen.claim_random(self.population)
        while len(offspring):
            # 1. Evaluate the offspring. 2. Select from them and their parents. 3. Breed.
            results.append((offspring, (yield offspring)))
            members, fitness = map(np.concatenate, zip(*results, strict=True))
            survivors = select_survivors(fitness, self.population)
            results = [(members[survivors], fitness[survivors])]
            offspring = self._breed_offspring(members[survivors], seen)

    def _breed_offspring(self, ranked: Genotypes, seen: Seen) -> Genotypes:
        """Breed a generation of unseen architectures from `ranked`, which is sorted best first."""
        toolbox, size, batches = self.toolbox, self.population, []
        missing_count = size
        for _ in range(MAX_BREEDING_ATTEMPTS):
            # Binary tournaments: the members are in order, so the earlier one wins.
            first, second = ranked[toolbox.rng.integers(len(ranked), size=(2, 2, size)).min(axis=0)]
            is_crossed = toolbox.rng.random((size, 1)) < self.crossover_rate
            children = toolbox.mutate(np.where(is_crossed, toolbox.mate(first, second)[0], first))
            batches.append(
                children[seen.claim(toolbox.space.keys(children), np.arange(size), missing_count)]
            )
            if not (missing_count := missing_count - len(batches[-1])):
                return np.concatenate(batches)
        return np.concatenate([*batches, seen.claim_random(missing_count)])


def select_survivors(fitness: Floats, count: int) -> Ints:
    """Return the indices of the `count` best rows, by Pareto rank and then crowding distance."""
    from deap import tools

    fitness = np.clip(fitness.reshape(len(fitness), -1), 4 * evoarch.INFEASIBLE, 1e300)
    weights = (1.0,) * fitness.shape[1]
    members = [
        Individual([row], weights, tuple(values)) for row, values in enumerate(fitness.tolist())
    ]
    selected = tools.selNSGA2(members, count)
    # selNSGA2 returns the fronts in order, and leaves each member's crowding distance on it.
    fronts = tools.sortNondominated(selected, len(selected))
    ranked = (
        member
        for front in fronts
        for member in sorted(front, key=lambda member: -member.fitness.crowding_dist)
    )
    return np.array([member[0] for member in ranked])
