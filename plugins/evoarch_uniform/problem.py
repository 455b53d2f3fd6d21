"""UNIFORM as a problem."""

import functools
from dataclasses import dataclass

import numpy as np

from evoarch import (
    About,
    Budget,
    Columns,
    Evaluation,
    Gene,
    Genotypes,
    Ints,
    Objective,
    Presets,
    Problem,
    Rng,
    Space,
    option,
)
from evoarch_uniform.fitness import (
    MAX_SECTORS,
    check_size,
    compute_accuracy,
    compute_coverage,
    compute_level,
    compute_optimal_level,
)

BLOCKS = ("nA", "nB", "nC")
GENERATIONS_PER_SECTOR = 100
"""The preset generation limit is this times n: over six times the proven upper bounds."""


class Triples(Space):
    """The counts of A, B and C blocks."""

    free = ("blocks",)

    def __init__(self, start: int) -> None:
        super().__init__([Gene(name, start + 1, "count") for name in BLOCKS])

    def keys(self, genotypes: Genotypes) -> Ints:
        """Exact while every count is below 2²¹; beyond that, a hash."""
        keys = genotypes @ np.array([2**42, 2**21, 1])
        if len(large := np.flatnonzero(genotypes >= 2**21) // 3):
            keys[large] = super().keys(genotypes[large])
        return keys

    def text(self, genotypes: Genotypes) -> list[str]:
        return list(map("{} {} {}".format, *genotypes.T.tolist()))

    def descriptors(self, genotypes: Genotypes) -> Columns:
        return {"blocks": genotypes.sum(axis=1)}


@dataclass
class Uniform(Problem):
    """Classify the sectors of a disc. The fitness has a closed form, for runtime analysis."""

    n: int = option(16, "the number of sectors, a multiple of 4", high=MAX_SECTORS)
    s: int | None = option(
        None, "the largest initial count; by default n/4", low=0, high=MAX_SECTORS
    )
    samples: int | None = option(
        None, "noisy fitness: the accuracy on this many fresh random points", low=1, high=10**15
    )

    objectives = (Objective("accuracy"),)

    def __post_init__(self) -> None:
        check_size(self.n)
        self.s = self.n // 4 if self.s is None else self.s

    @functools.cached_property
    def space(self) -> Triples:
        return Triples(self.s or 0)

    @property
    def lanes(self) -> int:
        """Long runs gain little from a large batch of runs, and surplus runs would cost much."""
        return 9000 if self.n <= 1000 else 1000

    @property
    def presets(self) -> Presets:
        return Presets(
            Budget(generations=GENERATIONS_PER_SECTOR * self.n),
            {"algorithm": "one_plus_one", "mutation": "local"},
            cache=False,
            history="none",
        )

    @property
    def about(self) -> About:
        fitness = f"accuracy on {self.samples:,} fresh points" if self.samples else "exact accuracy"
        runtimes = ("generations", "phase1", "phase2")
        return About(
            title=f"UNIFORM (n = {self.n:,})",
            protocol=f"{fitness}; a run ends when a true optimum is first evaluated",
            source="closed form",
            scores=(*runtimes, "ranked_best"),
            runtimes=(*runtimes, "evaluations"),
        )

    def evaluate(self, genotypes: Genotypes, rng: Rng) -> Evaluation:
        covered = compute_coverage(self.n, genotypes)
        exact, accuracies = compute_level(self.n, *covered), compute_accuracy(self.n, *covered)
        optimal = exact == compute_optimal_level(self.n)
        if self.samples:
            # Each uniform point is classified correctly with the true accuracy as its chance.
            accuracies = rng.binomial(self.samples, accuracies) / self.samples
        return Evaluation({"accuracy": accuracies}, None, None if self.samples else exact, optimal)

    def monitor(self, lanes: int) -> "PhaseMonitor":
        return PhaseMonitor(self, lanes)


class PhaseMonitor:
    """Records when each run first covers every positive triangle, and its final optimum."""

    def __init__(self, problem: Uniform, lanes: int) -> None:
        self._problem = problem
        self._phase1_end = np.full(lanes, -1)
        self._triangle_threshold = np.full(lanes, problem.n // 2)
        self._optima = np.full((lanes, 3), -1)

    def observe(
        self, lanes: Ints, genotypes: Genotypes, evaluation: Evaluation, generation: int
    ) -> None:
        rows = (
            genotypes[:, 1] + genotypes[:, 2] >= self._triangle_threshold.take(lanes)
        ).nonzero()[0]
        if len(rows):
            self._phase1_end[lanes[rows]] = generation
            self._triangle_threshold[lanes[rows]] = np.iinfo(np.int64).max
        assert evaluation.optimal is not None
        if len(rows := evaluation.optimal.nonzero()[0]):
            self._optima[lanes[rows]] = genotypes[rows]

    def columns(self, generations: Ints, leaders: Genotypes) -> Columns:
        phase1_generations = np.where(self._phase1_end < 0, generations, self._phase1_end)
        final = np.where(self._optima < 0, leaders, self._optima)
        columns: Columns = {
            "generations": generations,
            "phase1": phase1_generations,
            "phase2": generations - phase1_generations,
        }
        columns |= dict(zip(BLOCKS, final.T, strict=True))
        if self._problem.samples:
            n = self._problem.n
            columns["ranked_best"] = compute_level(
                n, *compute_coverage(n, leaders)
            ) == compute_optimal_level(n)
        return columns
