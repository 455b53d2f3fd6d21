"""OneMax, LeadingOnes and Jump. The optimum of each is the string of all ones."""

import functools
import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from evoarch import (
    About,
    Budget,
    Columns,
    Evaluation,
    Floats,
    Gene,
    Genotypes,
    Ints,
    Objective,
    Presets,
    Problem,
    Rng,
    Space,
    UserError,
    option,
)
from evoarch_benchmarks.bit_strings import runtimes

MAX_LENGTH, MAX_BATCH_BITS = 100_000, 1_000_000
RUNTIME_LIMIT_FACTOR, MAX_GENERATIONS = 30, 10**8
"""The preset generation limit is this factor times `approximate_runtime`, up to the maximum."""


class Bits(Space):
    """The space of bit strings of length `n`."""

    def __init__(self, n: int) -> None:
        super().__init__([Gene(f"x{position}", 2) for position in range(1, n + 1)])
        self.dtype = np.int8

    def text(self, genotypes: Genotypes) -> list[str]:
        characters = (genotypes + ord("0")).astype(np.uint8, order="C")
        return list(map(bytes.decode, characters.view(f"S{len(self.genes)}")[:, 0].tolist()))

    def parse(self, texts: Sequence[str]) -> Genotypes:
        characters = np.frombuffer("".join(texts).encode(), np.int8)
        return (characters - ord("0")).reshape(len(texts), len(self.genes))

    def encode(self, genotypes: Genotypes) -> Floats:
        return genotypes.astype(np.float32)


class GenerationMonitor:
    """Adds each run's number of generations as a column."""

    def observe(
        self, lanes: Ints, genotypes: Genotypes, evaluation: Evaluation, generation: int
    ) -> None:
        pass

    def columns(self, generations: Ints, leaders: Genotypes) -> Columns:
        return {"generations": generations}


@dataclass
class BitProblem(Problem):
    """The base of the problems that maximize a function of a bit string."""

    n: int = option(100, "the number of bits", low=2, high=MAX_LENGTH)

    objectives = (Objective("fitness"),)
    name: ClassVar[str]

    @abstractmethod
    def compute_fitness(self, genotypes: Genotypes) -> Ints: ...

    @abstractmethod
    def compute_expected_runtime(self, flip_distribution: Floats) -> float:
        """Compute the (1+1)'s expected generations. `flip_distribution[k]` is P(k bits flip)."""

    @property
    @abstractmethod
    def approximate_runtime(self) -> float:
        """The order of magnitude of the (1+1)'s generations, at a mutation rate of 1/n."""

    @functools.cached_property
    def space(self) -> Bits:
        return Bits(self.n)

    @property
    def lanes(self) -> int:
        return min(MAX_BATCH_BITS // self.n, 700)

    @property
    def presets(self) -> Presets:
        budget = Budget(
            generations=math.ceil(
                min(RUNTIME_LIMIT_FACTOR * self.approximate_runtime, MAX_GENERATIONS)
            )
        )
        return Presets(budget, {"algorithm": "one_plus_one"}, cache=False, history="none")

    @property
    def about(self) -> About:
        return About(
            title=f"{self.name.format(**vars(self))} (n = {self.n:,})",
            protocol="a uniform start; a run ends when the optimum is first evaluated",
            source="closed form",
            scores=("generations",),
            runtimes=("generations", "evaluations"),
        )

    @functools.cached_property
    def _optimal_fitness(self) -> int:
        return int(self.compute_fitness(np.ones((1, self.n), np.int8))[0])

    def evaluate(self, genotypes: Genotypes, rng: Rng) -> Evaluation:
        fitness = self.compute_fitness(genotypes).astype(float)
        return Evaluation({"fitness": fitness}, None, fitness, fitness == self._optimal_fitness)

    def monitor(self, lanes: int) -> GenerationMonitor:
        return GenerationMonitor()


@dataclass
class OneMax(BitProblem):
    """The number of ones."""

    name = "OneMax"

    def compute_fitness_from_ones(self, one_counts: Ints) -> Ints:
        return one_counts

    def compute_fitness(self, genotypes: Genotypes) -> Ints:
        return self.compute_fitness_from_ones(genotypes.sum(axis=1, dtype=np.int32))

    def compute_expected_runtime(self, flip_distribution: Floats) -> float:
        return runtimes.compute_unitation_runtime(
            self.compute_fitness_from_ones(np.arange(self.n + 1)), flip_distribution
        )

    @property
    def approximate_runtime(self) -> float:
        return math.e * self.n * math.log(self.n)


@dataclass
class Jump(OneMax):
    """OneMax with a valley: the last k - 1 steps lead down, so k bits must flip at once."""

    n: int = option(20, "the number of bits", low=2, high=MAX_LENGTH)
    k: int = option(2, "the size of the jump", low=1, high=30)

    name = "Jump, k = {k}"

    def __post_init__(self) -> None:
        if self.k > self.n:
            raise UserError(f"problem.k={self.k} must be at most problem.n={self.n}.")

    def compute_fitness_from_ones(self, one_counts: Ints) -> Ints:
        return np.where(
            (one_counts <= self.n - self.k) | (one_counts == self.n),
            self.k + one_counts,
            self.n - one_counts,
        )

    @property
    def approximate_runtime(self) -> float:
        return math.e * self.n**self.k + super().approximate_runtime


@dataclass
class LeadingOnes(BitProblem):
    """The number of ones before the first zero."""

    name = "LeadingOnes"

    def compute_fitness(self, genotypes: Genotypes) -> Ints:
        first_zero = genotypes.argmin(axis=1)
        return np.where((first_zero == 0) & (genotypes[:, 0] == 1), self.n, first_zero)

    def compute_expected_runtime(self, flip_distribution: Floats) -> float:
        return runtimes.compute_leading_ones_runtime(flip_distribution)

    @property
    def approximate_runtime(self) -> float:
        return self.n**2
