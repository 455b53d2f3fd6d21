"""A classic DEAP individual that needs no `deap.creator`, and so can be pickled anywhere."""

import copy
from collections.abc import Iterable
from typing import Any

from deap import base


class Fitness(base.Fitness):
    """A DEAP fitness whose weights belong to the instance rather than to a generated class."""

    def __init__(self, weights: tuple[float, ...], values: tuple[float, ...] = ()) -> None:
        self.weights = weights
        if values:
            self.values = values

    def __deepcopy__(self, memo: object) -> "Fitness":
        duplicate = Fitness(self.weights)
        duplicate.wvalues = self.wvalues
        return duplicate


class Individual(list[Any]):
    """A list of gene codes with a DEAP `fitness` attribute.

    Args:
        genes: The code of each gene.
        weights: 1 for each maximized objective, and -1 for each minimized one.
        values: The objective values. Without them the fitness is not `valid`.
    """

    def __init__(
        self, genes: Iterable[Any], weights: tuple[float, ...], values: tuple[float, ...] = ()
    ) -> None:
        super().__init__(genes)
        self.fitness = Fitness(weights, values)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Individual":
        """Copy the genes as one slice, which is much faster than copying each number."""
        duplicate = list.__new__(type(self))
        duplicate[:] = self
        for name, value in vars(self).items():
            setattr(duplicate, name, copy.deepcopy(value, memo))
        return duplicate
