"""Mutations whose rate varies."""

import math
from dataclasses import dataclass

import numpy as np

from evoarch import Floats, Genotypes, Rng, Space, Toolbox, option
from evoarch_algorithms.operators.mutation import GeneMutation, compute_binomial_distribution

MAX_RATE = 0.5


@dataclass
class HeavyTailed(GeneMutation):
    """Each offspring's rate is α/n, with α from a power law up to n/2 (Doerr et al., 2017)."""

    exponent: float = option(1.5, "β, the exponent of the power law", low=1, high=100)

    def setup(self, space: Space) -> None:
        super().setup(space)
        self._strengths = np.arange(1, max(len(space.genes) // 2, 1) + 1)
        self._probabilities = (
            self._strengths**-self.exponent / (self._strengths**-self.exponent).sum()
        )
        self._cumulative_probabilities = self._probabilities.cumsum()[:-1]

    def __call__(self, genotypes: Genotypes, rng: Rng) -> Genotypes:
        strengths = self._strengths[
            self._cumulative_probabilities.searchsorted(rng.random((len(genotypes), 1)))
        ]
        return self.mutate_with_strength(genotypes, strengths, rng)

    def get_flip_distribution(self, genes: int) -> Floats:
        return self._probabilities @ compute_binomial_distribution(
            genes, self._strengths[:, None] / genes
        )


@dataclass
class SelfAdjusting(GeneMutation):
    """The rate grows after an offspring that is no worse than its parent, and else shrinks.

    After Doerr, Doerr and Lengler (2019). It settles where 1 in `ratio` + 1 offspring succeeds.
    """

    factor: float = option(1.05, "F: the rate is divided by F after a failure", low=1, high=10)
    ratio: float = option(
        math.e - 1, "s: the rate is multiplied by F to the power s after a success", low=0, high=100
    )

    def start(self, toolbox: Toolbox) -> None:
        super().start(toolbox)
        self._strength = 1.0

    def __call__(self, genotypes: Genotypes, rng: Rng) -> Genotypes:
        self.toolbox.log(mutation_rate=self._strength / genotypes.shape[1])
        return self.mutate_with_strength(genotypes, self._strength, rng)

    def learn(
        self, parents: Genotypes, offspring: Genotypes, before: Floats, after: Floats
    ) -> None:
        genes = parents.shape[1]
        for success in map(any, (after >= before).reshape(len(parents), -1)):
            strength = self._strength * self.factor ** (self.ratio if success else -1)
            self._strength = min(max(strength, 1 / genes), max(MAX_RATE * genes, 1))
