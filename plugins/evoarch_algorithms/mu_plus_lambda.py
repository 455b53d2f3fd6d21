"""The (μ+λ) and (μ,λ) evolutionary algorithms."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from evoarch import Floats, Genotypes, Ints, Toolbox, UserError, option
from evoarch_algorithms.support.reevaluation import Reevaluating

MAX_BATCH_ROWS = 100_000
"""Limits the runs in lockstep to this many parents and offspring in total."""


@dataclass
class MuPlusLambda(Reevaluating):
    """μ parents make λ offspring, and the μ fittest survive. Offspring win ties."""

    parents: int = option(5, "μ, the population size", low=1, high=10_000)
    offspring: int = option(10, "λ, the number of offspring per generation", low=1, high=10_000)
    survival: Literal["plus", "comma"] = option(
        "plus", "plus: parents compete with their offspring; comma: only offspring survive"
    )
    crossover_rate: float = option(
        1.0, "the probability of crossover, if a crossover is named", low=0, high=1
    )

    uses: ClassVar = {"mutation": "bitwise", "crossover": None, "selection": None}
    title, line = "(μ+λ)", 11

    @property
    def lanes(self) -> int:
        return max(MAX_BATCH_ROWS // (self.parents + self.offspring), 1)

    def check(self, toolbox: Toolbox) -> None:
        super().check(toolbox)
        if self.survival == "comma" and self.offspring < self.parents:
            raise UserError(
                f"With survival=comma, algorithm.offspring={self.offspring} must be at least "
                f"algorithm.parents={self.parents}."
            )
        if self.survival == "comma" and self.reevaluate:
            raise UserError(
                "With survival=comma no parent survives, so reevaluate would be ignored."
            )
        if self.crossover_rate != 1 and "crossover" not in toolbox.parts:
            raise UserError("algorithm.crossover_rate would be ignored: add crossover=NAME.")

    def start(self, toolbox: Toolbox, lanes: int) -> None:
        super().start(toolbox, lanes)
        self._members = toolbox.sample(lanes * self.parents).reshape(lanes, self.parents, -1)
        self._fitness = np.full((lanes, self.parents), -np.inf)
        self._started = False

    def ask(self, lanes: Ints) -> Genotypes:
        if not self._started:
            return self._members[lanes]
        toolbox, children = self.toolbox, self._choose_parents(lanes)
        if "crossover" in toolbox.parts:
            crossed, _ = toolbox.mate(children, self._choose_parents(lanes))
            is_crossed = toolbox.rng.random((len(children), 1)) < self.crossover_rate
            children = np.where(is_crossed, crossed, children)
        children = toolbox.mutate(children).reshape(len(lanes), self.offspring, -1)
        return np.hstack([children, self._members[lanes]]) if self.reevaluate else children

    def _choose_parents(self, lanes: Ints) -> Genotypes:
        """Choose λ parents for each run: uniformly, unless the settings name a selection."""
        if "selection" in self.toolbox.parts:
            chosen = self.toolbox.select(self._fitness[lanes], self.offspring)
        else:
            chosen = self.toolbox.rng.integers(self.parents, size=(len(lanes), self.offspring))
        all_members = self._members.reshape(-1, self._members.shape[2])
        return all_members.take((chosen + lanes[:, None] * self.parents).ravel(), axis=0)

    def tell(self, lanes: Ints, genotypes: Genotypes, fitness: Floats) -> None:
        with_parents = self._started and self.survival == "plus" and not self.reevaluate
        self._select_survivors(lanes, genotypes, fitness, with_parents)
        self._started = True

    def learn(self, genotypes: Genotypes, fitness: Floats) -> None:
        (members,), (member_fitness,) = self._members, self._fitness
        fitness = np.append(fitness, member_fitness)
        survivors = np.argsort(-fitness, kind="stable")[: self.parents]
        members[:] = np.concatenate([genotypes, members])[survivors]
        member_fitness[:] = fitness[survivors]

    def _select_survivors(
        self, lanes: Ints, genotypes: Genotypes, fitness: Floats, with_parents: bool
    ) -> None:
        if with_parents:
            genotypes = np.concatenate([genotypes, self._members[lanes]], axis=1)
            fitness = np.concatenate([fitness, self._fitness[lanes]], axis=1)
        survivors = np.argsort(-fitness, axis=1, kind="stable")[:, : self.parents]
        survivors += np.arange(0, fitness.size, fitness.shape[1])[:, None]
        self._members[lanes] = genotypes.reshape(fitness.size, -1).take(survivors, axis=0)
        self._fitness[lanes] = fitness.take(survivors)

    def leaders(self) -> Genotypes:
        return self._members[:, 0]
