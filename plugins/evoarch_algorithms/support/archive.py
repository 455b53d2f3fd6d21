"""The training set and surrogate of NAS-EA-FA and the neural predictor."""

from collections.abc import Iterable

import numpy as np

from evoarch import Floats, Genotypes, Toolbox, regression_targets
from evoarch.arrays import least_distances
from evoarch.toolboxes import Seen


class Archive:
    """The evaluated architectures. With `augment`, each one's isomorphs are training rows too."""

    def __init__(
        self, toolbox: Toolbox, known: Iterable[tuple[Genotypes, Floats]], augment: bool
    ) -> None:
        self.seen = Seen(toolbox)
        self._space, self._model, self._augment = toolbox.space, toolbox.surrogate(), augment
        self._encode = toolbox.encode
        self._feature_batches: list[Floats] = []
        self._fitness_batches: list[Floats] = []
        self._fitted_batch_count = 0
        for genotypes, fitness in known:
            self.seen.add(genotypes)
            self.add(genotypes, fitness)

    def add(self, genotypes: Genotypes, fitness: Floats) -> None:
        if self._augment:
            genotypes, source_rows = self._space.isomorphs(genotypes)
            fitness = fitness[source_rows]
        self._feature_batches.append(self._encode(genotypes))
        self._fitness_batches.append(fitness)

    def predict(self, genotypes: Genotypes) -> Floats:
        """Predict fitness, after refitting the surrogate if results were added."""
        if self._fitted_batch_count < len(self._feature_batches):
            targets = regression_targets(np.concatenate(self._fitness_batches))
            self._model.fit(np.concatenate(self._feature_batches), targets)
            self._fitted_batch_count = len(self._feature_batches)
        return self._model.predict(self._encode(genotypes))

    def compute_distances(self, candidates: Genotypes, chosen: Genotypes) -> Floats:
        """Compute each candidate's squared distance to the training set extended by `chosen`."""
        if self._augment:
            chosen, _ = self._space.isomorphs(chosen)
        rows = np.concatenate([*self._feature_batches, self._encode(chosen)])
        return least_distances(self._encode(candidates), rows)
