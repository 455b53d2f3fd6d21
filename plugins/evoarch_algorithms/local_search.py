"""After White, Nolen and Savani, "Exploring the Loss Landscape in Neural Architecture Search"."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from evoarch import Genotypes, RoundAlgorithm, Rounds, Space, Toolbox, option
from evoarch.toolboxes import Seen

STEP_FRACTION = 0.1
"""A numeric gene's neighbours are this fraction of its range away; an integer's also 1 away."""


@dataclass
class LocalSearch(RoundAlgorithm):
    """Moves to a better architecture that differs in one gene, until there is none."""

    starts: int = option(
        10,
        "the number of random architectures; the search starts from their best",
        low=1,
        high=10_000,
    )
    move: Literal["first", "best"] = option(
        "first", "move to the first better neighbour, or evaluate all and move to the best"
    )
    at_optimum: Literal["restart", "continue"] = option(
        "restart", "at a local optimum: restart, or continue from the best unexpanded result"
    )

    uses: ClassVar = {"initialization": None}
    title, line = "Local search", 4

    def run(self, toolbox: Toolbox) -> Rounds:
        seen = Seen(toolbox)
        unexpanded: list[tuple[float, Genotypes]] = []  # results whose neighbours are not evaluated
        for genotypes, fitness in self.known:
            seen.add(genotypes)
            unexpanded += zip(fitness.tolist(), genotypes, strict=True)
        while True:
            # 1. Start from the best of some random architectures.
            if not unexpanded:
                batch = self._claim_new(toolbox.initialize(self.starts), seen, self.starts)
                if not len(batch) and not len(batch := seen.claim_random(self.starts)):
                    return
                unexpanded += zip((yield batch).tolist(), batch, strict=True)
            best_index = max(range(len(unexpanded)), key=lambda index: unexpanded[index][0])
            current_fitness, current = unexpanded.pop(best_index)

            # 2. Evaluate its neighbours, in random order.
            neighbours = list_neighbours(toolbox.space, current)
            neighbours = toolbox.rng.permutation(neighbours[toolbox.region.is_allowed(neighbours)])
            improved = False
            batch_size = 1 if self.move == "first" else len(neighbours)
            while not improved and len(batch := self._claim_new(neighbours, seen, batch_size)):
                toolbox.derived(batch, current)
                fitness = yield batch
                unexpanded += zip(fitness.tolist(), batch, strict=True)
                improved = fitness.max() > current_fitness

            # 3. With no better one, it is a local optimum.
            if not improved and self.at_optimum == "restart":
                unexpanded = []

    def _claim_new(self, genotypes: Genotypes, seen: Seen, count: int) -> Genotypes:
        """Mark the first `count` unseen architectures as seen, and return them."""
        keys = self.toolbox.space.keys(genotypes)
        return genotypes[seen.claim(keys, np.arange(len(genotypes)), count)]


def list_neighbours(space: Space, genotype: Genotypes) -> Genotypes:
    """Return the genotypes that differ from `genotype` in one gene. They need not be valid."""
    gene_indices, values = list[int](), list[float]()
    for index, (gene, current) in enumerate(zip(space.genes, genotype.tolist(), strict=True)):
        alternatives: set[float] = set(range(gene.size)) if gene.kind == "categorical" else set()
        if gene.kind == "continuous":
            alternatives = {max(current - STEP_FRACTION, 0), min(current + STEP_FRACTION, 1)}
        elif gene.kind != "categorical":
            alternatives = {
                current + sign * step
                for step in (1, round(STEP_FRACTION * gene.size))
                for sign in (-1, 1)
            }
        values += sorted(alternatives - {current})
        gene_indices += [index] * (len(values) - len(gene_indices))
    rows = np.tile(genotype, (len(gene_indices), 1))
    rows[np.arange(len(gene_indices)), gene_indices] = values
    return rows[space.holds(rows).all(axis=1)]
