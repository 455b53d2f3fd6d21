"""Copies trained weights into a model of another design, after Net2Net (Chen et al., 2016)."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from evoarch_torch.weights.alignment import (
    Structure,
    align_modules,
    describe_structure,
    join_names,
)
from evoarch_torch.weights.identity import CONVOLUTIONS, initialize_near_identity

NORMALIZATION_BUFFERS = ("running_mean", "running_var", "num_batches_tracked")
"""Other buffers, such as masks, follow from the design, and are not inherited."""

GATE_COUNTS = {"LSTM": 4, "GRU": 3}


@torch.no_grad()
def transfer_weights(model: nn.Module, weights: Mapping[str, Any], structure: Structure) -> int:
    """Initialize `model` from another model's state dict, and return how many tensors it took.

    A tensor that is too large is cut. One that is too small fills the leading part of its target.
    There the new inputs of a linear layer get zero weights, so widening keeps the function.
    """
    modules = dict(model.named_modules(remove_duplicate=False))
    counterparts = align_modules(describe_structure(model), structure)
    copied_ids = set()
    for name, old_name in counterparts.items():
        module, owner = modules[name], modules[name.rpartition(".")[0]]
        for tensor_name, target in _iterate_tensors(module):
            source = weights.get(join_names(old_name, tensor_name))
            is_usable = isinstance(source, Tensor) and source.ndim == target.ndim
            if source is not None and is_usable and id(target) not in copied_ids:
                _copy_tensor(source, target, module, _count_groups(module, owner, tensor_name))
                copied_ids.add(id(target))
    inserted = [
        module
        for name, module in modules.items()
        if name not in counterparts and id(getattr(module, "weight", None)) not in copied_ids
    ]
    if copied_ids:
        initialize_near_identity(model, inserted)
    return len(copied_ids)


def _iterate_tensors(module: nn.Module) -> Iterator[tuple[str, Tensor]]:
    buffers = (
        item for item in module.named_buffers(recurse=False) if item[0] in NORMALIZATION_BUFFERS
    )
    for name, tensor in (*module.named_parameters(recurse=False), *buffers):
        if not nn.parameter.is_lazy(tensor):
            yield name, tensor


def _count_groups(module: nn.Module, owner: nn.Module, tensor_name: str) -> tuple[int, int]:
    """Count the heads or gates that are concatenated along the first two axes of a tensor."""
    if isinstance(module, nn.MultiheadAttention) and tensor_name.startswith("in_proj"):
        return 3 * module.num_heads, 1
    if isinstance(owner, nn.MultiheadAttention) and module is owner.out_proj:
        return 1, owner.num_heads
    return GATE_COUNTS.get(module.mode, 1) if isinstance(module, nn.RNNBase) else 1, 1


def _copy_tensor(
    source: Tensor, target: Tensor, module: nn.Module, group_counts: tuple[int, int]
) -> None:
    is_linear = isinstance(module, (nn.Linear, nn.MultiheadAttention, nn.RNNBase, *CONVOLUTIONS))
    for axis, count in enumerate(group_counts[: target.ndim]):
        if count > 1 and not source.shape[axis] % count:
            # Each group is resized by itself. Its index moves to a new last axis.
            source, target = (
                tensor.unflatten(axis, (count, -1)).movedim(axis, -1) for tensor in (source, target)
            )
            is_linear &= target.ndim > 2
    source_index: list[slice] = []
    target_index: list[slice] = []
    for axis, (source_size, target_size) in enumerate(zip(source.shape, target.shape, strict=True)):
        size, is_centered = min(source_size, target_size), axis > 1
        for index, total in ((source_index, source_size), (target_index, target_size)):
            start = (total - size) // 2 if is_centered else 0
            index.append(slice(start, start + size))
    if is_linear and target.ndim > 1:
        target[target_index[0]] = 0
    target[tuple(target_index)] = source[tuple(source_index)].to(target)
