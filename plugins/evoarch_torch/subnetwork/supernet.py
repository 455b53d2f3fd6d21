"""The full model with the statistics from which any sub-network inherits its weights."""

from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from evoarch_torch.complexity import disable_fused_transformer
from evoarch_torch.model_inputs import list_tensors
from evoarch_torch.subnetwork.batch_norm import BatchNormEstimator
from evoarch_torch.subnetwork.calibration import BATCH_SIZE, Calibration
from evoarch_torch.subnetwork.covariance import InputCovariance
from evoarch_torch.subnetwork.layers import is_linear, set_tensor
from evoarch_torch.subnetwork.models import copy_shared_parameters
from evoarch_torch.subnetwork.plan import (
    Block,
    Member,
    Plan,
    UnitGroup,
    create_plan,
    delete_layers,
    resize_model,
)
from evoarch_torch.subnetwork.pretrained_config import get_config_changes
from evoarch_torch.subnetwork.ranking import rank_units
from evoarch_torch.subnetwork.refinement import Refinement
from evoarch_torch.subnetwork.regression import Regression, use_full_precision
from evoarch_torch.subnetwork.sensitivity import estimate_output_scales
from evoarch_torch.subnetwork.structure import Structure

GRADIENT_SAMPLE_COUNT, GRADIENT_BATCH_SIZE = 64, 4
BATCH_NORM_SAMPLE_COUNT = 64
MEAN_SAMPLE_COUNT = 128
"""Enough if only blocks are removed, which needs means but no covariances."""


