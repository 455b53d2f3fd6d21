"""How strongly errors inside a model change its output."""

from collections.abc import Iterable
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from evoarch_torch.model_inputs import ModelInputs
from evoarch_torch.subnetwork.calibration import get_main_output
from evoarch_torch.subnetwork.layers import get_axis_size, get_channel_dim

MIN_VOCABULARY_SIZE = 50
"""Outputs with at least this many entries in the last dimension are compared as logits."""

SCALE_FLOOR = 0.1
"""The fraction of a layer's mean sensitivity that each of its channels has at least."""


class DivergenceMeter:
    """Measures the distance of a model's output from the full model's: the Kullback-Leibler
    divergence for logits over a vocabulary, and otherwise the mean squared error."""

    def __init__(self, model: nn.Module, batches: list[ModelInputs]) -> None:
        self._batches = batches
        self._references = [
            output.log_softmax(-1).half() if _has_vocabulary(output) else output
            for output in map(partial(_compute_output, model), batches)
        ]

    def measure_divergence(self, model: nn.Module) -> float:
        """Return the mean divergence of `model` over the batches."""
        total = 0.0
        for batch, reference in zip(self._batches, self._references, strict=True):
            output = _compute_output(model, batch)
            if output.shape != reference.shape:  # such as a varying number of detections
                total += float(reference.float().square().mean())
            elif _has_vocabulary(output):
                expected = reference.float().log_softmax(-1)
                summands = output.log_softmax(-1).neg_().add_(expected).mul_(expected.exp_())
                total += float(summands.nansum(-1).mean())
            else:
                total += float(functional.mse_loss(output, reference))
        return total / len(self._batches)


@torch.enable_grad()
def estimate_output_scales(
    model: nn.Module, names: Iterable[str], batches: list[ModelInputs]
) -> dict[str, Tensor]:
    """Estimate the root of the divergence's curvature for each output channel of each layer.

    It is the root mean square of the gradient of a random projection of the model's output.
    """
    layers = {name: model.get_submodule(name) for name in names}
    totals = {
        name: torch.zeros(get_axis_size(layer, "output"), device=layer.weight.device)
        for name, layer in layers.items()
    }
    probes: list[tuple[str, Tensor]] = []

    def add_probe(name: str, _: nn.Module, __: Any, output: Tensor) -> Tensor:
        probes.append((name, output.new_zeros(()).expand_as(output).requires_grad_()))
        return output + probes[-1][1]

    generator = torch.Generator().manual_seed(0)
    # A model whose backward pass fails, as after some in-place operations, gets equal scales.
    with ExitStack() as stack, suppress(RuntimeError):
        for name, layer in layers.items():
            stack.enter_context(layer.register_forward_hook(partial(add_probe, name)))
        for batch in batches:
            output = get_main_output(batch.map_tensors(torch.clone).run_model(model))
            if probes and output.requires_grad:
                direction = _sample_direction(output.detach(), generator)
                tensors = [probe for _, probe in probes]
                gradients = torch.autograd.grad(output, tensors, direction, materialize_grads=True)
                for (name, _), gradient in zip(probes, gradients, strict=True):
                    rows = gradient.float().movedim(get_channel_dim(layers[name]), -1)
                    totals[name] += rows.reshape(-1, len(totals[name])).square().sum(0)
            probes.clear()
    for total in totals.values():
        total.nan_to_num_(0.0, 0.0).add_(SCALE_FLOOR * total.mean() + 1e-20).sqrt_()
    return totals


def _sample_direction(output: Tensor, generator: torch.Generator) -> Tensor:
    """Sample a vector whose covariance is the Hessian of the divergence."""
    noise = torch.randn(output.shape, generator=generator).to(output.device)
    if not _has_vocabulary(output):
        return noise
    probabilities = output.softmax(-1)
    noise *= probabilities.sqrt()
    return noise - probabilities * noise.sum(-1, keepdim=True)


def _has_vocabulary(output: Tensor) -> bool:
    return output.ndim in (2, 3) and output.shape[-1] >= MIN_VOCABULARY_SIZE


@torch.no_grad()
def _compute_output(model: nn.Module, batch: ModelInputs) -> Tensor:
    return get_main_output(batch.map_tensors(torch.clone).run_model(model))
