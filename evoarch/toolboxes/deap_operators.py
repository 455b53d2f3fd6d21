"""Adapters that turn operators written for classic DEAP into batch operators."""

from typing import Any

import numpy as np

from evoarch import options
from evoarch.arrays import Floats, Genotypes, Ints, Rng
from evoarch.errors import UserError
from evoarch.operators import Crossover, Mutation, Operator, Selection
from evoarch.spaces.space import Space
from evoarch.toolboxes.functions import FunctionComponent, GlobalGenerators
from evoarch.toolboxes.individual import Individual


class DeapOperator(FunctionComponent, Operator):
    """A DEAP function. `low` and `up` default to the genes' ranges, and `indpb` to 1 / genes."""

    inferred_parameters = ("low", "up", "indpb")

    def setup(self, space: Space) -> None:
        super().setup(space)
        max_codes = np.where(space.continuous, 1, space.sizes - 1)
        defaults = {"low": 0, "up": max_codes.tolist(), "indpb": 1 / len(space.genes)}
        for name, value in options.get_values(self).items():
            if value is None and name in defaults:
                setattr(self, name, defaults[name])

    def _create_error(self, reason: str) -> UserError:
        return UserError(f"{self.kind}={type(self).__name__} {reason}")

    def _call_function(self, rng: Rng, argument_tuples: list[Any]) -> list[Any]:
        function, keywords = type(self).function, options.get_values(self)
        with GlobalGenerators(int(rng.integers(2**32))):
            try:
                return [function(*arguments, **keywords) for arguments in argument_tuples]
            except (TypeError, ValueError, IndexError, AttributeError, ZeroDivisionError) as error:
                raise self._create_error(f"does not work here: {error}") from error

    def _breed_offspring(self, rng: Rng, *parents: Genotypes) -> Genotypes:
        """Return offspring shaped `(len(parents), rows, genes)`."""
        # DEAP gets lists, because its slice swaps corrupt NumPy arrays.
        populations = ([Individual(row, (1.0,)) for row in rows.tolist()] for rows in parents)
        results = self._call_function(rng, list(zip(*populations, strict=True)))
        gene_count = len(self.space.genes)
        try:
            offspring = np.array(results, float).reshape(len(results), len(parents), gene_count)
        except (TypeError, ValueError):
            raise self._create_error(
                f"must return its {len(parents)} individual(s) of {gene_count} numbers, "
                f"not {results[0]!r:.100}."
            ) from None
        if not self.space.holds(offspring).all():
            raise self._create_error(f"does not suit this space: it {self.space.fault(offspring)}.")
        return offspring.swapaxes(0, 1).astype(self.space.dtype, order="C")


class DeapMutation(DeapOperator, Mutation):
    """A function of `(individual)`, such as `deap.tools.mutUniformInt`."""

    kind, inputs = "mutation", 1

    def __call__(self, genotypes: Genotypes, rng: Rng) -> Genotypes:
        return self._breed_offspring(rng, genotypes)[0]


class DeapCrossover(DeapOperator, Crossover):
    """A function of `(first, second)`, such as `deap.tools.cxTwoPoint`."""

    kind, inputs = "crossover", 2

    def __call__(self, first: Genotypes, second: Genotypes, rng: Rng) -> tuple[Any, Any]:
        first_offspring, second_offspring = self._breed_offspring(rng, first, second)
        return first_offspring, second_offspring


class DeapSelection(DeapOperator, Selection):
    """A function of `(individuals, k)`, such as `deap.tools.selBest`."""

    kind, inputs = "selection", 2

    def __call__(self, fitness: Floats, count: int, rng: Rng) -> Ints:
        populations = [
            [Individual([index], (1.0,), (value,)) for index, value in enumerate(run_fitness)]
            for run_fitness in fitness.tolist()
        ]
        selections = self._call_function(rng, [(population, count) for population in populations])
        if not all(selections):
            raise self._create_error(
                "selected no individual. It may need a positive fitness, as roulette selection "
                "does, and the fitness of a minimized objective is negative."
            )
        # Truncation selection returns at most the population size, so its result is repeated.
        indices = ([individual[0] for individual in selected] for selected in selections)
        return np.array([np.resize(run_indices, count) for run_indices in indices])
