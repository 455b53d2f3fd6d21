"""After White, Neiswanger and Savani, "BANANAS: Bayesian Optimization with Neural Architectures for
Neural Architecture Search"."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from evoarch import (
    Floats,
    Genotypes,
    RoundAlgorithm,
    Rounds,
    Toolbox,
    UserError,
    option,
    regression_targets,
)
from evoarch.toolboxes import Seen

MAX_PARENTS = 5


@dataclass
class Bananas(RoundAlgorithm):
    """Evaluates the mutants of the best that Thompson sampling from a neural ensemble prefers."""

    starts: int = option(10, "t₀, the number of random initial architectures", low=2, high=10_000)
    candidates: int = option(
        100, "c, the number of mutants scored in each round", low=1, high=100_000
    )
    top_k: int = option(10, "k, the number of mutants evaluated in each round", low=1, high=10_000)

    uses: ClassVar = {"mutation": "bitwise", "surrogate": "neural_ensemble", "encoding": "one_hot"}
    title, line = "BANANAS", 3

    def check(self, toolbox: Toolbox) -> None:
        if not toolbox.parts["surrogate"].uncertain:
            raise UserError("bananas needs a surrogate with uncertainty, such as neural_ensemble.")

    def run(self, toolbox: Toolbox) -> Rounds:
        seen, model, results = Seen(toolbox), toolbox.surrogate(), list(self.known)
        for genotypes, _ in results:
            seen.add(genotypes)
        # 1. Evaluate random architectures.
        batch = seen.claim_random(self.starts)
        while len(batch):
            results.append((batch, (yield batch)))
            genotypes, fitness = map(np.concatenate, zip(*results, strict=True))
            # 2. Train the ensemble. 3. Mutate the best architectures.
            model.fit(toolbox.encode(genotypes), regression_targets(fitness))
            if len(mutants := self._mutate_best(genotypes, fitness, seen)):
                # 4. Independent Thompson sampling. 5. Evaluate those with the best samples.
                samples = toolbox.rng.normal(*model.predict_with_deviation(toolbox.encode(mutants)))
                seen.add(batch := mutants[np.argsort(-samples)[: self.top_k]])
            else:
                batch = seen.claim_random(self.top_k)

    def _mutate_best(self, genotypes: Genotypes, fitness: Floats, seen: Seen) -> Genotypes:
        """Return new mutants of the best architecture, and of the next best while too few."""
        space, mutants = self.toolbox.space, genotypes[:0]
        for row in np.argsort(-fitness, kind="stable")[:MAX_PARENTS]:
            if len(mutants) < self.candidates:
                offspring = self.toolbox.mutate(genotypes[[row] * self.candidates])
                mutants = space.distinct(
                    np.concatenate([mutants, offspring[seen.new(space.keys(offspring))]])
                )
        return mutants
