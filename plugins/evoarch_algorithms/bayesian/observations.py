"""The surrogate's training set, bounded so that the time per proposal stays constant."""

import numpy as np

from evoarch import Floats, Genotypes, Ints, Toolbox

MAX_SIZE = 200
"""Beyond this many results, the best `MAX_SIZE // 2` and the most recent others are kept."""


class Observations:
    """Evaluated genotypes and their fitness, shaped `(results, objectives)`, oldest first."""

    def __init__(self, toolbox: Toolbox) -> None:
        self._rng, space = toolbox.rng, toolbox.space
        self.genotypes: Genotypes = np.empty((0, len(space.genes)), space.dtype)
        self.fitness: Floats = np.empty((0, len(toolbox.objectives)))

    def __len__(self) -> int:
        return len(self.fitness)

    def add(self, genotypes: Genotypes, fitness: Floats) -> None:
        """Append results, and drop the oldest of the worse half if there are too many."""
        self.genotypes = np.concatenate([self.genotypes, genotypes])
        self.fitness = np.concatenate([self.fitness, fitness.reshape(len(genotypes), -1)])
        if (excess := len(self) - MAX_SIZE) > 0:
            dropped = np.sort(self.rank_rows()[MAX_SIZE // 2 :])[:excess]
            self.genotypes = np.delete(self.genotypes, dropped, axis=0)
            self.fitness = np.delete(self.fitness, dropped, axis=0)

    def rank_rows(self) -> Ints:
        """Return the row indices, best first.

        With several objectives, a row is ranked by how many rows dominate it, with random ties.
        """
        fitness = self.fitness
        if fitness.shape[1] == 1:
            return np.argsort(-fitness[:, 0], kind="stable")
        no_worse = np.logical_and.reduce([column[:, None] >= column for column in fitness.T])
        dominator_counts = (no_worse & ~no_worse.T).sum(axis=0)
        return np.lexsort((self._rng.random(len(fitness)), dominator_counts))

    def select_best(self, count: int) -> Genotypes:
        """Return the genotypes of the `count` best results, best first."""
        return self.genotypes[self.rank_rows()[:count]]

    def is_on_plateau(self) -> bool:
        """Return whether two of the six best results of a single objective are exactly equal."""
        best = np.sort(self.fitness[:, 0])[-6:]
        return self.fitness.shape[1] == 1 and bool((best[1:] == best[:-1]).any())
