"""Re-estimating batch-norm statistics in one forward pass."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from evoarch_torch.model_inputs import ModelInputs
from evoarch_torch.subnetwork.layers import BATCH_NORMS, move_indices
from evoarch_torch.subnetwork.plan import Plan


class BatchNormEstimator:
    """Shifts each running statistic by as much as it differs between the sub-network and the full
    model on the same batch. Most sampling noise cancels, so one small batch is enough."""

    def __init__(self, model: nn.Module, batch: ModelInputs) -> None:
        self._model, self._batch = model, batch
        self._full_moments: dict[str, tuple[Tensor, Tensor]] = {}
        self._run_with_hooks(model, self._record_moments)

    def update_statistics(self, model: nn.Module, plan: Plan) -> None:
        """Update the batch norms of the sub-network `model` in place."""
        updated: set[str] = set()

        def update_norm(name: str, norm: Any, args: tuple[Tensor, ...]) -> None:
            if name in updated or name not in self._full_moments:
                return
            updated.add(name)
            kept = plan.indices.get((name, "output"))
            kept = slice(None) if kept is None else move_indices(kept, args[0])
            full_variance, full_mean = (moment[kept] for moment in self._full_moments[name])
            variance, mean = _compute_moments(args[0])
            sampling_error = self._model.get_submodule(name).running_mean[kept] - full_mean
            floor = 1e-3 * norm.running_var.float() + norm.eps
            ratio = (variance + floor) / (full_variance + floor)
            norm.running_mean.copy_(mean + sampling_error * ratio.sqrt())
            norm.running_var.mul_(ratio)

        self._run_with_hooks(model, update_norm)

    def _record_moments(self, name: str, _: nn.Module, args: tuple[Tensor, ...]) -> None:
        if args[0].numel() > args[0].shape[1]:
            self._full_moments.setdefault(name, _compute_moments(args[0]))

    @torch.no_grad()
    def _run_with_hooks(self, model: nn.Module, hook: Callable[..., None]) -> None:
        with ExitStack() as stack:
            handles = [
                stack.enter_context(module.register_forward_pre_hook(partial(hook, name)))
                for name, module in model.named_modules()
                if isinstance(module, BATCH_NORMS) and module.running_mean is not None
            ]
            if handles:
                self._batch.map_tensors(torch.clone).run_model(model)


def _compute_moments(inputs: Tensor) -> tuple[Tensor, Tensor]:
    """Return each channel's variance and mean. `torch.var_mean` is several times slower."""
    mean, variance = torch.batch_norm_update_stats(inputs.float(), None, None, 0.0)
    return variance, mean
