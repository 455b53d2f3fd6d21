"""Residual branches, and the ways to remove them without editing a `forward` method."""

from collections.abc import Iterator
from typing import NamedTuple

from torch import nn

from evoarch_torch.subnetwork.layers import get_channel_dim, is_linear
from evoarch_torch.subnetwork.models import find_common_ancestor, is_inside, list_ancestors
from evoarch_torch.subnetwork.plan import Block
from evoarch_torch.subnetwork.stubs import Stub
from evoarch_torch.subnetwork.tracing import Node, Trace, list_operands, walk_graph


class Branch(NamedTuple):
    """The `f` in `x + f(x)`."""

    layers: list[str]
    """Its weight layers, in the order of execution."""

    nodes: set[Node]


def find_branches(trace: Trace) -> list[Branch]:
    """Find the innermost residual branches, in the order of execution."""
    branches = []
    for node in trace.nodes:
        operands = list_operands(node)
        if not node.name().startswith("AddBackward") or len(operands) != 2:
            continue
        left, right = (set(walk_graph([operand])) for operand in operands)
        candidates = [
            Branch([name for output, name in trace.layers.items() if output in nodes], nodes)
            for nodes in (left - right, right - left)
        ]
        with_layers = [branch for branch in candidates if branch.layers]
        if len(with_layers) == 1 and left & right:
            branches += with_layers
    innermost = [
        branch
        for branch in branches
        if not any(other.nodes < branch.nodes for other in branches)
        and all(map(trace.get_single_call, branch.layers))
    ]
    order = list(trace.layers.values())
    return sorted(innermost, key=lambda branch: order.index(branch.layers[-1]))


def propose_branch_removals(trace: Trace, branch: Branch) -> Iterator[Block]:
    """Yield ways to replace a branch by a constant, the most complete one first."""
    last_layer = branch.layers[-1]
    channel_dim = get_channel_dim(trace.model.get_submodule(last_layer))
    channel_count = trace.calls[last_layer][0].output_shape[channel_dim]
    constant = {"last_layer": last_layer, "channel_count": channel_count}
    owner = _find_largest_module(trace, last_layer, branch.layers, branch)
    stubs = {}
    if not all(is_inside(name, [owner]) for name in branch.layers):
        if not is_linear(trace.model.get_submodule(last_layer)):
            return
        # As in BERT, the last layer shares a module with the addition. The others are bypassed.
        others = [name for name in branch.layers if not is_inside(name, [owner])]
        for name in others:
            module_name = _find_largest_module(trace, name, others, branch)
            stubs[module_name] = create_stub(trace, module_name)
    if (stub := create_stub(trace, owner)) is None or None in stubs.values():
        return
    stubs[owner] = stub._replace(**constant, channel_dim=channel_dim)
    norms = {
        name: create_stub(trace, name)
        for name in trace.calls
        if "Norm" in type(trace.model.get_submodule(name)).__name__
        and _is_within_branch(trace, name, branch)
        and not is_inside(name, stubs)
    }
    for candidate in [stubs | norms, stubs] if norms else [stubs]:
        yield Block(owner, {name: stub for name, stub in candidate.items() if stub})


def propose_block_removal(trace: Trace, branch: Branch) -> Block | None:
    """Return the removal of the smallest module that contains a branch and its addition."""
    for name in list_ancestors(find_common_ancestor(branch.layers)):
        if is_residual_block(trace, name) and (stub := create_stub(trace, name)):
            return Block(name, {name: stub})
    return None


def is_residual_block(trace: Trace, name: str) -> bool:
    """Return whether a module's input reaches its output unchanged in shape, past every layer."""
    call = trace.get_single_call(name)
    if call is None or call.input_shape != call.output_shape:
        return False
    return call.input_node in walk_graph([call.output_node], trace.layers)


def create_stub(trace: Trace, name: str) -> Stub | None:
    """Describe a module that takes the same arguments as `name` and returns its input."""
    call = trace.get_single_call(name)
    if call is None or call.output_length is None:
        return None
    return Stub(call.input_key, call.argument_count, call.output_length)


def is_first_cache_layer(model: nn.Module, block: Block) -> bool:
    """Return whether `block` fills the key-value cache slot that gives the sequence length."""
    layer_types = getattr(getattr(model, "config", None), "layer_types", None) or [""]
    first_indices = {layer_types.index(layer_type) for layer_type in layer_types}
    return any(
        getattr(module, "layer_idx", None) in first_indices and getattr(module, "is_causal", True)
        for name in block.stubs
        for module in model.get_submodule(name).modules()
    )


def _find_largest_module(trace: Trace, layer: str, allowed: list[str], branch: Branch) -> str:
    """Find the outermost module around `layer` that has only `allowed` weight layers."""
    others = set(trace.layers.values()) - set(allowed)
    candidates = [
        name
        for name in list_ancestors(layer)
        if _is_within_branch(trace, name, branch)
        and not any(is_inside(other, [name]) for other in others)
    ]
    return candidates[-1]


def _is_within_branch(trace: Trace, name: str, branch: Branch) -> bool:
    call = trace.get_single_call(name)
    return call is not None and call.output_node in branch.nodes
