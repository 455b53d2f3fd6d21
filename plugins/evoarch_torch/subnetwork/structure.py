"""Finds the parts of a model that can be cut, and records why the others cannot."""

import fnmatch
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

import torch
from torch import nn

from evoarch import UserError
from evoarch.errors import unknown
from evoarch_torch.model_inputs import ModelInputs
from evoarch_torch.subnetwork import attention_heads, pretrained_config, residual_blocks
from evoarch_torch.subnetwork.channel_groups import ChannelGraph
from evoarch_torch.subnetwork.layers import (
    BATCH_NORMS,
    CHANNELWISE_LAYERS,
    is_projection,
    is_weight_layer,
)
from evoarch_torch.subnetwork.models import is_inside
from evoarch_torch.subnetwork.plan import Block, UnitGroup
from evoarch_torch.subnetwork.regression import use_full_precision
from evoarch_torch.subnetwork.tracing import Trace
from evoarch_torch.subnetwork.verification import UnsafeCutError, Verifier, describe_error

Candidate = TypeVar("Candidate", UnitGroup, Block)


@dataclass
class Structure:
    """What can be cut from a model."""

    groups: list[UnitGroup] = field(default_factory=list)
    blocks: list[Block] = field(default_factory=list)
    config_bindings: list[pretrained_config.Binding] = field(default_factory=list)
    uncut: dict[str, str] = field(default_factory=dict)
    """The reason why each other part stays as it is."""

    following_norms: dict[str, str] = field(default_factory=dict)
    """The batch norm that directly reads each weight layer's output."""

    output_sizes: dict[str, int] = field(default_factory=dict)
    """The number of elements that each weight layer writes, in the order of execution."""

    adjustable_layers: list[str] = field(default_factory=list)
    """The weight layers that are neither excluded nor tied."""

    def describe_uncut_parts(self) -> list[str]:
        """Return one line for each reason, with the parts that it applies to."""
        parts_by_reason = defaultdict(list)
        for part, reason in self.uncut.items():
            parts_by_reason[reason].append(part)
        lines = []
        for reason, parts in parts_by_reason.items():
            remainder = f" and {len(parts) - 3} more" if len(parts) > 3 else ""
            lines.append(f"Not cut: {', '.join(parts[:3])}{remainder}, because {reason}.")
        return lines


def resolve_exclusions(model: nn.Module, patterns: Sequence[str]) -> list[str]:
    """Return the names of the modules that match any of the glob `patterns`."""
    names = [name for name, _ in model.named_modules(remove_duplicate=False) if name]
    excluded = []
    for pattern in patterns:
        if not (matches := [name for name in names if fnmatch.fnmatchcase(name, pattern)]):
            raise unknown("module in exclude", pattern, names)
        excluded += matches
    return excluded


@torch.enable_grad()
@use_full_precision()
def analyze_structure(
    model: nn.Module,
    inputs: ModelInputs,
    dimensions: Sequence[str],
    excluded: Sequence[str],
    config_compatible: bool,
) -> Structure:
    """Find and verify the unit groups and blocks in the given `dimensions`."""
    if config_compatible and not pretrained_config.has_config(model):
        raise UserError(
            f"config_compatible=True needs a Hugging Face model, not a {type(model).__name__}."
        )
    analyzer = _Analyzer(model, inputs, excluded)
    structure = analyzer.structure
    if "width" in dimensions:
        analyzer.find_groups()
        structure.config_bindings += pretrained_config.bind_widths(model, structure.groups)
    if config_compatible:
        bound = [group for binding in structure.config_bindings for group in binding.groups]
        for group in structure.groups:
            if group not in bound:
                part = f"the {group.unit_name} of {group.name}"
                structure.uncut[part] = "no config field sets their number"
        structure.groups = bound
    if "depth" in dimensions and config_compatible:
        analyzer.find_config_layers()
    elif "depth" in dimensions:
        analyzer.find_blocks()
    return structure


def _list_tied_parameters(model: nn.Module) -> list[str]:
    """List the parameters that belong to several modules."""
    counts = Counter(value for module in model.modules() for value in module.parameters(False))
    parameters = model.named_parameters(remove_duplicate=False)
    return [name for name, value in parameters if counts[value] > 1]


def _find_idle_sizes(trace: Trace) -> dict[int, str]:
    """Map the channel counts of the layers that did not run to their names.

    Another input, or the training mode, may reach such a layer. The graph lacks its couplings.
    """
    called = [name for name in trace.calls if is_weight_layer(trace.model.get_submodule(name))]
    return {
        size: name
        for name, module in trace.model.named_modules()
        if is_weight_layer(module) or isinstance(module, CHANNELWISE_LAYERS)
        if name not in trace.calls and not is_inside(name, called)
        for parameter in module.parameters()
        for size in parameter.shape[:2]
    }


def _find_following_norms(trace: Trace) -> dict[str, str]:
    return {
        trace.layers[call.input_node]: name
        for name, module in trace.model.named_modules()
        if isinstance(module, BATCH_NORMS) and module.running_mean is not None
        if (call := trace.get_single_call(name)) and call.input_node in trace.layers
    }


