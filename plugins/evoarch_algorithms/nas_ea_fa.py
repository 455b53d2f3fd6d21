"""NAS-EA-FA, after Pan and Yao, "Neural Architecture Search Based on Evolutionary Algorithms with
Fitness Approximation".
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from evoarch import Floats, Genotypes, RoundAlgorithm, Rounds, Toolbox, option
from evoarch_algorithms.support.archive import Archive

MAX_EMPTY_ROUNDS = 10
"""After this many rounds in a row without a new architecture, a round evaluates random new ones."""


@dataclass
class NasEaFa(RoundAlgorithm):
    """NAS-EA-FA: evolves on predicted fitness, and evaluates the fittest offspring."""

    population: int = option(
        10, "P, the number of offspring in each generation", low=1, high=10_000
    )
    generations: int = option(
        10, "G, the generations evolved on the surrogate in each round", low=1, high=1000
    )
    top_k: int = option(
        5, "K, the best predicted offspring evaluated in each round", low=1, high=10_000
    )

    uses: ClassVar = {
        "mutation": "bitwise",
        "selection": "tournament",
        "surrogate": "xgboost",
    } | dict.fromkeys(("crossover", "initialization", "encoding"))
    title, line = "NAS-EA-FA", 5

    def run(self, toolbox: Toolbox) -> Rounds:
        archive = self._create_archive(toolbox)
        toolbox.register("predict", archive.predict)
        pool = toolbox.sample(self.population)
        predicted: Floats = np.zeros(self.population)
        empty_rounds = 0
        while True:
            # 1. Evaluate the pool's best new architectures.
            batch = self._choose_batch(pool, predicted, archive)
            empty_rounds = 0 if len(batch) else empty_rounds + 1
            if empty_rounds >= MAX_EMPTY_ROUNDS:
                batch, empty_rounds = archive.seen.claim_random(self.top_k), 0
                if not len(batch):
                    return
            if len(batch):
                # 2. They join the training set, and are generation 0. Otherwise the old pool is.
                pool, predicted = batch, (yield batch)
                archive.add(pool, predicted)
            # 3. Evolve on the surrogate. 4. All offspring are the next pool.
            generations = [self._fill_first_generation(pool, predicted, archive)]
            for _ in range(self.generations):
                offspring = self._breed_offspring(*generations[-1])
                generations.append((offspring, archive.predict(offspring)))
            pool, predicted = map(np.concatenate, zip(*generations[1:], strict=True))

    def _fill_first_generation(
        self, pool: Genotypes, fitness: Floats, archive: Archive
    ) -> tuple[Genotypes, Floats]:
        """Fill generation 0 up to P members, if the settings name an initialization."""
        if "initialization" not in self.toolbox.parts:
            return pool, fitness
        samples = self.toolbox.initialize(max(self.population - len(pool), 1))
        return np.concatenate([pool, samples]), np.append(fitness, archive.predict(samples))

    def _breed_offspring(self, members: Genotypes, fitness: Floats) -> Genotypes:
        """Select and mutate P parents. Crossover, which the paper lacks, is used if named."""
        toolbox = self.toolbox
        parents = members[toolbox.select(fitness[None], self.population)[0]]
        if "crossover" in toolbox.parts:
            mates = members[toolbox.select(fitness[None], self.population)[0]]
            parents, _ = toolbox.mate(parents, mates)
        return toolbox.mutate(parents)

    def _create_archive(self, toolbox: Toolbox) -> Archive:
        return Archive(toolbox, self.known, augment=False)

    def _choose_batch(self, pool: Genotypes, predicted: Floats, archive: Archive) -> Genotypes:
        """Claim the K unseen architectures of `pool` with the best predictions."""
        keys = self.toolbox.space.keys(pool)
        return pool[archive.seen.claim(keys, _argsort_descending(predicted), self.top_k)]


@dataclass
class NasEaFaV2(NasEaFa):
    """NAS-EA-FA V2: also evaluates the most distant offspring, and trains on isomorphs."""

    top_k: int = option(
        3, "K, the best predicted offspring evaluated in each round", low=1, high=10_000
    )
    diverse: int = option(
        2, "H, the additional offspring evaluated in each round", low=0, high=10_000
    )
    diversity: bool = option(
        True, "whether those H are the farthest from the training set, or the next best"
    )
    augmentation: bool = option(True, "whether the surrogate trains on all isomorphs")

    title, line = "NAS-EA-FA V2", 2

    def _create_archive(self, toolbox: Toolbox) -> Archive:
        return Archive(toolbox, self.known, self.augmentation)

    def _choose_batch(self, pool: Genotypes, predicted: Floats, archive: Archive) -> Genotypes:
        """Claim the K best predicted unseen architectures, and then H more."""
        keys, seen = self.toolbox.space.keys(pool), archive.seen
        if not self.diversity:
            return pool[seen.claim(keys, _argsort_descending(predicted), self.top_k + self.diverse)]
        chosen = seen.claim(keys, _argsort_descending(predicted), self.top_k)
        if len(unseen := seen.new(keys)):
            farthest = unseen[
                _argsort_descending(archive.compute_distances(pool[unseen], pool[chosen]))
            ]
            chosen = np.append(chosen, seen.claim(keys, farthest, self.diverse))
        return pool[chosen]


def _argsort_descending(values: Floats) -> np.ndarray:
    """Return the indices from the largest value to the smallest. Ties keep their order."""
    return np.argsort(-values, kind="stable")
