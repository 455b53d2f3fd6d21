"""The neural predictor of Wen et al. (2020), in the iterated form that Pan and Yao compare with."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from evoarch import RoundAlgorithm, Rounds, Toolbox, option
from evoarch_algorithms.support.archive import Archive


@dataclass
class NeuralPredictor(RoundAlgorithm):
    """Each round evaluates the random samples that a surrogate predicts to be best."""

    samples: int = option(
        1000, "M, the random genotypes scored in each round", low=1, high=1_000_000
    )
    top_k: int = option(
        5, "K, the best predicted samples evaluated in each round", low=1, high=10_000
    )

    uses: ClassVar = {"surrogate": "xgboost", "encoding": None}
    title, line = "Neural predictor", 8

    def run(self, toolbox: Toolbox) -> Rounds:
        archive = Archive(toolbox, self.known, augment=False)
        batch = archive.seen.claim_random(self.top_k)
        while len(batch):
            archive.add(batch, (yield batch))
            samples = toolbox.sample(self.samples)
            ranking = np.argsort(-archive.predict(samples), kind="stable")
            batch = samples[archive.seen.claim(toolbox.space.keys(samples), ranking, self.top_k)]
            if not len(batch):
                batch = archive.seen.claim_random(self.top_k)