class _Analyzer:
    """Fills a `Structure` with the candidates that pass all checks."""

    def __init__(self, model: nn.Module, inputs: ModelInputs, excluded: Sequence[str]) -> None:
        self._model, self._inputs, self._excluded = model, inputs, excluded
        self._trace = trace = Trace(model, inputs)
        self._verifier = Verifier(model, inputs)
        self._tied, self._idle_sizes = _list_tied_parameters(model), _find_idle_sizes(trace)
        output_sizes = {
            name: sum(call.output_shape.numel() for call in calls)
            for name, calls in trace.calls.items()
            if is_weight_layer(model.get_submodule(name))
        }
        fixed = [*excluded, *(name.rpartition(".")[0] for name in self._tied)]
        self.structure = Structure(
            following_norms=_find_following_norms(trace),
            output_sizes=output_sizes,
            adjustable_layers=[name for name in output_sizes if not is_inside(name, fixed)],
        )

    def find_groups(self) -> None:
        attention_layers = attention_heads.find_attention_layers(self._trace)
        traced_layers = set(map(self._trace.layers.get, self._trace.nodes))
        for name, module in self._model.named_modules():
            if isinstance(module, nn.MultiheadAttention):
                reason = "nn.MultiheadAttention ties their total size to its input size"
                self.structure.uncut[f"the heads of {name}"] = reason
            elif is_projection(module) and name in self._trace.calls and name not in traced_layers:
                reason = "no gradient of the model's output reaches them"
                self.structure.uncut[f"the channels of {name}"] = reason
        groups = []
        for attention in attention_layers:
            candidates = attention_heads.propose_head_groups(self._model, attention)
            part = f"the heads of {attention.name}"
            groups.append(self._select_candidate(part, candidates, self._check_group))
        try:
            graph = ChannelGraph(self._model, self._inputs, attention_layers)
        except Exception as error:
            self.structure.uncut["all channels"] = f"Torch-Pruning failed ({describe_error(error)})"
        else:
            for root in graph.iterate_roots():
                part = f"the channels of {root}"
                candidates = map(graph.get_group, [root])
                groups.append(self._select_candidate(part, candidates, self._check_group))
        order = list(self.structure.output_sizes)
        self.structure.groups = sorted(
            filter(None, groups),
            key=lambda group: min(order.index(member.name) for member in group.consumers),
        )

    def find_blocks(self) -> None:
        blocks: list[Block] = []
        for branch in residual_blocks.find_branches(self._trace):
            if any(is_inside(name, block.stubs) for block in blocks for name in branch.layers):
                continue
            candidates = list(residual_blocks.propose_branch_removals(self._trace, branch))
            enclosing = residual_blocks.propose_block_removal(self._trace, branch)
            if candidates and residual_blocks.is_first_cache_layer(self._model, candidates[0]):
                enclosing = None
            candidates += [enclosing] if enclosing else []
            part = f"the residual branch that ends in {branch.layers[-1]}"
            if block := self._select_candidate(part, candidates, self._check_block):
                blocks = [other for other in blocks if not is_inside(other.name, block.stubs)]
                blocks.append(block)
        self.structure.blocks = blocks

    def find_config_layers(self) -> None:
        for binding in pretrained_config.bind_depths(self._model, self._trace):
            self.structure.config_bindings.append(binding)
            check_layer = partial(self._check_config_layer, binding)
            for block in binding.blocks:
                if self._select_candidate(f"the layer {block.name}", [block], check_layer):
                    self.structure.blocks.append(block)

    def _select_candidate(
        self, part: str, candidates: Iterable[Candidate], check: Callable[[Candidate], None]
    ) -> Candidate | None:
        """Return the first candidate that passes `check`, or record why `part` is not cut."""
        reasons = []
        try:
            for candidate in candidates:
                try:
                    check(candidate)
                    return candidate
                except UnsafeCutError as error:
                    reasons.append(str(error))
        except UnsafeCutError as error:
            reasons.append(str(error))
        self.structure.uncut[part] = reasons[0] if reasons else "the layout is not supported"
        return None

    def _check_exclusions(self, names: Iterable[str]) -> None:
        for name in names:
            if is_inside(name, self._excluded) or any(
                is_inside(excluded, [name]) for excluded in self._excluded
            ):
                raise UnsafeCutError("exclude names an affected module")
            if any(is_inside(tied, [name]) for tied in self._tied):
                raise UnsafeCutError(f"{name} has tied weights")

    def _check_group(self, group: UnitGroup) -> None:
        self._check_exclusions(member.name for member in group.members)
        for name, axis, size, _ in group.members:
            if size in self._idle_sizes:
                raise UnsafeCutError(
                    f"{self._idle_sizes[size]} has the same width and does not run on "
                    "example_inputs, so it may be coupled to them"
                )
            module = self._model.get_submodule(name) if isinstance(axis, str) else None
            weight = getattr(module, "weight", None)
            if weight is not None and not isinstance(weight, nn.Parameter):
                raise UnsafeCutError(f"the weight of {name} is parametrized")
        self._verifier.verify_group(group)

    def _check_block(self, block: Block) -> None:
        self._check_exclusions(block.stubs)
        if residual_blocks.is_first_cache_layer(self._model, block):
            raise UnsafeCutError("generation reads the sequence length from its key-value cache")
        self._verifier.verify_block(block)

    def _check_config_layer(self, binding: pretrained_config.Binding, block: Block) -> None:
        self._check_exclusions(block.stubs)
        pretrained_config.verify_deletion(self._verifier, binding, block)
