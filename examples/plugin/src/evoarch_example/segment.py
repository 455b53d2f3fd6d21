"""A mutation. It works on an entire batch at once, so lockstep repeats are fast."""

from dataclasses import dataclass

import numpy as np

import evoarch
from evoarch import Genotypes, Rng, option


@dataclass
class Segment(evoarch.Mutation):
    """Resamples a segment of adjacent genes."""

    rate: float = option(0.2, "the segment's mean fraction of the genes", low=0, high=1)

    def __call__(self, genotypes: Genotypes, rng: Rng) -> Genotypes:
        count, gene_count = genotypes.shape
        starts = rng.integers(gene_count, size=(count, 1))
        lengths = rng.binomial(gene_count, self.rate, size=(count, 1))
        in_segment = (np.arange(gene_count) - starts) % gene_count < lengths
        return np.where(in_segment, self.space.sample(count, rng), genotypes)
