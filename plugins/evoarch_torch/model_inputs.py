"""The arguments of a forward pass, and the tensors in nested inputs and outputs."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn


class ModelInputs(NamedTuple):
    """The positional and keyword arguments of one forward pass."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def run_model(self, model: nn.Module) -> Any:
        """Call `model` with these arguments."""
        return model(*self.args, **self.kwargs)

    def map_tensors(self, function: Callable[[Tensor], Tensor]) -> "ModelInputs":
        """Return a copy with `function` applied to every tensor."""
        return _map_tensors(self, function)


def to_model_inputs(inputs: Any) -> ModelInputs:
    """Convert a mapping to keyword arguments, a tuple or list to positional arguments, and any
    other value to a single argument."""
    if isinstance(inputs, ModelInputs):
        return inputs
    if isinstance(inputs, Mapping):
        return ModelInputs((), dict(inputs))
    return ModelInputs(tuple(inputs) if type(inputs) in (tuple, list) else (inputs,), {})


def list_tensors(value: Any) -> list[Tensor]:
    """List the tensors in nested tuples, lists, mappings and dataclasses."""
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, Mapping):
        value = list(value.values())
    elif dataclasses.is_dataclass(value):
        value = [getattr(value, field.name) for field in dataclasses.fields(value)]
    if isinstance(value, tuple | list):
        return [tensor for item in value for tensor in list_tensors(item)]
    return []


def get_device(model: nn.Module) -> torch.device:
    """Return the device of the first parameter, or the CPU if there is none."""
    return next((parameter.device for parameter in model.parameters()), torch.device("cpu"))


def _map_tensors(value: Any, function: Callable[[Tensor], Tensor]) -> Any:
    if isinstance(value, Tensor):
        return function(value)
    if isinstance(value, Mapping):
        return {key: _map_tensors(item, function) for key, item in value.items()}
    if isinstance(value, tuple | list):
        items = [_map_tensors(item, function) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return value
