"""Initializes inserted layers so that the model computes almost what it did without them.

A layer on the main path must pass its input on, whereas a residual branch must add nothing. Which
is which is found by experiment on the first batch, since a `forward` method can be any code.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from evoarch_torch.complexity import disable_fused_transformer
from evoarch_torch.model_inputs import ModelInputs, list_tensors

CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)
RANDOM_FRACTION = 0.01
"""The part of its random initialization that a layer keeps, so that no unit is left dead."""


def initialize_near_identity(model: nn.Module, inserted: Sequence[nn.Module]) -> None:
    """Initialize the `inserted` modules of `model` just before its next call."""
    layers = [module for module in inserted if _list_parameters(module)]

    def initialize_once(module: nn.Module, args: Any, kwargs: Any) -> None:
        if module is model:  # a deep copy has this hook too
            handle.remove()
            with ExitStack() as stack, torch.no_grad(), disable_fused_transformer():
                for descendant in model.modules():
                    stack.callback(setattr, descendant, "training", descendant.training)
                    descendant.training = False
                _initialize_layers(model, layers, ModelInputs(args, kwargs))
            torch.clear_autocast_cache()

    if layers:
        handle = model.register_forward_pre_hook(initialize_once, with_kwargs=True)


def _initialize_layers(model: nn.Module, layers: list[nn.Module], inputs: ModelInputs) -> None:
    """Zero each layer in turn, the last first, and see whether the input still has an effect."""
    first_ids = [id(tensor) for tensor in list_tensors(inputs)[:1]]
    other_inputs = inputs.map_tensors(lambda x: x.roll(1) if id(x) in first_ids else x)
    call_order = _list_calls(model, inputs)
    branch_ends: list[tuple[Tensor, Tensor]] = []
    main_path_norms = []
    for layer in (layer for layer in reversed(call_order) if layer in layers):
        outputs_before = _run_model(model, inputs)
        originals = [(parameter, parameter.clone()) for parameter in _list_parameters(layer)]
        for parameter, _ in originals:
            parameter.zero_()
        outputs = _run_model(model, inputs)
        is_bypassed = not _are_equal(outputs, _run_model(model, other_inputs))
        if is_bypassed and not _are_equal(outputs, outputs_before):
            branch_ends += originals
            continue
        for parameter, original in originals:
            parameter.copy_(original)
        if not is_bypassed and isinstance(layer, BATCH_NORMS):
            main_path_norms.append(layer)
        elif not is_bypassed:
            _set_identity_weights(layer, is_outer=layer in (call_order[0], call_order[-1]))
    for parameter, original in branch_ends:
        parameter.copy_(RANDOM_FRACTION * original)
    with ExitStack() as stack:
        for layer in main_path_norms:
            stack.enter_context(layer.register_forward_pre_hook(_cancel_normalization))
        _run_model(model, inputs)


def _list_parameters(module: nn.Module) -> list[Tensor]:
    candidates = (getattr(module, name, None) for name in ("weight", "bias"))
    return [x for x in candidates if isinstance(x, nn.Parameter) and not nn.parameter.is_lazy(x)]


def _list_calls(model: nn.Module, inputs: ModelInputs) -> list[nn.Module]:
    """List the layers with weights in the order in which they first run."""
    calls: list[nn.Module] = []

    def record_call(module: nn.Module, *_: Any) -> None:
        # Attention uses the weights of its output projection without calling that module.
        calls.append(module.out_proj if isinstance(module, nn.MultiheadAttention) else module)

    with ExitStack() as stack:
        for module in model.modules():
            stack.enter_context(module.register_forward_hook(record_call))
        _run_model(model, inputs)
    return [module for module in dict.fromkeys(calls) if _list_parameters(module)]


def _run_model(model: nn.Module, inputs: ModelInputs) -> list[Tensor]:
    torch.clear_autocast_cache()  # it holds casts of the weights from before they changed
    return list_tensors(inputs.map_tensors(torch.clone).run_model(model))


def _are_equal(first: list[Tensor], second: list[Tensor]) -> bool:
    return all(map(torch.equal, first, second))


def _set_identity_weights(layer: nn.Module, is_outer: bool) -> None:
    """Pass each input on. Surplus outputs stay random, as does a resizing first or last layer."""
    if not isinstance(layer, (nn.Linear, *CONVOLUTIONS)):
        return
    weight, group_count = layer.weight, getattr(layer, "groups", 1)
    if is_outer and weight.shape[0] != weight.shape[1] * group_count:
        return
    identity = torch.empty_like(weight)
    nn.init.eye_(identity) if weight.ndim == 2 else nn.init.dirac_(identity, group_count)
    rows = identity.flatten(1).any(1)
    for parameter in _list_parameters(layer):
        parameter[rows] *= RANDOM_FRACTION
    weight += identity


def _cancel_normalization(layer: Any, args: tuple[Tensor, ...]) -> None:
    """Set a batch norm's scale and shift to the statistics that it removes from this batch."""
    values = args[0].float().transpose(0, 1).flatten(1)
    variance, mean = torch.var_mean(values, dim=1, correction=0)
    variance = torch.where(variance > 0, variance, 1)
    layer.weight.copy_((variance + layer.eps).sqrt())
    layer.bias.copy_(mean)
    if layer.track_running_stats:
        layer.running_mean.copy_(mean)
        layer.running_var.copy_(variance)
