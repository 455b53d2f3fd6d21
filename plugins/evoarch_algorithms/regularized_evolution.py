"""Regularized evolution, after Real et al., "Regularized Evolution for Image Classifier
Architecture Search" (2019).
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from evoarch import Algorithm, Floats, Genotypes, Ints, Toolbox, option


@dataclass
class RegularizedEvolution(Algorithm):
    """Each offspring of a tournament's winner replaces the oldest member."""

    population: int = option(10, "P, the population size", low=1, high=10_000)

    uses: ClassVar = {"mutation": "bitwise", "selection": "tournament"}
    title, line = "Regularized evolution", 1
    lanes = 700
    asynchronous = True

    def start(self, toolbox: Toolbox, lanes: int) -> None:
        super().start(toolbox, lanes)
        # The population is a window, oldest first, that slides along these buffers.
        shape = (lanes, 2 * self.population)
        self._members = np.zeros((*shape, len(toolbox.space.genes)), toolbox.space.dtype)
        self._fitness = np.zeros(shape)
        self._window_end = 0
        self._has_asked = False

    def ask(self, lanes: Ints) -> Genotypes:
        toolbox = self.toolbox
        missing_count = 0 if self._has_asked else self.population - self._window_end
        self._has_asked = True
        # 1. Fill the population with random architectures.
        if missing_count > 0 or not self._window_end:
            count = max(missing_count, 1)
            return toolbox.sample(len(lanes) * count).reshape(len(lanes), count, -1)
        # 2. Mutate the winner of a tournament.
        oldest = max(self._window_end - self.population, 0)
        winners = toolbox.select(self._fitness[lanes, oldest : self._window_end], 1)[:, 0]
        return toolbox.mutate(self._members[lanes, oldest + winners])[:, None]

    def tell(self, lanes: Ints, genotypes: Genotypes, fitness: Floats) -> None:
        # 3. Add the offspring, which pushes the oldest member out of the window.
        for column in range(fitness.shape[1]):
            self._append_member(lanes, genotypes[:, column], fitness[:, column])

    def _append_member(self, lanes: Ints | slice, member: Genotypes, fitness: Floats) -> None:
        size = self.population
        if self._window_end == 2 * size:
            self._members[:, :size] = self._members[:, size:]
            self._fitness[:, :size] = self._fitness[:, size:]
            self._window_end = size
        self._members[lanes, self._window_end] = member
        self._fitness[lanes, self._window_end] = fitness
        self._window_end += 1

    def learn(self, genotypes: Genotypes, fitness: Floats) -> None:
        for member, value in zip(genotypes, fitness, strict=True):
            self._append_member(slice(None), member, value)
