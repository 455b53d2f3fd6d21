"""The wrapper that retries a mutation or a crossover until every offspring is allowed."""

from collections.abc import Callable

import numpy as np

from evoarch.arrays import Genotypes, Ints, Rng
from evoarch.errors import UserError
from evoarch.operators import Crossover, Mutation
from evoarch.spaces.region import Region
from evoarch.toolboxes.genealogy import Genealogy

MAX_RETRIES = 100
"""An offspring that is still invalid after this many retries is replaced by its parent."""

REPAIR_RETRY_INDEX = 5
"""The retry at which `Space.repaired` is applied."""

VALIDATED_CALL_COUNT = 30
"""The offspring of this many first calls are validated, so that an error can name the operator."""


class Breeder:
    """Applies variation operators within a region, and records the offspring in a genealogy."""

    def __init__(self, region: Region, genealogy: Genealogy | None) -> None:
        self._region, self._space, self._genealogy = region, region.space, genealogy
        self._remaining_validations = VALIDATED_CALL_COUNT

    def apply_mutation(
        self, mutation: Mutation, parents: Genotypes, rng: Rng, repair: bool = True
    ) -> Genotypes:
        """Return one offspring per parent. Unless `repair` is false, all are in the region."""
        offspring = mutation(parents, rng)
        if self._remaining_validations > 0:
            self._validate_offspring(mutation, parents, offspring)
        if repair and self._region.constrained:
            self._replace_invalid(offspring, parents, lambda r: mutation(parents[r], rng), rng)
        if self._genealogy:
            self._genealogy.record_offspring("mutation", offspring, parents)
        return offspring

    def apply_crossover(
        self, crossover: Crossover, first: Genotypes, second: Genotypes, rng: Rng
    ) -> tuple[Genotypes, Genotypes]:
        """Return two offspring in the region for each pair of rows of `first` and `second`."""

        def cross_rows(rows: Ints) -> tuple[Genotypes, Genotypes]:
            return crossover(first[rows], second[rows], rng)

        first_offspring, second_offspring = crossover(first, second, rng)
        if self._remaining_validations > 0:
            self._validate_offspring(crossover, first, first_offspring)
            self._validate_offspring(crossover, second, second_offspring)
        if self._region.constrained:
            self._replace_invalid(first_offspring, first, lambda rows: cross_rows(rows)[0], rng)
            self._replace_invalid(second_offspring, second, lambda rows: cross_rows(rows)[1], rng)
        if self._genealogy:
            self._genealogy.record_offspring("crossover", first_offspring, first, second)
            self._genealogy.record_offspring("crossover", second_offspring, second, first)
        return first_offspring, second_offspring

    def _validate_offspring(
        self, operator: object, parents: Genotypes, offspring: Genotypes
    ) -> None:
        self._remaining_validations -= 1
        name = type(operator).__name__
        has_same_shape = isinstance(offspring, np.ndarray) and offspring.shape == parents.shape
        if not has_same_shape or not np.can_cast(offspring.dtype, self._space.dtype, "same_kind"):
            raise UserError(
                f"The operator {name} must return an array like its parents': "
                f"{parents.dtype}, of the shape {parents.shape}."
            )
        if not self._region.is_in_range(offspring):
            raise UserError(f"The operator {name} {self._space.fault(offspring)}.")

    def _replace_invalid(
        self,
        offspring: Genotypes,
        parents: Genotypes,
        retry_rows: Callable[[Ints], Genotypes],
        rng: Rng,
    ) -> None:
        """Overwrite rows of `offspring` that are outside the region with those of `retry_rows`."""
        invalid_rows = (~self._region.is_allowed(offspring)).nonzero()[0]
        for retry_index in range(MAX_RETRIES):
            if not len(invalid_rows):
                return
            replacements = retry_rows(invalid_rows)
            if retry_index == REPAIR_RETRY_INDEX:
                replacements = self._space.repaired(replacements, parents[invalid_rows], rng)
            offspring[invalid_rows] = replacements
            invalid_rows = invalid_rows[~self._region.is_allowed(replacements)]
        offspring[invalid_rows] = parents[invalid_rows]
