"""Crossovers that swap genes between two parents."""

from dataclasses import dataclass

import numpy as np

from evoarch import Crossover, Genotypes, Mask, Rng, Space, UserError, option
from evoarch_algorithms.operators.blocks import get_gene_groups


def _swap_genes(first: Genotypes, second: Genotypes, swap: Mask) -> tuple[Genotypes, Genotypes]:
    return np.where(swap, second, first), np.where(swap, first, second)


@dataclass
class Uniform(Crossover):
    """Each gene, or each whole block of a list, is swapped independently."""

    rate: float = option(0.5, "the probability that a gene is swapped", low=0, high=1)

    def setup(self, space: Space) -> None:
        super().setup(space)
        self._gene_groups = get_gene_groups(space)

    def __call__(
        self, first: Genotypes, second: Genotypes, rng: Rng
    ) -> tuple[Genotypes, Genotypes]:
        swap = rng.random((len(first), self._gene_groups[-1] + 1)) < self.rate
        return _swap_genes(
            first, second, swap[:, self._gene_groups] if self.space.repeats else swap
        )


@dataclass
class OnePoint(Crossover):
    """All genes after a uniformly chosen cut are swapped. No cut divides a block."""

    def setup(self, space: Space) -> None:
        if len(space.genes) < 2:
            raise UserError("crossover=one_point needs at least two genes to cut between.")
        super().setup(space)
        self._gene_groups = get_gene_groups(space)

    def __call__(
        self, first: Genotypes, second: Genotypes, rng: Rng
    ) -> tuple[Genotypes, Genotypes]:
        return _swap_genes(
            first, second, self._gene_groups > rng.random((len(first), 1)) * self._gene_groups[-1]
        )
