"""Copying, unwrapping and hashing models, and working with module names."""

import copy
import itertools
from collections import OrderedDict
from collections.abc import Iterable
from typing import Any

import torch
import xxhash
from torch import Tensor, nn

from evoarch import UserError


def copy_structure(model: nn.Module) -> nn.Module:
    """Copy a model. The copy's parameters are new objects that share the original's memory."""
    memo: dict[int, Any] = {
        id(parameter): nn.Parameter(parameter.detach(), parameter.requires_grad)
        for parameter in model.parameters()
    }
    for module in model.modules():
        for value in (*vars(module).values(), *module.buffers(recurse=False)):
            if isinstance(value, Tensor):  # `deepcopy` rejects results, such as weight_norm's
                memo.setdefault(id(value), value.detach().clone())
            elif type(value) in (OrderedDict, set) and not value:  # most of `deepcopy`'s time
                memo[id(value)] = type(value)()
    return copy.deepcopy(model, memo)


def copy_shared_parameters(model: nn.Module, source: nn.Module) -> None:
    """Give `model` separate memory for each parameter that it shares with `source`."""
    addresses = {parameter.untyped_storage().data_ptr() for parameter in source.parameters()}
    copies = {
        parameter: nn.Parameter(parameter.detach().clone(), parameter.requires_grad)
        for parameter in model.parameters()
        if parameter.untyped_storage().data_ptr() in addresses
    }
    for module in model.modules():
        for name, parameter in list(module.named_parameters(recurse=False, remove_duplicate=False)):
            setattr(module, name, copies.get(parameter, parameter))


def prepare_model(model: Any) -> nn.Module:
    """Return a `copy_structure` in evaluation mode, without compilation or parallel wrappers."""
    if not isinstance(model, nn.Module):
        raise UserError(f"model must be a torch.nn.Module, not a {type(model).__name__}.")
    if any(isinstance(module, torch.jit.ScriptModule) for module in model.modules()):
        raise UserError(
            "model contains TorchScript, whose layers cannot be resized. Pass the module from "
            "before torch.jit.script or torch.jit.trace."
        )
    for name, parameter in model.named_parameters():
        if nn.parameter.is_lazy(parameter) or parameter.is_meta:
            raise UserError(f"The model's parameter {name} has no values. Load the weights first.")
    try:
        model = copy_structure(unwrap_module(model))
    except (TypeError, RuntimeError) as error:
        raise UserError(f"model must support copy.deepcopy, which failed: {error}") from error
    for name, module in reversed(list(model.named_modules())):
        if (inner := unwrap_module(module)) is not module:
            replace_module(model, name, inner)
    return model.eval()


def unwrap_module(module: nn.Module) -> nn.Module:
    """Return the module inside `torch.compile` and data-parallel wrappers."""
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrap_module(module.module)
    compiled = dict(module.named_children()).get("_orig_mod")
    return module if compiled is None else unwrap_module(compiled)


def replace_module(model: nn.Module, name: str, replacement: nn.Module) -> None:
    """Put `replacement` at the dotted `name`."""
    parent_name, _, child_name = name.rpartition(".")
    setattr(model.get_submodule(parent_name), child_name, replacement)


def hash_tensors(tensors: Iterable[Tensor]) -> str:
    """Hash shapes, data types and values, independently of the device."""
    state = xxhash.xxh3_64()
    for tensor in tensors:
        state.update(f"{tensor.dtype}{tuple(tensor.shape)}".encode())
        values = tensor.detach().to_dense().cpu().contiguous()
        state.update(values.reshape(-1).view(torch.uint8).numpy())
    return state.hexdigest()


def hash_weights(model: nn.Module) -> str:
    """Hash the parameters and the persistent buffers."""
    return hash_tensors(value for value in model.state_dict().values() if isinstance(value, Tensor))


def is_inside(name: str, ancestors: Iterable[str]) -> bool:
    """Return whether the dotted `name` is one of `ancestors` or a descendant of one."""
    return any(not ancestor or f"{name}.".startswith(f"{ancestor}.") for ancestor in ancestors)


def find_common_ancestor(names: Iterable[str]) -> str:
    """Return the name of the smallest module that contains all `names`."""
    levels = zip(*(name.split(".") for name in names), strict=False)
    return ".".join(level[0] for level in itertools.takewhile(lambda x: len(set(x)) == 1, levels))


def list_ancestors(name: str) -> list[str]:
    """List `name` and its ancestors, innermost first, without the root."""
    return list(itertools.accumulate(name.split("."), "{}.{}".format))[::-1] if name else []
