"""The DEAP toolbox of batch operators that algorithms call."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from deap import base

from evoarch.arrays import Floats, Genotypes, Ints, Rng
from evoarch.fitness import regression_targets
from evoarch.operators import Operator, Surrogate
from evoarch.problem import Objective
from evoarch.spaces.region import Region
from evoarch.toolboxes.breeder import Breeder
from evoarch.toolboxes.genealogy import Genealogy, is_learning_operator

MAX_TRAINING_ROWS = 2000
"""The operators' surrogate is fitted on at most this many of the latest results."""

REFIT_GROWTH_FACTOR = 1.05
"""It is refitted whenever the number of results has grown by this factor."""


def has_result_dependent_operator(parts: Mapping[str, Any]) -> bool:
    """Return whether an operator learns or uses the surrogate, so that runs cannot share it."""
    operators = (component for component in parts.values() if isinstance(component, Operator))
    return any(is_learning_operator(op) or "surrogate" in op.uses for op in operators)


class Toolbox(base.Toolbox):
    """The operators of one run, or of runs in lockstep, bound to their random generator.

    evoarch creates it and passes it to the algorithm. It has `mutate`, `mate`, `select`,
    `surrogate` and `predict` only if the matching component is in use, and it cannot evaluate.
    Every genotype that it returns is valid and within the limits on descriptors.

    Attributes:
        space: The search space.
        region: The valid genotypes of the space that are within the limits on descriptors.
        parts: The components by kind, such as `"mutation"`.
        rng: The generator from which an algorithm must take all randomness.
        objectives: The problem's objectives.
        cache: Whether repeated architectures are answered from the cache at no cost.
        fidelities: The number of fidelities that the problem offers.
        genealogy: The ancestry of offspring, or None if nothing needs it.
        logged: The values that were passed to `log`.
    """

    sample: Callable[[int], Genotypes]
    """Draw the given number of random genotypes."""

    initialize: Callable[[int], Genotypes]
    """Create the given number of genotypes with the `initialization` component, or `sample`."""

    mutate: Callable[..., Genotypes]
    """Return one offspring per parent. With `repair=False`, offspring may be invalid."""

    mate: Callable[..., tuple[Genotypes, Genotypes]]
    """Return two arrays of offspring from two arrays of parents."""

    select: Callable[[Floats, int], Ints]
    """Return `count` indices for each row of `fitness`, as `Selection` does."""

    encode: Callable[[Genotypes], Floats]
    """Compute surrogate inputs with the `encoding` component, or the space's `encode`."""

    surrogate: Callable[[], Surrogate]
    """Create a new, unfitted model."""

    predict: Callable[[Genotypes], Floats | None]
    """Score genotypes for operators with a model of this run's results. It returns None before
    there are two results. An algorithm that has such a model can register that one instead."""

    def __init__(
        self,
        region: Region,
        parts: Mapping[str, Any],
        rng: Rng,
        objectives: tuple[Objective, ...],
        cache: bool,
        fidelities: int = 1,
        lineage: bool = False,
    ) -> None:
        super().__init__()
        self.region, self.space, self.parts, self.rng = region, region.space, parts, rng
        self.objectives, self.cache, self.fidelities = objectives, cache, fidelities
        self.genealogy = (
            Genealogy(self.space, parts)
            if lineage or has_result_dependent_operator(parts)
            else None
        )
        self.logged: dict[str, Any] = {}
        self._model: Surrogate | None = None
        self._fitted_result_count = 0
        breeder = Breeder(region, self.genealogy)
        self.register("sample", region.sample, rng=rng)
        self.register("initialize", parts.get("initialization", region.sample).__call__, rng=rng)
        self.register("encode", parts.get("encoding", self.space.encode).__call__)
        if "mutation" in parts:
            self.register("mutate", breeder.apply_mutation, parts["mutation"], rng=rng)
        if "crossover" in parts:
            self.register("mate", breeder.apply_crossover, parts["crossover"], rng=rng)
        if "selection" in parts:
            self.register("select", parts["selection"].__call__, rng=rng)
        if "surrogate" in parts:
            self.register("surrogate", self._create_surrogate)
            self.register("predict", self._predict_fitness)
        for component in parts.values():
            if isinstance(component, Operator):
                component.start(self)

    def log(self, **values: Any) -> None:
        """Add columns to the history of a search with `lineage=true`.

        Args:
            **values: The value of each column, for all genotypes that are asked for from now on.
        """
        self.logged |= values

    def derived(self, genotypes: Genotypes, parent: Genotypes) -> None:
        """Record for the lineage that the algorithm made genotypes without an operator.

        Args:
            genotypes: The new genotypes.
            parent: The single genotype from which they were made.
        """
        if self.genealogy:
            parents = np.broadcast_to(parent, genotypes.shape)
            self.genealogy.record_offspring("algorithm", genotypes, parents)

    def _create_surrogate(self) -> Surrogate:
        model = copy.deepcopy(self.parts["surrogate"])
        (model.rng,) = self.rng.spawn(1)
        return model

    def _predict_fitness(self, genotypes: Genotypes) -> Floats | None:
        if self.genealogy is None or (result_count := self.genealogy.result_count) < 2:
            return None
        self._model = self._model or self.surrogate()
        if result_count > self._fitted_result_count * REFIT_GROWTH_FACTOR:
            evaluated, fitness = self.genealogy.get_latest_results(MAX_TRAINING_ROWS)
            self._model.fit(self.encode(evaluated), regression_targets(fitness))
            self._fitted_result_count = result_count
        return self._model.predict(self.encode(genotypes))
