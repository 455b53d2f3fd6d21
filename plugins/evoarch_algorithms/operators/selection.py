"""Selection of parents."""

import math
from dataclasses import dataclass

import numpy as np

from evoarch import Floats, Ints, Rng, Selection, option


@dataclass
class Tournament(Selection):
    """The fittest of some members drawn with replacement. A tie goes to the earlier member."""

    share: float = option(
        0.2,
        "the tournament size as a fraction of the population; at least one member",
        low=0,
        high=1,
    )
    size: int | None = option(None, "a fixed tournament size, instead of share", low=1, high=10_000)

    def __call__(self, fitness: Floats, count: int, rng: Rng) -> Ints:
        run_count, population_size = fitness.shape
        tournament_size = self.size or max(1, math.floor(self.share * population_size + 1e-9))
        entrants = (rng.random((tournament_size, run_count, count)) * population_size).astype(
            np.intp
        )
        if tournament_size == 1:
            return entrants[0]
        if run_count == count == 1:
            entrants.sort(axis=0)
            return entrants[fitness.take(entrants).argmax()]
        scores = fitness.take(entrants + np.arange(0, fitness.size, population_size)[:, None])
        return np.minimum.reduce(
            np.where(scores == np.maximum.reduce(scores), entrants, population_size)
        )
