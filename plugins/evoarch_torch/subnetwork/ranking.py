"""The importance order of a group's units, by greedy backward elimination.

Each step removes the unit whose consumers can best reconstruct their outputs from the remaining
inputs. This is the structured form of the Optimal Brain Surgeon (Hassibi and Stork, 1993).
"""

from typing import NamedTuple

import torch
from torch import Tensor

from evoarch_torch.subnetwork.plan import UnitGroup
from evoarch_torch.subnetwork.regression import Regression

ROUND_COUNT = 24
"""The full matrices are updated this often. In between, only a shortlist of units is."""


class Reconstruction(NamedTuple):
    """One consumer's least-squares problem, restricted to the remaining units."""

    weight: Tensor
    """As (outputs, units, columns per unit)."""

    precision: Tensor
    """The inverse covariance, as (units, columns per unit, units, columns per unit)."""

    def compute_removal_errors(self) -> Tensor:
        """Return the squared error that removing each unit alone would add."""
        blocks = self.precision.diagonal(dim1=0, dim2=2).permute(2, 0, 1)
        if blocks.shape[1] == 1:
            return self.weight.square().sum((0, 2)) / blocks.flatten().abs()
        weight = self.weight.permute(1, 2, 0)
        return (torch.linalg.inv_ex(blocks)[0] * (weight @ weight.mT)).sum((1, 2)).abs()

    def select_units(self, units: Tensor) -> "Reconstruction":
        """Return the problem in which only `units` are candidates for removal."""
        precision = self.precision.index_select(0, units).index_select(2, units)
        return Reconstruction(self.weight.index_select(1, units), precision)

    def remove_units(self, removed: Tensor, kept: Tensor) -> "Reconstruction":
        """Return the problem after the optimal compensation for the `removed` units."""
        rows = self.precision.index_select(0, removed).flatten(0, 1)
        pivot, coupling = rows[:, removed].flatten(1), rows[:, kept].flatten(1)
        update = torch.linalg.solve_ex(pivot, coupling)[0]
        result = self.select_units(kept)
        result.weight.flatten(1).addmm_(self.weight[:, removed].flatten(1), update, alpha=-1)
        result.precision.view(update.shape[1], -1).addmm_(coupling.T, update, alpha=-1)
        return result


def rank_units(group: UnitGroup, regressions: dict[str, Regression]) -> Tensor:
    """Return the indices of a group's units, the most important one first."""
    problems = [
        _create_reconstruction(regressions[member.name], member.indices)
        for member in group.consumers
        if member.name in regressions
    ]
    if not problems:
        return group.balance_order(torch.arange(group.unit_count))
    step = max(1, group.unit_count // ROUND_COUNT)
    remaining = torch.arange(group.unit_count, device=problems[0].weight.device)
    removed_units = []
    while len(remaining) > 1:
        shortlist = _sum_errors(problems).argsort()[: 2 * step]
        candidates = [problem.select_units(shortlist) for problem in problems]
        removed = shortlist[_eliminate_units(candidates, min(step, len(remaining) - 1))]
        problems, kept = _remove_units(problems, removed)
        removed_units.append(remaining[removed])
        remaining = remaining[kept]
    return group.balance_order(torch.cat([*removed_units, remaining]).flip(0).cpu())


def _eliminate_units(problems: list[Reconstruction], count: int) -> Tensor:
    """Remove `count` units one at a time, so that two duplicates are never removed together."""
    weight = problems[0].weight
    remaining, removed_units = torch.arange(weight.shape[1], device=weight.device), []
    for _ in range(count):
        removed = _sum_errors(problems).argmin(keepdim=True)
        problems, kept = _remove_units(problems, removed)
        removed_units.append(remaining[removed])
        remaining = remaining[kept]
    return torch.cat(removed_units)


def _sum_errors(problems: list[Reconstruction]) -> Tensor:
    return torch.stack([problem.compute_removal_errors() for problem in problems]).sum(0)


def _remove_units(
    problems: list[Reconstruction], removed: Tensor
) -> tuple[list[Reconstruction], Tensor]:
    is_removed = removed.new_zeros(problems[0].weight.shape[1]).index_fill_(0, removed, 1)
    kept = is_removed.argsort(stable=True)[: -len(removed)]
    return [problem.remove_units(removed, kept) for problem in problems], kept


def _create_reconstruction(regression: Regression, indices: Tensor) -> Reconstruction:
    covariance = regression.covariance
    columns = regression.inputs.get_columns(indices).to(covariance.device)
    deviations = covariance.diagonal().sqrt()  # standardized columns keep float32 accurate
    correlation = covariance / deviations / deviations[:, None]
    precision = torch.cholesky_inverse(torch.linalg.cholesky(correlation))
    weight = regression.weight_matrix * deviations * regression.row_scales
    return Reconstruction(weight[:, columns], precision[columns][:, :, columns])
