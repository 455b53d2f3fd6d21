"""The batches that pass between the algorithm, the cache and the tracker."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from evoarch.arrays import Floats, Genotypes, Ints, Mask
from evoarch.problem import Evaluation
from evoarch.storage.trials import FULL_FIDELITY

Chunk: TypeAlias = tuple[Ints, slice]
"""The rows and the columns of a part of a `Proposal`."""


@dataclass(slots=True)
class Proposal:
    """The result of one `ask`, shaped `(lanes, columns, genes)`. It may be evaluated in chunks."""

    lanes: Ints
    genotypes: Genotypes
    from_algorithm: bool = True
    fidelity_index: int = FULL_FIDELITY
    requested_columns: int = 0
    completed_columns: int = 0
    fitness: Any = None

    def store_chunk(self, chunk: Chunk, fitness: Floats) -> bool:
        """Store the fitness of `chunk`, and return whether the proposal is now complete."""
        if self.fitness is None:
            self.fitness = np.full(self.genotypes.shape[:2] + fitness.shape[2:], -np.inf)
        self.fitness[chunk] = fitness
        self.completed_columns += fitness.shape[1]
        return self.completed_columns == self.genotypes.shape[1]


@dataclass(slots=True)
class Request:
    """Those genotypes of a proposal, or of a chunk of it, that need an evaluation."""

    lanes: Ints
    genotypes: Genotypes
    proposal: Proposal
    column_count: int
    chunk: Chunk | None
    cache_slots: Any = None
    """The cache slot of each genotype of the chunk."""

    is_requested: Any = None
    """For each genotype of the chunk, whether it is in `genotypes`. None if all are."""


@dataclass(slots=True)
class EvaluatedBatch:
    """Evaluated genotypes. `lanes` is sorted, and each lane's rows are in the order proposed."""

    lanes: Ints
    genotypes: Genotypes
    evaluation: Evaluation
    fitness: Floats
    one_per_lane: bool

    def select_rows(self, rows: Mask) -> "EvaluatedBatch":
        source = self.evaluation
        values = {name: column[rows] for name, column in source.values.items()}
        optional: list[Any] = [source.cost, source.exact, source.optimal]
        evaluation = Evaluation(values, *(None if x is None else x[rows] for x in optional))
        return EvaluatedBatch(
            self.lanes[rows],
            self.genotypes[rows],
            evaluation,
            self.fitness[rows],
            self.one_per_lane,
        )

    def accumulate_previous(self, operation: np.ufunc, totals: Any, values: Any) -> Any:
        """For each row, combine its lane's entry of `totals` with the lane's earlier `values`."""
        if self.one_per_lane:
            return totals.take(self.lanes)
        positions = np.arange(len(self.lanes)) - self.lanes.searchsorted(self.lanes)
        table = np.zeros((len(totals), positions.max() + 2), dtype=totals.dtype)
        table[:, 0] = totals
        table[self.lanes, positions + 1] = values
        return operation.accumulate(table, axis=1)[self.lanes, positions]
