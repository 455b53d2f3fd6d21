"""The fields of a Hugging Face config that set widths and layer counts.

A field is bound to a part of the model only if a model that is built from the changed config has
the shapes of the sub-network.
"""

import copy
import itertools
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from evoarch_torch.subnetwork.plan import Block, Plan, UnitGroup, apply_plan, create_plan
from evoarch_torch.subnetwork.residual_blocks import create_stub, is_residual_block
from evoarch_torch.subnetwork.tracing import Trace
from evoarch_torch.subnetwork.verification import UnsafeCutError, Verifier

OPTIONAL_WIDTH_FIELDS = ("n_inner", "intermediate_size")
"""Fields whose default, None, stands for a multiple of the hidden size."""


@dataclass
class Binding:
    """Config fields that are proportional to a common width, or to a layer count."""

    fields: dict[str, Any]
    """Their values in the full model. A list has one item for each layer."""

    groups: list[UnitGroup] = field(default_factory=list)
    widths: list[int] | None = None
    """The widths that the config accepts, or None for all."""

    blocks: list[Block] = field(default_factory=list)
    constants: dict[str, int] = field(default_factory=dict)
    """Derived fields that must be set explicitly, so that they keep their values."""

    def get_width_fields(self, width: int) -> dict[str, Any]:
        """Return the fields' values if every group keeps `width` units."""
        full_width = self.groups[0].unit_count
        scaled = {name: value * width // full_width for name, value in self.fields.items()}
        return self.constants | scaled

    def get_depth_fields(self, deleted: list[str]) -> dict[str, Any]:
        """Return the fields' values without the `deleted` layers."""
        is_kept = [block.name not in deleted for block in self.blocks]
        return {
            name: list(itertools.compress(value, is_kept)) if type(value) is list else sum(is_kept)
            for name, value in self.fields.items()
        }


def has_config(model: nn.Module) -> bool:
    """Return whether `model` is built from a Hugging Face config."""
    return hasattr(model, "save_pretrained") and hasattr(getattr(model, "config", None), "to_dict")


def get_config_changes(
    bindings: list[Binding], widths: dict[UnitGroup, int], plan: Plan
) -> dict[str, Any] | None:
    """Return the config values that describe a sub-network, or None if no config does."""
    changes: dict[str, Any] = {}
    unbound = {group for group, width in widths.items() if width < group.unit_count}
    for binding in bindings:
        if binding.blocks:
            changes |= binding.get_depth_fields(plan.deleted)
        elif unbound.intersection(binding.groups):
            width, *others = {widths.get(group, group.unit_count) for group in binding.groups}
            if others or width not in (binding.widths or [width]):
                return None
            changes |= binding.get_width_fields(width)
            unbound.difference_update(binding.groups)
    return None if unbound or plan.stubs else changes


def bind_widths(model: nn.Module, groups: list[UnitGroup]) -> list[Binding]:
    """Bind each set of groups that differ only in their layer index."""
    if not has_config(model):
        return []
    group_sets = defaultdict(list)
    for group in groups:
        pattern = tuple(part for part in group.name.split(".") if not part.isdigit())
        group_sets[pattern, group.unit_name, group.unit_count].append(group)
    bindings = []
    for similar in group_sets.values():
        if similar[0].unit_name == "channels":
            bindings += _bind_channels(model, similar)
        else:
            bindings += _bind_heads(model, similar)
    return bindings


def _bind_channels(model: nn.Module, groups: list[UnitGroup]) -> list[Binding]:
    width = groups[0].unit_count
    for name, value in model.config.to_dict().items():
        if value == width or (value is None and name in OPTIONAL_WIDTH_FIELDS):
            binding = Binding({name: width}, groups)
            if _accepts_width(model, binding, groups[0].partition_count):
                return [binding]
    return []


def _bind_heads(model: nn.Module, groups: list[UnitGroup]) -> list[Binding]:
    group, config = groups[0], model.config
    names = ["num_attention_heads"] + ["num_key_value_heads"] * (group.unit_name != "heads")
    if getattr(config, "num_key_value_heads", None) == group.unit_count:
        names.append("num_key_value_heads")
    if not all(isinstance(getattr(config, name, None), int) for name in names):
        return []
    binding = Binding({name: getattr(config, name) for name in names}, groups)
    binding.constants = {"head_dim": group.consumers[0].size // config.num_attention_heads}
    smaller = range(group.partition_count, group.unit_count, group.partition_count)
    widths = [width for width in smaller if _accepts_width(model, binding, width)]
    binding.widths = [*widths, group.unit_count]
    return [binding] if widths else []


def _accepts_width(model: nn.Module, binding: Binding, width: int) -> bool:
    order = binding.groups[0].balance_order(torch.arange(binding.groups[0].unit_count))
    plan = create_plan(dict.fromkeys(binding.groups, order[:width]))
    plan.config = binding.get_width_fields(width)
    return _rebuild_from_config(apply_plan(model, plan)) is not None


def bind_depths(model: nn.Module, trace: Trace) -> list[Binding]:
    """Bind each `ModuleList` of residual layers to the field that gives its length."""
    bindings = []
    values = model.config.to_dict()
    for list_name, layers in model.named_modules():
        if not isinstance(layers, nn.ModuleList) or len(layers) < 2:
            continue
        stubs = {
            name: stub
            for name in (f"{list_name}.{index}" for index in range(len(layers)))
            if is_residual_block(trace, name) and (stub := create_stub(trace, name))
        }
        if len(stubs) < len(layers):
            continue
        blocks = [Block(name, {name: stub}, is_deleted=True) for name, stub in stubs.items()]
        lists = {
            name: value
            for name, value in values.items()
            if type(value) is list and len(value) == len(layers) and "layer" in name
        }
        for name in [name for name, value in values.items() if value == len(layers)]:
            binding = Binding({name: len(layers), **lists}, blocks=blocks)
            if _rebuild_from_config(apply_plan(model, _plan_deletion(binding, blocks[-1]))):
                bindings.append(binding)
                break
    return bindings


def verify_deletion(verifier: Verifier, binding: Binding, block: Block) -> None:
    """Raise `UnsafeCutError` unless the model without `block` is the one that its config builds."""
    plan = _plan_deletion(binding, block)
    verifier.verify_block(block, plan)
    model = apply_plan(verifier.model, plan)
    if (rebuilt := _rebuild_from_config(model)) is None:
        raise UnsafeCutError("the config cannot describe the remaining layers")
    verifier.compare_models(rebuilt, model)


def _plan_deletion(binding: Binding, block: Block) -> Plan:
    return Plan(deleted=[block.name], config=binding.get_depth_fields([block.name]))


def _rebuild_from_config(model: nn.Module) -> nn.Module | None:
    """Build a model from `model.config`, with the tensors of `model`. None if they do not fit."""
    try:
        config = copy.deepcopy(model.config)
        type(config).from_dict(config.to_dict())  # validates the values
        with torch.device("meta"):
            rebuilt = type(model)(config)
        rebuilt.load_state_dict(model.state_dict(), assign=True)
    except Exception:
        return None
    for name, buffer in model.named_buffers(remove_duplicate=False):
        module_name, _, buffer_name = name.rpartition(".")
        setattr(rebuilt.get_submodule(module_name), buffer_name, buffer)
    return rebuilt.eval()