class Supernet:
    """Builds sub-networks of `model`. All statistics are collected once, in the constructor."""

    def __init__(self, model: nn.Module, structure: Structure, calibration: Calibration) -> None:
        self.model, self.structure, self._batches = model, structure, calibration.batches
        self._regressions: dict[str, Regression] = {}
        self._branch_sums: dict[str, tuple[Tensor, int]] = {}
        """The sum and the count of the output vectors of each removable branch."""

        with disable_fused_transformer(), use_full_precision(), torch.no_grad():
            self._collect_statistics(calibration)
            self._orders = {
                group: rank_units(group, self._regressions) for group in structure.groups
            }
            self._factorize_regressions()
        batches = calibration.take_batches(BATCH_NORM_SAMPLE_COUNT, BATCH_NORM_SAMPLE_COUNT)
        self._batch_norm = BatchNormEstimator(model, batches[0])

    @property
    def byte_count(self) -> int:
        """The memory that the statistics take."""
        return sum(regression.byte_count for regression in self._regressions.values())

    def create_plan(self, widths: dict[UnitGroup, int], removed: Iterable[Block] = ()) -> Plan:
        """Plan to keep the most important units of each group, and to remove some blocks."""
        kept_units = {group: self._orders[group][:width] for group, width in widths.items()}
        plan = create_plan(kept_units, removed)
        plan.config = get_config_changes(self.structure.config_bindings, widths, plan) or {}
        return plan

    @torch.no_grad()
    def build_model(self, plan: Plan, shares_memory: bool = False) -> nn.Module:
        """Build a sub-network. With `shares_memory`, its unchanged weights are the full model's."""
        model = resize_model(self.model, plan)
        self._inherit_weights(model, plan)
        if plan.is_refined:
            names, norms = self.structure.adjustable_layers, self.structure.following_norms
            refinement = Refinement(self.model, model, plan, names, norms)
            delete_layers(model, plan)
            refinement.refit_layers(self._batches)
        elif plan.deleted:  # only transformers, which have no batch norm
            delete_layers(model, plan)
        else:
            self._batch_norm.update_statistics(model, plan)
        if not shares_memory:
            copy_shared_parameters(model, self.model)
        return model

    def _inherit_weights(self, model: nn.Module, plan: Plan) -> None:
        """Refit the layers that lost inputs, and set the constants of the removed branches."""
        for name, regression in self._regressions.items():
            if (name, "input") in plan.indices and not plan.is_removed(name):
                norm_name = self.structure.following_norms.get(name)
                regression.refit_layer(
                    model.get_submodule(name),
                    plan.indices[name, "input"],
                    plan.indices.get((name, "output")),
                    norm_name and model.get_submodule(norm_name),
                )
        for name, stub in plan.stubs.items():
            if name in self._branch_sums:
                total, count = self._branch_sums[name]
                mean = total[plan.indices.get((stub.last_layer, "output"), slice(None))] / count
                module = model.get_submodule(name)
                set_tensor(module, "bias", mean.reshape(module.bias.shape))

    def compute_error_curve(self, group: UnitGroup) -> Tensor:
        """Return the consumers' reconstruction error for each width from 0 to the full one."""
        errors = torch.zeros(group.unit_count + 1)
        for member in group.consumers:
            if regression := self._regressions.get(member.name):
                columns = regression.inputs.get_columns(member.indices[self._orders[group]])
                errors[:-1] += regression.compute_column_errors()[columns].sum(1)
        return errors.flip(0).cumsum(0).flip(0)

    def _collect_statistics(self, calibration: Calibration) -> None:
        model, batches = self.model, calibration.batches
        consumers: dict[str, list[int]] = {}
        for group in self.structure.groups:
            for member in group.consumers:
                size = _get_flattened_size(model, group, member)
                consumers.setdefault(member.name, []).append(size)
        if consumers:
            gradient_batches = calibration.take_batches(GRADIENT_SAMPLE_COUNT, GRADIENT_BATCH_SIZE)
            scales = estimate_output_scales(model, consumers, gradient_batches)
        else:
            batches = calibration.take_batches(MEAN_SAMPLE_COUNT, BATCH_SIZE)
        covariances = {
            name: InputCovariance(model.get_submodule(name), min(sizes), len(batches))
            for name, sizes in consumers.items()
        }
        hooks: dict[tuple[str, str], Any] = {
            (name, "input"): covariance.add_batch for name, covariance in covariances.items()
        }
        for block in self.structure.blocks:
            for name, stub in block.stubs.items():
                if stub.last_layer:
                    hooks[name, "output"] = partial(self._add_branch_output, name, stub.channel_dim)
        with ExitStack() as stack:
            for (name, _), hook in hooks.items():
                stack.enter_context(model.get_submodule(name).register_forward_hook(hook))
            for batch in batches:
                batch.map_tensors(torch.clone).run_model(model)
        for name, covariance in covariances.items():
            if covariance.row_count:
                layer = model.get_submodule(name)
                has_offset = layer.bias is not None or name in self.structure.following_norms
                has_offset &= not getattr(layer, "transposed", False)
                self._regressions[name] = Regression(
                    name, layer, covariance, scales[name], has_offset
                )

    def _add_branch_output(self, name: str, channel_dim: int, *call: Any) -> None:
        rows = list_tensors(call[-1])[0].float().movedim(channel_dim, -1)
        rows = rows.reshape(-1, rows.shape[-1])
        total, count = self._branch_sums.get(name, (0.0, 0))
        self._branch_sums[name] = (rows.sum(0) + total, count + len(rows))

    def _factorize_regressions(self) -> None:
        priorities = {
            name: torch.full((len(regression.covariance),), -1.0)
            for name, regression in self._regressions.items()
        }
        for group, order in self._orders.items():
            ranks = torch.arange(group.unit_count)[:, None] / group.unit_count
            for member in group.consumers:
                if regression := self._regressions.get(member.name):
                    columns = regression.inputs.get_columns(member.indices[order])
                    priorities[member.name][columns] = ranks
        for name, regression in self._regressions.items():
            regression.factorize(priorities[name])


def _get_flattened_size(model: nn.Module, group: UnitGroup, member: Member) -> int:
    """Return the size of the feature map that a linear layer reads for each channel, or 1."""
    indices = member.indices
    is_flattened = (
        group.unit_name == "channels"
        and is_linear(model.get_submodule(member.name))
        and torch.equal(indices.flatten(), torch.arange(member.size))
    )
    return indices.shape[1] if is_flattened else 1
