"""Operators that consult the surrogate, as Pan and Yao suggest for future work.

Each makes several candidates for an offspring, and keeps the one that is predicted to be fittest.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from evoarch import Genotypes, Initialization, Rng, Toolbox, UserError, option
from evoarch.operators import Operator
from evoarch_algorithms.operators.crossover import Uniform
from evoarch_algorithms.operators.mutation import Bitwise


@dataclass
class Guided(Operator):
    """The base of operators that choose among candidates with a surrogate."""

    candidates: int = option(5, "candidates scored for each offspring", low=1, high=10_000)

    uses: ClassVar = {"surrogate": "xgboost", "encoding": None}

    def start(self, toolbox: Toolbox) -> None:
        if len(toolbox.objectives) > 1:
            raise UserError(
                f"A guided operator takes one objective, not {len(toolbox.objectives)}."
            )
        super().start(toolbox)

    def select_best_predicted(self, candidates: Genotypes, *parents: Genotypes) -> Genotypes:
        """Return the best predicted row of each consecutive group of `self.candidates` rows.

        A row that is not allowed, or equals its parent, is chosen only if its group has no other.
        Before a surrogate is fitted, the first eligible row is chosen.
        """
        toolbox, scores = self.toolbox, np.full(len(candidates), -np.inf)
        rows = np.flatnonzero(toolbox.region.is_allowed(candidates))
        for parent in parents:
            rows = rows[toolbox.space.keys(candidates[rows]) != toolbox.space.keys(parent[rows])]
        if len(rows):
            predicted = toolbox.predict(candidates[rows])
            scores[rows] = 0 if predicted is None else predicted
        best = scores.reshape(-1, self.candidates).argmax(axis=1)
        return candidates[np.arange(0, len(candidates), self.candidates) + best]


@dataclass
class GuidedBitwise(Guided, Bitwise):
    """The best predicted of several bitwise mutations."""

    # The choice among candidates is not uniform, so no exact runtime applies.
    get_flip_distribution = None  # type: ignore[assignment]

    def __call__(self, genotypes: Genotypes, rng: Rng) -> Genotypes:
        parents = genotypes.repeat(self.candidates, axis=0)
        return self.select_best_predicted(super().__call__(parents, rng), parents)


@dataclass
class GuidedUniform(Guided, Uniform):
    """The best predicted of several uniform crossovers."""

    def __call__(
        self, first: Genotypes, second: Genotypes, rng: Rng
    ) -> tuple[Genotypes, Genotypes]:
        parents = first.repeat(self.candidates, axis=0), second.repeat(self.candidates, axis=0)
        first_children, second_children = super().__call__(*parents, rng)
        return self.select_best_predicted(first_children, *parents), self.select_best_predicted(
            second_children, *parents
        )


@dataclass
class Sampled(Initialization):
    """Uniform samples."""

    def __call__(self, count: int, rng: Rng) -> Genotypes:
        return self.toolbox.region.sample(count, rng)


@dataclass
class GuidedInitialization(Guided, Sampled):
    """The best predicted of many uniform samples."""

    candidates: int = option(100, "candidates scored for each sample", low=1, high=10_000)

    def __call__(self, count: int, rng: Rng) -> Genotypes:
        return self.select_best_predicted(super().__call__(count * self.candidates, rng))
