"""The sequential refit, which also corrects the errors that accumulate from layer to layer.

The ordinary refit assumes that a layer's remaining inputs are those of the full model. Here the
sub-network runs on the calibration data. Each layer regresses the full model's output on the
inputs that it actually receives, and passes its corrected output on.
"""

from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from evoarch_torch.complexity import disable_fused_transformer
from evoarch_torch.model_inputs import ModelInputs
from evoarch_torch.subnetwork import layers
from evoarch_torch.subnetwork.covariance import MAX_PATCH_SIZE, unfold_patches
from evoarch_torch.subnetwork.plan import Plan
from evoarch_torch.subnetwork.regression import use_full_precision

PRIOR_ROWS_PER_COLUMN = 0.3
"""The ridge penalty towards the ordinary refit, in rows of data for each input column."""

MAX_LINEAR_SIZE = 16_384
"""Larger layers, such as those that predict a vocabulary, keep their weights."""

MAX_ROWS_PER_BATCH = 1024


class OnlineRegression:
    """Ridge regression of one layer's output error on its inputs.

    Each batch is weighted by its number, because later inputs come from more refined layers.
    """

    def __init__(self, layer: Any, norm: Any, full_norm_mean: Tensor | None) -> None:
        """Without a bias, the constant term goes into the running mean of the following `norm`."""
        self._layer, self._norm, self._full_norm_mean = layer, norm, full_norm_mean
        self._has_offset = layer.bias is not None or norm is not None
        self._initial = layers.get_dense_weight(layer)
        output_count, column_count = self._initial.flatten(1).shape
        create_zeros = partial(torch.zeros, device=self._initial.device, dtype=torch.float32)
        self._gram = create_zeros(column_count, column_count)
        self._cross = create_zeros(column_count, output_count)
        self._row_sum, self._error_sum = create_zeros(column_count), create_zeros(output_count)
        self._batch_count = self._weight_sum = self.row_count = 0
        self._generator = torch.Generator().manual_seed(0)

    def add_batch(self, inputs: Tensor, targets: Tensor) -> None:
        """Add the layer's inputs in the sub-network, and its outputs in the full model."""
        if layers.is_linear(self._layer):
            grid = inputs.shape[:-1]
        else:
            inputs = unfold_patches(self._layer, inputs).movedim(1, targets.ndim - 1)
            grid, targets = inputs.shape[: targets.ndim - 1], targets.movedim(1, -1)
        if grid != targets.shape[:-1] or not grid.numel():  # data-dependent shapes have diverged
            return
        chosen = torch.randperm(grid.numel(), generator=self._generator)[:MAX_ROWS_PER_BATCH]
        indices = tuple(layers.move_indices(x, inputs) for x in torch.unravel_index(chosen, grid))
        rows = inputs[indices].reshape(len(chosen), -1).float()
        errors = targets[indices].float() - rows @ self._initial.flatten(1).float().T
        if not self.row_count:
            self._shift = rows.mean(0) * self._has_offset
        rows -= self._shift
        weight = self._batch_count = self._batch_count + 1
        self._gram.addmm_(rows.T, rows, alpha=weight)
        self._cross.addmm_(rows.T, errors, alpha=weight)
        self._row_sum.add_(rows.sum(0), alpha=weight)
        self._error_sum.add_(errors.sum(0), alpha=weight)
        self._weight_sum += weight * len(rows)
        self.row_count += len(rows)

    def update_layer(self) -> None:
        """Solve for the weight and the constant term."""
        gram, cross, mean, error_mean = (
            total / self._weight_sum
            for total in (self._gram, self._cross, self._row_sum, self._error_sum)
        )
        if self._has_offset:
            gram.addr_(mean, mean, alpha=-1)
            cross.addr_(mean, error_mean, alpha=-1)
        variances = gram.diagonal()
        damping = 1e-3 + PRIOR_ROWS_PER_COLUMN * len(gram) / self.row_count
        variances += damping * (variances + 1e-2 * variances.mean()) + 1e-20
        correction = torch.cholesky_solve(cross, torch.linalg.cholesky_ex(gram)[0]).T
        weight = self._initial + correction.reshape(self._initial.shape)
        layers.set_dense_weight(self._layer, weight)
        offset = error_mean - correction @ (mean + self._shift)
        if self._layer.bias is not None:
            layers.set_tensor(self._layer, "bias", offset)
        elif self._norm is not None:
            layers.set_tensor(self._norm, "running_mean", self._full_norm_mean - offset)


def is_refinable(layer: Any) -> bool:
    """Return whether `layer` is an ungrouped, unmodified projection of a tractable size."""
    if not layers.is_projection(layer) or not isinstance(layer.weight, nn.Parameter):
        return False
    if type(layer).forward is nn.Linear.forward or layers.is_transposed_linear(layer):
        return max(layer.weight.shape) <= MAX_LINEAR_SIZE
    is_standard = any(type(layer).forward is cls.forward for cls in layers.CONVOLUTIONS)
    return (
        is_standard
        and not layer.transposed
        and layer.groups == 1
        and layer.weight[0].numel() <= MAX_PATCH_SIZE
    )


class Refinement:
    """Refits the layers of one sub-network in place. Create it before any layer is deleted."""

    def __init__(
        self,
        full_model: nn.Module,
        model: nn.Module,
        plan: Plan,
        layer_names: list[str],
        following_norms: dict[str, str],
    ) -> None:
        self._full_model, self._model, self._plan = full_model, model, plan
        self._layers = {
            name: model.get_submodule(name)
            for name in layer_names
            if not plan.is_removed(name) and is_refinable(model.get_submodule(name))
        }
        self._regressions = {}
        for name, layer in self._layers.items():
            norm = full_mean = None
            if norm_name := following_norms.get(name):
                norm = model.get_submodule(norm_name)
                kept = plan.indices.get((norm_name, "output"), slice(None))
                full_mean = full_model.get_submodule(norm_name).running_mean[kept]
            self._regressions[name] = OnlineRegression(layer, norm, full_mean)
        self._targets: dict[str, list[Tensor]] = defaultdict(list)

    @torch.no_grad()
    def refit_layers(self, batches: list[ModelInputs]) -> None:
        """Run both models on each batch. Only one batch's activations are held at a time."""
        with ExitStack() as stack, disable_fused_transformer(), use_full_precision():
            for name, layer in self._layers.items():
                full_layer = self._full_model.get_submodule(name)
                record, refit = partial(self._record_target, name), partial(self._refit_layer, name)
                stack.enter_context(full_layer.register_forward_hook(record))
                stack.enter_context(layer.register_forward_pre_hook(refit))
            for batch in batches:
                self._targets.clear()
                for model in (self._full_model, self._model):
                    batch.map_tensors(torch.clone).run_model(model)

    def _record_target(self, name: str, layer: nn.Module, _: Any, output: Tensor) -> None:
        kept = self._plan.indices.get((name, "output"))
        if kept is None:
            self._targets[name].append(output.clone())  # the next operation may be in place
        else:
            dim = layers.get_channel_dim(layer)
            self._targets[name].append(output.index_select(dim, layers.move_indices(kept, output)))

    def _refit_layer(self, name: str, _: nn.Module, args: tuple[Tensor, ...]) -> None:
        regression = self._regressions[name]
        if args and self._targets[name]:
            regression.add_batch(args[0], self._targets[name].pop(0))
        # Solving less often lets a layer compensate for errors that earlier layers then correct.
        if regression.row_count:
            regression.update_layer()
