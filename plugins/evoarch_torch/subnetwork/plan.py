"""What can be cut from a model, and the plan that turns a copy of it into a sub-network."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from evoarch_torch.subnetwork.layers import slice_layer, slice_tensor
from evoarch_torch.subnetwork.models import copy_structure, is_inside, replace_module
from evoarch_torch.subnetwork.stubs import Stub, create_stub_module


class Member(NamedTuple):
    """One axis of a layer or parameter that shrinks with a `UnitGroup`."""

    name: str
    axis: str | int
    """"input" or "output" for a layer, and the dimension for a bare parameter."""

    size: int
    """The length of the axis. After a concatenation, it exceeds the number of `indices`."""

    indices: Tensor
    """The indices on the axis that belong to each unit, as (units, indices per unit)."""


@dataclass(eq=False)
class UnitGroup:
    """Channels or attention heads that must be removed from several layers at once."""

    name: str
    unit_name: str
    members: list[Member]
    partition_count: int = 1
    """Each of this many consecutive ranges must keep the same number of units."""

    attributes: dict[tuple[str, str], int] = field(default_factory=dict)
    """Integer attributes that are proportional to the width, by module and attribute name."""

    @property
    def unit_count(self) -> int:
        return len(self.members[0].indices)

    @property
    def consumers(self) -> list[Member]:
        """The layers that read the units, and are refitted when some are removed."""
        return [member for member in self.members if member.axis == "input"]

    def balance_order(self, order: Tensor) -> Tensor:
        """Interleave the partitions, so that every prefix of a valid length is balanced."""
        partitions = order // (self.unit_count // self.partition_count)
        by_partition = order[partitions.argsort(stable=True)]
        return by_partition.reshape(self.partition_count, -1).T.flatten()


@dataclass(eq=False)
class Block:
    """A residual block or branch that can be removed."""

    name: str
    stubs: dict[str, Stub]
    """The replacement of each of its modules."""

    is_deleted: bool = False
    """Whether it is deleted from its `ModuleList` instead of being replaced."""


@dataclass
class Plan:
    """The structural changes from a model to a sub-network. Names are those of the full model."""

    indices: dict[tuple[str, str | int], Tensor] = field(default_factory=dict)
    """The sorted indices to keep, by a `Member`'s name and axis."""

    attributes: dict[tuple[str, str], int] = field(default_factory=dict)
    stubs: dict[str, Stub] = field(default_factory=dict)
    deleted: list[str] = field(default_factory=list)
    config: dict[str, Any] = field(default_factory=dict)
    """New values for the fields of a Hugging Face config."""

    is_refined: bool = False
    """Whether the weights get the sequential refit."""

    def is_removed(self, name: str) -> bool:
        """Return whether the module or parameter `name` is absent from the sub-network."""
        return is_inside(name, [*self.stubs, *self.deleted])


def create_plan(kept_units: dict[UnitGroup, Tensor], removed: Iterable[Block] = ()) -> Plan:
    """Create the plan that keeps the given units of each group, and removes the given blocks."""
    plan = Plan()
    for block in removed:
        if block.is_deleted:
            plan.deleted.append(block.name)
        else:
            plan.stubs |= block.stubs
    masks: dict[tuple[str, str | int], Tensor] = {}
    for group, units in kept_units.items():
        if len(units) == group.unit_count:
            continue
        for name, axis, size, indices in group.members:
            mask = masks.setdefault((name, axis), torch.ones(size, dtype=torch.bool))
            mask[indices] = False
            mask[indices[units]] = True
        for key, value in group.attributes.items():
            plan.attributes[key] = value * len(units) // group.unit_count
    plan.indices = {key: mask.nonzero()[:, 0] for key, mask in masks.items()}
    return plan


def resize_model(source: nn.Module, plan: Plan) -> nn.Module:
    """Apply all of `plan` except its deletions to a `copy_structure` of `source`."""
    model = copy_structure(source)
    for (name, axis), indices in plan.indices.items():
        if plan.is_removed(name):
            continue
        if isinstance(axis, str):
            slice_layer(model.get_submodule(name), axis, indices)
        else:
            module_name, _, parameter_name = name.rpartition(".")
            slice_tensor(model.get_submodule(module_name), parameter_name, axis, indices)
    for (name, attribute), value in plan.attributes.items():
        setattr(model.get_submodule(name), attribute, value)
    for name, stub in plan.stubs.items():
        bias = None
        if stub.last_layer:
            indices = plan.indices.get((stub.last_layer, "output"))
            weight = next(source.get_submodule(stub.last_layer).parameters())
            bias = weight.new_zeros(stub.channel_count if indices is None else len(indices))
        replace_module(model, name, create_stub_module(stub, bias))
    for name, value in plan.config.items():
        setattr(model.config, name, value)
    return model


def delete_layers(model: nn.Module, plan: Plan) -> nn.Module:
    """Apply the deletions of `plan` in place. They renumber the layers, so they come last."""
    layers = [model.get_submodule(name) for name in plan.deleted]
    for list_name in {name.rpartition(".")[0] for name in plan.deleted}:
        remaining = [layer for layer in model.get_submodule(list_name) if layer not in layers]
        replace_module(model, list_name, nn.ModuleList(remaining).train(model.training))
        for index, layer in enumerate(remaining):
            for module in layer.modules():
                if getattr(module, "layer_idx", None) is not None:  # its key-value cache slot
                    module.layer_idx = index
    return model


def apply_plan(source: nn.Module, plan: Plan) -> nn.Module:
    """Return the sub-network with sliced weights. Unchanged parameters share their memory."""
    return delete_layers(resize_model(source, plan), plan)
