"""The mutation that moves size from one layer to another."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from evoarch import Floats, Genotypes, Mask, Mutation, Rng, Space, UserError, option
from evoarch_torch.subnetwork.space import SubnetworkSpace

SIZE_STEP, LATENCY_STEP = 0.15, 0.02
"""The log-normal deviation of an offspring's size objective, and of its predicted latency."""


@dataclass
class SizeTransfer(Mutation):
    """Grows one part of a sub-network and shrinks another, so that it stays on its limits."""

    step: float = option(0.2, "the typical change of a width, as a fraction of it", low=0.001)
    candidates: int = option(
        4, "transfers to draw; the one with the least estimated error is used", low=1, high=1000
    )

    if TYPE_CHECKING:
        space: SubnetworkSpace = field(init=False)

    def setup(self, space: Space) -> None:
        if not isinstance(space, SubnetworkSpace):
            raise UserError("mutation=size_transfer needs problem=subnetwork.")
        super().setup(space)

    def __call__(self, genotypes: Genotypes, rng: Rng) -> Genotypes:
        space = self.space
        # A block that is restored gets medium widths.
        parents = np.where(space.active(genotypes), genotypes, space.sizes // 2)
        parents = parents.repeat(self.candidates, axis=0)
        limits = self._draw_limits(genotypes, rng).repeat(self.candidates, axis=0)
        can_grow = (parents < space.full_genotype) & space.active(parents)
        can_shrink = (parents > 0) & space.active(parents)
        receivers = _choose_entries(can_grow, rng)
        donors = _choose_entries(can_shrink & ~receivers, rng)
        # One of the two takes a random step, and the other compensates for it.
        grows = rng.random((len(parents), 1)) < 0.5
        leaders = np.where(grows, receivers, donors)
        steps = np.ceil((parents + 1) * self.step * rng.uniform(0.3, 1.7, parents.shape))
        offspring = parents + (leaders * np.where(grows, steps, -steps)).astype(parents.dtype)
        offspring = np.clip(offspring, 0, space.full_genotype)
        importances = rng.lognormal(0, 0.5, parents.shape)
        importances *= np.where(receivers, 4, np.where(donors, 1 / 4, 1))
        offspring = space.fit_to_limits(offspring, limits, importances, leaders)
        errors = space.get_errors(offspring).sum(axis=1)
        errors[space.keys(offspring) == space.keys(parents)] = np.inf
        best = errors.reshape(-1, self.candidates).argmin(axis=1)
        return offspring.reshape(len(genotypes), self.candidates, -1)[np.arange(len(best)), best]

    def _draw_limits(self, parents: Genotypes, rng: Rng) -> Floats:
        """Exact limits stay fixed. Size objectives and the predicted latency vary around the
        parent's, so that selection corrects the prediction's error."""
        space, metrics = self.space, np.array(self.space.cost_model.metrics)
        is_objective = np.isin(metrics, space.size_objectives)
        is_predicted = (metrics == "latency") & np.isfinite(space.limits)
        noise = rng.normal(size=(len(parents), 1)) * np.where(is_objective, SIZE_STEP, LATENCY_STEP)
        varied = space.compute_costs(parents) * np.exp(noise)
        varied = np.where(is_predicted, varied, np.minimum(varied, space.limits))
        return np.where(is_objective | is_predicted, varied, space.limits)


def _choose_entries(allowed: Mask, rng: Rng) -> Mask:
    """Choose one allowed entry in each row that has any."""
    scores = rng.random(allowed.shape) * allowed
    return allowed & (scores == scores.max(axis=1, keepdims=True))
