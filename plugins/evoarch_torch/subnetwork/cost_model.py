"""The MACs, parameters and other costs of any design, without building it."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from evoarch import Floats

CONSTANT = -1

Factor = tuple[tuple[int, float], ...]
"""A linear function of the kept fractions, as (gene index or `CONSTANT`, coefficient) pairs."""

ONE: Factor = ((CONSTANT, 1.0),)


class CostModel:
    """Each cost is a sum. Each summand is a layer's full cost times three factors: its kept
    fraction of inputs, its kept fraction of outputs, and whether its block is kept."""

    def __init__(self, gene_count: int, metrics: Sequence[str]) -> None:
        self.metrics = list(metrics)
        self._gene_count = gene_count
        self._summands: dict[tuple[Factor, ...], Counter[str]] = defaultdict(Counter)

    def add_summand(self, factors: tuple[Factor, Factor, Factor], **costs: float) -> None:
        """Add one layer's full costs. Call `compile_summands` after the last."""
        self._summands[factors].update(costs)

    def compile_summands(self) -> None:
        """Convert the summands to arrays."""
        self._factors = np.zeros((3, self._gene_count + 1, len(self._summands)))
        for summand_index, factors in enumerate(self._summands):
            for factor_index, factor in enumerate(factors):
                for gene_index, coefficient in factor:
                    self._factors[factor_index, gene_index, summand_index] += coefficient
        self._coefficients = np.array(
            [[costs[metric] for metric in self.metrics] for costs in self._summands.values()], float
        )

    def set_combination(self, metric: str, weights: Floats) -> None:
        """Define `metric` as a weighted sum of all metrics."""
        self._coefficients[:, self.metrics.index(metric)] = self._coefficients @ weights

    def compute_costs(self, fractions: Floats) -> Floats:
        """Map (designs, genes) kept fractions to (designs, metrics) costs."""
        return self._evaluate_factors(fractions).prod(axis=0) @ self._coefficients

    def compute_gradients(self, fractions: Floats, weights: Floats) -> Floats:
        """Differentiate each design's `weights`-weighted cost by each of its kept fractions."""
        first, second, third = self._evaluate_factors(fractions)
        cofactors = np.stack([second * third, first * third, first * second])
        cofactors *= weights @ self._coefficients.T
        return (cofactors @ self._factors[:, :-1].transpose(0, 2, 1)).sum(axis=0)

    def _evaluate_factors(self, fractions: Floats) -> Floats:
        return fractions @ self._factors[:, :-1] + self._factors[:, -1:]
