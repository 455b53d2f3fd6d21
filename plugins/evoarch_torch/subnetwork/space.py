"""The space of sub-networks: one gene for each width, and one for each removable block."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from evoarch import Columns, Floats, Gene, Genotypes, Ints, Mask, Rng, Space, UserError
from evoarch.errors import unknown
from evoarch_torch.subnetwork.cost_model import CostModel

EXACT_METRICS = ("macs", "params")
BISECTION_STEPS = 14
LOCKED_PENALTY = 1e12


class Dimension(NamedTuple):
    """One gene of the space."""

    name: str
    values: list[Any]
    """Rising widths that end with the full one, or False and True for a block."""

    errors: list[float]
    """The estimated divergence from the full model at each value."""

    parent: int = -1
    """The index of the block gene without which this gene has no effect."""

    @property
    def is_block(self) -> bool:
        return isinstance(self.values[0], bool)


REFINED = Dimension("refined", [False, True], [0.0, 0.0])
"""The last gene: whether the weights get the slow sequential refit. No operator sets it."""


class SubnetworkSpace(Space):
    """All designs within the limits. Samples and repaired offspring lie on the limits."""

    constrained = True
    free = ("macs", "params", "macs_fraction", "params_fraction")

    def __init__(self, dimensions: Sequence[Dimension], cost_model: CostModel) -> None:
        super().__init__([Gene(item.name, len(item.values), "ordered") for item in dimensions])
        self.dimensions, self.cost_model = list(dimensions), cost_model
        self.is_block = np.array([item.is_block for item in dimensions])
        self.full_genotype = np.append(self.sizes[:-1] - 1, 0)
        self._parents = np.array([item.parent for item in dimensions])
        self._children = self._parents[:, None] == np.arange(len(dimensions))
        self._fractions = _pad_rows([np.divide(d.values, d.values[-1]) for d in dimensions])
        self._errors = _pad_rows([item.errors for item in dimensions])
        self.limits = np.full(len(cost_model.metrics), np.inf)
        """The upper limit for each metric of the cost model."""

        self.size_objectives: list[str] = []
        """The metrics that are objectives. With any, designs of all sizes are of interest."""

        self._exact_columns = [cost_model.metrics.index(metric) for metric in EXACT_METRICS]

    @property
    def full_costs(self) -> Floats:
        return self.compute_costs(self.full_genotype[None])[0]

    @property
    def smallest_genotype(self) -> Genotypes:
        return np.zeros_like(self.full_genotype)

    def get_fractions(self, genotypes: Genotypes) -> Floats:
        """Return the kept fraction of each width, and 0 or 1 for each block."""
        return self._fractions[np.arange(len(self.genes)), genotypes]

    def get_errors(self, genotypes: Genotypes) -> Floats:
        """Return each gene's estimated divergence. It is 0 inside a removed block."""
        return self._errors[np.arange(len(self.genes)), genotypes] * self.active(genotypes)

    def compute_costs(self, genotypes: Genotypes) -> Floats:
        """Return a column for each metric of the cost model."""
        costs = self.cost_model.compute_costs(self.get_fractions(genotypes))
        costs[:, self._exact_columns] = costs[:, self._exact_columns].round()
        return costs

    def active(self, genotypes: Genotypes) -> Mask:
        return (self._parents < 0) | (genotypes[:, self._parents] > 0)

    def valid(self, genotypes: Genotypes) -> Mask:
        """Check the exact limits. Latency is only predicted here, and measured in each trial."""
        is_within = self.compute_costs(genotypes) <= self.limits
        return np.all(is_within[:, self._exact_columns], axis=1)

    def descriptors(self, genotypes: Genotypes) -> Columns:
        costs = self.compute_costs(genotypes)[:, self._exact_columns]
        fractions = costs / np.maximum(self.full_costs[self._exact_columns], 1)
        return dict(zip(self.free, [*costs.astype(np.int64).T, *fractions.T], strict=True))

    def keys(self, genotypes: Genotypes) -> Ints:
        return super().keys(np.where(self.active(genotypes), genotypes, self.full_genotype))

    def encode(self, genotypes: Genotypes) -> Floats:
        return (self.get_fractions(genotypes) * self.active(genotypes)).astype(np.float32)

    def features(self, genotypes: Genotypes) -> Floats:
        total_errors = self.get_errors(genotypes).sum(axis=1, keepdims=True)
        scale = self.get_errors(self.smallest_genotype[None]).sum() + 1e-30
        return np.hstack([self.encode(genotypes), np.log(total_errors / scale + 1e-6)])

    def design(self, genotype: Genotypes) -> dict[str, Any]:
        """Return each gene's value by name. A width inside a removed block is 0."""
        genes = zip(self.dimensions, genotype, self.active(genotype[None])[0], strict=True)
        return {item.name: item.values[index] if active else 0 for item, index, active in genes}

    def genotype(self, design: Mapping[str, Any]) -> Genotypes:
        """Invert `design`. A gene that is not named keeps its full value."""
        indices = {item.name: index for index, item in enumerate(self.dimensions)}
        genotype = self.full_genotype.copy()
        for name, value in design.items():
            if name not in indices:
                raise unknown("gene", name, indices)
            item = self.dimensions[indices[name]]
            if item.parent >= 0 and not design.get(self.dimensions[item.parent].name, True):
                continue
            if value not in item.values:
                raise UserError(f"The gene {name!r} must be one of {item.values}, not {value!r}.")
            genotype[indices[name]] = item.values.index(value)
        return genotype

    def text(self, genotypes: Genotypes) -> list[str]:
        return [json.dumps(self.design(genotype)) for genotype in genotypes]

    def parse(self, texts: Sequence[str]) -> Genotypes:
        rows = [self.genotype(json.loads(text)) for text in texts]
        return np.array(rows, self.dtype).reshape(len(texts), len(self.genes))

    def sample(self, count: int, rng: Rng) -> Genotypes:
        """Draw random relative widths and blocks, and scale them to the limits."""
        shape = (count, len(self.genes))
        profiles = np.where(self.is_block, rng.random(shape) < 0.85, rng.uniform(0.3, 1, shape))
        limits = self.get_size_limits(rng.random(count))
        genotypes = self.scale_to_limits(profiles, limits)
        return self.fit_to_limits(genotypes, limits, rng.lognormal(0, 2, shape))

    def repaired(self, offspring: Genotypes, parents: Genotypes, rng: Rng) -> Genotypes:
        return self.fit_to_limits(offspring, np.tile(self.limits, (len(offspring), 1)))

    def refine_designs(self, genotypes: Genotypes) -> Genotypes:
        """Return the same architectures with the sequential refit."""
        return np.column_stack([genotypes[:, :-1], np.ones(len(genotypes), genotypes.dtype)])

    def get_size_limits(self, positions: Floats) -> Floats:
        """Return rows of limits. Those of the size objectives run from the smallest design's cost
        at position 0 to the largest allowed cost at position 1."""
        smallest = self.compute_costs(self.smallest_genotype[None])[0]
        largest = np.minimum(self.limits, self.full_costs)
        is_objective = np.isin(self.cost_model.metrics, self.size_objectives)
        interpolated = smallest + positions[:, None] * (largest - smallest)
        return np.where(is_objective, interpolated, self.limits)

    def create_uniform_designs(self, limits: Floats) -> Genotypes:
        """Keep the same fraction of every width, and every block if the limits allow it."""
        profiles = np.ones((len(limits), len(self.genes)))
        return self.fit_to_limits(self.scale_to_limits(profiles, limits), limits)

    def create_estimated_optima(self, limits: Floats) -> Genotypes:
        """Cut the full model wherever the estimated error per saved cost is smallest."""
        return self.fit_to_limits(np.tile(self.full_genotype, (len(limits), 1)), limits)

    def scale_to_limits(self, profiles: Floats, limits: Floats) -> Genotypes:
        """Multiply the positive relative widths by the largest factor that `limits` allow."""

        def round_profiles(scales: Floats) -> Genotypes:
            targets = np.where(self.is_block, profiles, profiles * scales[:, None])
            nearest = np.abs(self._fractions - targets[..., None]).argmin(axis=2)
            return np.minimum(nearest, self.full_genotype)

        low, high = np.zeros(len(profiles)), np.full(len(profiles), 4.0)
        for _ in range(BISECTION_STEPS):
            middle = (low + high) / 2
            fits = (self.compute_costs(round_profiles(middle)) <= limits).all(axis=1)
            low, high = np.where(fits, middle, low), np.where(fits, high, middle)
        return round_profiles(low)

    def fit_to_limits(
        self,
        genotypes: Genotypes,
        limits: Floats,
        importances: Floats | None = None,
        locked: Mask | None = None,
    ) -> Genotypes:
        """Shrink each design until it is within its row of `limits`, then grow it until it is not
        possible to add anything. Each step takes the best ratio of estimated error to cost.

        Args:
            genotypes: The designs to start from.
            limits: A row of limits for each design.
            importances: A multiplier for the estimated error of each entry of `genotypes`.
            locked: The entries that only change if nothing else satisfies the limits.
        """
        genotypes = genotypes.copy()
        importances = np.ones(genotypes.shape) if importances is None else importances
        locked = np.zeros(genotypes.shape, bool) if locked is None else locked
        self._shrink_designs(genotypes, limits, importances * np.where(locked, LOCKED_PENALTY, 1))
        genotypes[~self.active(genotypes)] = 0  # so that a narrow block can fill the remainder
        self._grow_designs(genotypes, limits, np.where(locked, 0, importances))
        return genotypes

    def _shrink_designs(self, genotypes: Genotypes, limits: Floats, importances: Floats) -> None:
        rows = np.arange(len(genotypes))
        while len(rows := rows[(self.compute_costs(genotypes[rows]) > limits[rows]).any(axis=1)]):
            errors, costs = self._estimate_steps(genotypes[rows], limits[rows], -1)
            ratios = np.full(costs.shape, np.inf)
            np.divide(errors * importances[rows], costs, out=ratios, where=costs > 0)
            can_shrink = np.isfinite(ratios).any(axis=1)
            rows = rows[can_shrink]
            genotypes[rows, ratios.argmin(axis=1)[can_shrink]] -= 1

    def _grow_designs(self, genotypes: Genotypes, limits: Floats, importances: Floats) -> None:
        rows = np.arange(len(genotypes))
        while len(rows):
            errors, costs = self._estimate_steps(genotypes[rows], limits[rows], 1)
            slack = 1 - (self.compute_costs(genotypes[rows]) / limits[rows]).max(axis=1)
            is_possible = (genotypes[rows] < self.full_genotype) & self.active(genotypes[rows])
            is_possible &= (costs <= slack[:, None] + 1e-12) & (importances[rows] > 0)
            ratios = np.where(is_possible, errors * importances[rows] / (costs + 1e-12), -1)
            can_grow = is_possible.any(axis=1)
            rows, genes = rows[can_grow], ratios.argmax(axis=1)[can_grow]
            genotypes[rows, genes] += 1
            # The estimate covers one limit, and is linear.
            exceeds = (self.compute_costs(genotypes[rows]) > limits[rows]).any(axis=1)
            genotypes[rows[exceeds], genes[exceeds]] -= 1
            importances[rows[exceeds], genes[exceeds]] = 0

    def _estimate_steps(
        self, genotypes: Genotypes, limits: Floats, step: int
    ) -> tuple[Floats, Floats]:
        """Return how much moving each gene by `step` changes the error, and the cost as a fraction
        of the tightest limit. Both are absolute values."""
        gene_indices = np.arange(len(self.genes))
        neighbors = np.clip(genotypes + step, 0, self.full_genotype)
        loads = self.compute_costs(genotypes) / limits
        weights = (loads == loads.max(axis=1, keepdims=True)) / limits
        fractions = self.get_fractions(genotypes)
        gradients = self.cost_model.compute_gradients(fractions, weights)
        costs = gradients * np.abs(self.get_fractions(neighbors) - fractions)
        current = self._errors[gene_indices, genotypes]
        errors = np.abs(self._errors[gene_indices, neighbors] - current)
        # Removing a block also removes the error of the widths inside it.
        return np.maximum(errors - current @ self._children, 0.05 * errors) + 1e-30, costs


def list_widths(unit_count: int, multiple: int, min_width: int, max_count: int) -> list[int]:
    """List at most about `max_count` evenly spaced multiples, and the full width."""
    step = multiple * math.ceil(unit_count / multiple / max_count)
    return [*(width for width in range(step, unit_count, step) if width >= min_width), unit_count]


def _pad_rows(rows: Sequence[Any]) -> Floats:
    length = max(map(len, rows))
    return np.array([np.pad(row, (0, length - len(row)), "edge") for row in rows], float)
