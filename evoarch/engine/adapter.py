"""Gives a single-run algorithm the lockstep interface."""

import numpy as np

from evoarch.algorithm import Algorithm, SingleRunAlgorithm
from evoarch.arrays import Floats, Genotypes, Ints
from evoarch.toolboxes.batch import Toolbox


class SingleRunAdapter(Algorithm):
    """Adds and removes the lane axis of a batch with one lane."""

    def __init__(self, algorithm: SingleRunAlgorithm) -> None:
        self._algorithm = algorithm

    def start(self, toolbox: Toolbox, lanes: int) -> None:
        self._algorithm.start(toolbox)

    def ask(self, lanes: Ints) -> Genotypes | None:
        genotypes = self._algorithm.ask()
        return None if genotypes is None else np.asarray(genotypes)[None]

    def tell(self, lanes: Ints, genotypes: Genotypes, fitness: Floats) -> None:
        self._algorithm.tell(genotypes[0], fitness[0])
