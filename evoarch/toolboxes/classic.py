"""The classic DEAP toolbox, which adapts the batch operators to one individual at a time."""

import random
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from deap import base

from evoarch.arrays import Floats, Genotypes, Rng
from evoarch.errors import UserError
from evoarch.fitness import Scorer
from evoarch.problem import Problem
from evoarch.spaces.region import Limit
from evoarch.toolboxes.batch import Toolbox
from evoarch.toolboxes.individual import Individual

OPERATOR_KINDS = ("mutation", "crossover", "selection")


def build_classic_toolbox(view: "ClassicAdapter") -> base.Toolbox:
    """Register the methods of `view` under DEAP's conventional names."""
    toolbox = base.Toolbox()
    toolbox.register("individual", view.create_individual)
    toolbox.register("population", view.create_population)
    toolbox.register("mutate", view.mutate_individual)
    toolbox.register("mate", view.mate_individuals)
    toolbox.register("select", view.select_individuals)
    toolbox.register("evaluate", view.evaluate_individual)
    toolbox.register("map", view.map_function)
    toolbox.register("text", view.format_individual)
    return toolbox


def create_standalone_adapter(
    problem: Problem, batch: Toolbox, limits: Mapping[str, Limit]
) -> "ClassicAdapter":
    """Create a view that evaluates `problem` directly, with no cache and no budget."""
    scorer = Scorer(problem.space, problem.objectives, limits)

    def compute_fitness(genotypes: Genotypes, rng: Rng) -> Floats:
        evaluation = problem.evaluate(genotypes, rng)
        evaluation.exact = None
        fitness = scorer(genotypes, evaluation)
        if batch.genealogy:
            batch.genealogy.tell(genotypes, fitness)
        return fitness

    return ClassicAdapter(batch, compute_fitness)


class ClassicAdapter:
    """The functions of a classic toolbox. All randomness derives from `random`, as in DEAP.

    Args:
        batch: The batch toolbox to adapt.
        compute_fitness: A function that evaluates a batch of allowed genotypes.
    """

    def __init__(self, batch: Toolbox, compute_fitness: Callable[[Genotypes, Rng], Floats]) -> None:
        self._batch, self._region, self._space = batch, batch.region, batch.space
        self._compute_fitness, self._selection = compute_fitness, batch.parts["selection"]
        self._weights = tuple(float(objective.sign) for objective in batch.objectives)
        self._rng = np.random.Generator(np.random.PCG64(0))
        self._rng_state = self._rng.bit_generator.state

    def _reset_rng(self) -> Rng:
        self._rng_state["state"]["state"] = random.getrandbits(128)
        self._rng.bit_generator.state = self._rng_state
        return self._rng

    def _to_genotypes(self, individuals: Any) -> Genotypes:
        return np.array(individuals, dtype=self._space.dtype)

    def create_population(self, n: int) -> list[Individual]:
        """Sample `n` individuals."""
        genotypes = self._region.sample(n, self._reset_rng())
        return [Individual(genes, self._weights) for genes in genotypes.tolist()]

    def create_individual(self) -> Individual:
        """Sample one individual."""
        return self.create_population(1)[0]

    def mutate_individual(self, individual: Individual) -> tuple[Individual]:
        """Mutate `individual` in place."""
        offspring = self._batch.mutate(self._to_genotypes([individual]), rng=self._reset_rng())
        individual[:] = offspring.tolist()[0]
        return (individual,)

    def mate_individuals(
        self, first: Individual, second: Individual
    ) -> tuple[Individual, Individual]:
        """Cross two individuals in place."""
        parents = self._to_genotypes([first, second])
        offspring = self._batch.mate(parents[:1], parents[1:], rng=self._reset_rng())
        first[:], second[:] = offspring[0].tolist()[0], offspring[1].tolist()[0]
        return first, second

    def select_individuals(self, individuals: list[Individual], k: int) -> list[Individual]:
        """Select `k` individuals. Several objectives are compared lexicographically, as in DEAP."""
        fitness = np.array([individual.fitness.wvalues for individual in individuals])
        if fitness.shape[1] > 1:
            fitness = np.unique(fitness, axis=0, return_inverse=True)[1]
        indices = self._selection(fitness.reshape(1, -1), k, self._reset_rng())
        return [individuals[index] for index in indices[0].tolist()]

    def evaluate_individual(self, individual: Individual) -> tuple[float, ...]:
        """Return the objectives. An invalid or failed individual gets the worst values."""
        return self._evaluate_batch([individual])[0]

    def map_function(self, function: Callable[..., Any], *iterables: Iterable[Any]) -> list[Any]:
        """Apply `function` as `map` does, but evaluate a population as one batch."""
        if getattr(function, "func", None) == self.evaluate_individual:
            return self._evaluate_batch(list(iterables[0]))
        return list(map(function, *iterables))

    def format_individual(self, individual: Individual) -> str:
        """Return the text under which results list `individual`."""
        return self._space.text(self._to_genotypes([individual]))[0]

    def _evaluate_batch(self, individuals: list[Individual]) -> list[tuple[float, ...]]:
        genotypes: Genotypes = np.array(individuals).reshape(-1, len(self._space.genes))
        if not self._region.is_in_range(genotypes):
            raise UserError(f"An operator {self._space.fault(genotypes)}.")
        genotypes = genotypes.astype(self._space.dtype, copy=False)
        fitness = np.full((len(genotypes), len(self._weights)), -np.inf)
        is_allowed = self._region.is_allowed(genotypes)
        if len(allowed := genotypes[is_allowed]):
            allowed_fitness = self._compute_fitness(allowed, self._reset_rng())
            fitness[is_allowed] = allowed_fitness.reshape(len(allowed), -1)
        return list(map(tuple, (fitness * self._weights).tolist()))
