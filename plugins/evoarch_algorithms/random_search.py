"""Random search, the baseline of every comparison."""

from dataclasses import dataclass

from evoarch import Algorithm, Floats, Genotypes, Ints


@dataclass
class RandomSearch(Algorithm):
    """Evaluates uniform random samples of the space."""

    title, line = "Random search", 7
    lanes = 9000
    asynchronous = True
    multi_objective = True

    def ask(self, lanes: Ints) -> Genotypes:
        return self.toolbox.sample(len(lanes))[:, None]

    def tell(self, lanes: Ints, genotypes: Genotypes, fitness: Floats) -> None:
        pass
