"""The size of a design, computed from its model without allocating the weights."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from evoarch_torch.complexity import count_macs, count_parameters
from evoarch_torch.model_inputs import ModelInputs, to_model_inputs

ModelBuilder = Callable[[dict[str, Any]], nn.Module]


def describe_model(
    build_model: ModelBuilder, example_inputs: Any
) -> Callable[[dict[str, Any]], dict[str, int]]:
    """Create a `describe` function that gives each design's `params` and `macs`.

    The model is built on PyTorch's meta device. One that cannot run there, because its control
    flow depends on values, is built on the CPU instead, and run on zeros.

    Args:
        build_model: A function from a design to its model.
        example_inputs: A tensor, a tuple of positional arguments or a dict of keyword arguments.
            Only shapes and dtypes are used. MACs are counted for this entire batch.
    """
    inputs = to_model_inputs(example_inputs).map_tensors(_create_zeros_view)
    return functools.partial(_describe_design, build_model, inputs)


def _create_zeros_view(tensor: Tensor) -> Tensor:
    """Drop the values, so that a random batch is no changed input when a search is resumed."""
    return torch.zeros((), dtype=tensor.dtype).expand(tensor.shape)


def _describe_design(
    build_model: ModelBuilder, inputs: ModelInputs, design: dict[str, Any]
) -> dict[str, int]:
    try:
        return _measure_model(build_model, inputs, design, "meta")
    except RuntimeError:
        return _measure_model(build_model, inputs, design, "cpu")


def _measure_model(
    build_model: ModelBuilder, inputs: ModelInputs, design: dict[str, Any], device: str
) -> dict[str, int]:
    inputs = inputs.map_tensors(lambda tensor: tensor.to(device).contiguous())
    with torch.random.fork_rng(devices=[]), torch.device(device):
        model = build_model(design)
        if any(map(nn.parameter.is_lazy, model.parameters())):
            inputs.run_model(model.eval())
        return {"params": count_parameters(model), "macs": count_macs(model, inputs)}
