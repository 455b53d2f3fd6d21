"""pymoo's NSGA-II as an algorithm, to share our evaluator and cache."""

from dataclasses import dataclass

import numpy as np

from evoarch import RoundAlgorithm, Rounds, Toolbox


@dataclass
class Pymoo(RoundAlgorithm):
    """NSGA-II with pymoo's operators for categorical variables, and no duplicates."""

    population: int = 20

    multi_objective = True

    def run(self, toolbox: Toolbox) -> Rounds:
        from pymoo.algorithms.moo.nsga2 import NSGA2
        from pymoo.core import mixed
        from pymoo.core.problem import Problem
        from pymoo.core.termination import NoTermination
        from pymoo.core.variable import Choice

        genes = {gene.name: Choice(options=list(range(gene.size))) for gene in toolbox.space.genes}
        unique = mixed.MixedVariableDuplicateElimination()
        algorithm = NSGA2(
            pop_size=self.population,
            sampling=mixed.MixedVariableSampling(),
            mating=mixed.MixedVariableMating(eliminate_duplicates=unique),
            eliminate_duplicates=unique,
        )
        problem = Problem(vars=genes, n_obj=len(toolbox.objectives))
        algorithm.setup(problem, seed=int(toolbox.rng.integers(2**31)), termination=NoTermination())
        while True:
            offspring = algorithm.ask()
            fitness = yield np.array([[x[name] for name in genes] for x in offspring.get("X")])
            offspring.set("F", -fitness)
            algorithm.tell(infills=offspring)
