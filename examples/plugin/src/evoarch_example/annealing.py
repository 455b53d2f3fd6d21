"""An algorithm, as a generator for one run."""

from dataclasses import dataclass
from typing import ClassVar

import evoarch
from evoarch import option


@dataclass
class Annealing(evoarch.RoundAlgorithm):
    """Simulated annealing."""

    temperature: float = option(0.05, "the initial mean of accepted fitness losses", low=0)
    cooling: float = option(0.98, "the factor on the temperature per step", low=0, high=1)

    uses: ClassVar = {"mutation": "bitwise"}

    def run(self, toolbox: evoarch.Toolbox) -> evoarch.Rounds:
        current, temperature = toolbox.sample(1), self.temperature
        (fitness,) = yield current
        while True:
            neighbor = toolbox.mutate(current)
            (neighbor_fitness,) = yield neighbor
            if neighbor_fitness >= fitness - toolbox.rng.exponential(temperature):
                current, fitness = neighbor, neighbor_fitness
            temperature *= self.cooling
