"""A problem with a custom space."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

import evoarch
from evoarch import Genotypes, Rng, option


class Layers(evoarch.Space):
    """A chain of layers, each of one of three kinds."""

    free = ("wide_layers",)

    def __init__(self, length: int) -> None:
        super().__init__([evoarch.Gene(f"layer{index}", 3) for index in range(length)])

    def descriptors(self, genotypes: Genotypes) -> evoarch.Columns:
        return {"wide_layers": (genotypes == 2).sum(axis=1)}


@dataclass
class Landscape(evoarch.Problem):
    """An NK landscape: the contribution of a layer depends on the layers after it."""

    length: int = option(16, "N, the number of layers", low=2, high=1000)
    reach: int = option(2, "K, the number of neighbors that a layer depends on", low=0, high=6)
    instance: int = option(0, "the seed of the landscape", low=0)

    presets = evoarch.Presets(evoarch.Budget(evaluations=100))
    lanes = 300

    @cached_property
    def space(self) -> Layers:
        return Layers(self.length)

    @cached_property
    def contributions(self) -> evoarch.Floats:
        return np.random.default_rng(self.instance).random((self.length, 3 ** (self.reach + 1)))

    def evaluate(self, genotypes: Genotypes, rng: Rng) -> evoarch.Evaluation:
        neighborhood_codes = sum(
            3**k * np.roll(genotypes, -k, axis=1) for k in range(self.reach + 1)
        )
        scores = self.contributions[range(self.length), neighborhood_codes].mean(axis=1)
        return evoarch.Evaluation({"score": scores})
