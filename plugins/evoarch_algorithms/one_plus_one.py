"""(1+1)-ENAS, after Lv, Qian and Sun (arXiv 2401.11712)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from evoarch import Floats, Genotypes, Ints, Toolbox, option
from evoarch.arrays import put_rows
from evoarch_algorithms.support.reevaluation import Reevaluating


@dataclass
class OnePlusOne(Reevaluating):
    """One offspring per generation, which replaces its parent if it is at least as fit."""

    strict: bool = option(
        False, "whether the offspring must be strictly fitter to replace its parent"
    )

    uses: ClassVar = {"mutation": "bitwise"}
    title, line = "(1+1)", 10
    lanes = 9000

    def start(self, toolbox: Toolbox, lanes: int) -> None:
        super().start(toolbox, lanes)
        self._parents = toolbox.sample(lanes)
        self._fitness = np.full(lanes, -np.inf)
        self._started = False

    def ask(self, lanes: Ints) -> Genotypes:
        parents = self._parents.take(lanes, axis=0)
        if not self._started:
            return parents[:, None]
        offspring = self.toolbox.mutate(parents)
        return np.stack([parents, offspring], axis=1) if self.reevaluate else offspring[:, None]

    def tell(self, lanes: Ints, genotypes: Genotypes, fitness: Floats) -> None:
        if fitness.shape[1] == 2:
            self._fitness[lanes] = fitness[:, 0]  # the parents were evaluated again
        offspring_fitness, parent_fitness = fitness[:, -1], self._fitness.take(lanes)
        accepted_rows = (
            offspring_fitness > parent_fitness
            if self.strict
            else offspring_fitness >= parent_fitness
        ).nonzero()[0]
        if len(accepted_rows):
            replaced = lanes.take(accepted_rows)
            put_rows(self._parents, replaced, genotypes[:, -1].take(accepted_rows, axis=0))
            self._fitness[replaced] = offspring_fitness.take(accepted_rows)
        self._started = True

    def learn(self, genotypes: Genotypes, fitness: Floats) -> None:
        best = fitness.argmax()
        replaced = fitness[best] > self._fitness if self.strict else fitness[best] >= self._fitness
        self._parents[replaced], self._fitness[replaced] = genotypes[best], fitness[best]
        self._started = True

    def leaders(self) -> Genotypes:
        return self._parents
