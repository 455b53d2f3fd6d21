"""Evolution that scores many offspring on little data, and few on much."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from evoarch import Floats, Genotypes, Ints, SingleRunAlgorithm, Spending, Toolbox, option
from evoarch.toolboxes import Seen
from evoarch_torch.subnetwork.space import SubnetworkSpace

REFINEMENT_SHARE = 0.95
"""From this fraction of the budget on, the best sub-networks get the sequential refit."""

MIN_ASSUMED_BUDGET = 32
MUTATION_DEPTHS = (1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 4, 6)
"""How often the parent is mutated in each successive attempt to find a new design."""


@dataclass
class StagedEvolution(SingleRunAlgorithm):
    """Mutates the best design, and promotes the best offspring from each fidelity to the next."""

    offspring: int = option(
        6, "results at one fidelity for each that is promoted to the next", low=1, high=10_000
    )

    uses: ClassVar = {"mutation": "bitwise"}
    title = "Staged evolution"
    asynchronous = multi_objective = multi_fidelity = True

    evaluation_budget = None
    """`budget.evaluations`. The plugin sets it, because `ask` does not get a `Spending`."""

    def start(self, toolbox: Toolbox) -> None:
        super().start(toolbox)
        self._seen = Seen(toolbox)
        self._refinement_count = 0
        self._stages: list[list[tuple[Genotypes, Floats]]] = [[] for _ in range(toolbox.fidelities)]
        """The results that wait for selection. The last stage holds the parents."""

    def ask(self) -> Genotypes | None:
        # Without an evaluation budget, each power of two is treated as the end.
        started_count = len(self._seen)
        budget = self.evaluation_budget or max(MIN_ASSUMED_BUDGET, 2 ** started_count.bit_length())
        proposal = self.ask_at(Spending(started_count / budget, started_count + 1 >= budget, ()))
        return proposal[0] if proposal else None

    def tell(self, genotypes: Genotypes, fitness: Floats) -> None:
        self.tell_at(genotypes, fitness, len(self._stages) - 1)

    learn = tell

    def ask_at(self, spending: Spending) -> tuple[Genotypes, int] | None:
        last, parent_count = len(self._stages) - 1, len(self._stages[-1])
        # A front needs several trials, and a budget of seconds has no known last one.
        is_due = spending.share >= REFINEMENT_SHARE and self._refinement_count < parent_count
        if (spending.last or is_due) and (refined := self._claim_refined_parent()) is not None:
            return refined, last
        waiting = [index for index in reversed(range(last)) if self._stages[index]]
        for index in waiting:
            if spending.last or len(self._stages[index]) >= self.offspring:
                return self._pop_best(index), last if spending.last else index + 1
        if (child := self._breed_child()) is not None:
            return child, last if spending.last or not parent_count else 0
        final = self._pop_best(waiting[0]) if waiting else self._claim_refined_parent()
        return None if final is None else (final, last)

    def tell_at(self, genotypes: Genotypes, fitness: Floats, fidelity: int) -> None:
        self._seen.add(genotypes)
        stage = self._stages[fidelity]
        # A refined design is no parent: its unrefined offspring could not compete with it.
        is_kept = ~genotypes[:, -1].astype(bool) if self._can_refine else slice(None)
        stage += zip(genotypes[is_kept], fitness.reshape(len(genotypes), -1)[is_kept], strict=True)
        if stage and stage is self._stages[-1]:
            stage[:] = [stage[index] for index in _find_nondominated(stage)]

    @property
    def _can_refine(self) -> bool:
        return isinstance(self.toolbox.space, SubnetworkSpace)

    def _breed_child(self) -> Genotypes | None:
        """Return a new mutant of a parent, or else a new random design."""
        parents = self._stages[-1]
        for depth in MUTATION_DEPTHS if parents else ():
            child = parents[self.toolbox.rng.integers(len(parents))][0][None]
            for _ in range(depth):
                child = self.toolbox.mutate(child)
            if len(self._seen.claim(self.toolbox.space.keys(child), np.arange(1), 1)):
                return child
        sample = self._seen.claim_random(1)
        return sample if len(sample) else None

    def _claim_refined_parent(self) -> Genotypes | None:
        """Return a parent with the sequential refit, unless all have had it."""
        space, parents = self.toolbox.space, self._stages[-1]
        if not isinstance(space, SubnetworkSpace) or not parents:
            return None
        refined = space.refine_designs(np.array([genotype for genotype, _ in parents]))
        order = self.toolbox.rng.permutation(len(refined))
        rows = self._seen.claim(space.keys(refined), order, 1)
        self._refinement_count += len(rows)
        return refined[rows] if len(rows) else None

    def _pop_best(self, fidelity: int) -> Genotypes:
        stage, self._stages[fidelity] = self._stages[fidelity], []
        return stage[self.toolbox.rng.choice(_find_nondominated(stage))][0][None]


def _find_nondominated(results: list[tuple[Genotypes, Floats]]) -> Ints:
    """Return the indices of the Pareto front. Of equal results, only the latest is on it."""
    fitness = np.array([values for _, values in results])
    covers = (fitness[:, None] >= fitness).all(axis=2)
    is_later = np.tri(len(fitness), k=-1, dtype=bool)
    return np.flatnonzero(~(covers & (~covers.T | is_later)).any(axis=0))
