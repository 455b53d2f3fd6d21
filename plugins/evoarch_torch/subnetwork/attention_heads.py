"""Attention layers, and the ways in which their heads may be laid out in the weights.

Torch-Pruning's graph does not follow heads through reshapes, so this module proposes layouts and
`verification` selects the one that gives the right output.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from evoarch_torch.subnetwork.layers import get_axis_size, is_linear, is_weight_layer
from evoarch_torch.subnetwork.models import find_common_ancestor
from evoarch_torch.subnetwork.plan import Member, UnitGroup
from evoarch_torch.subnetwork.tracing import Node, Trace, walk_graph

ATTENTION_NODE = re.compile("Softmax|Attention")
CONSTANT_ATTRIBUTE = re.compile(r"(?<!all_)head_?(dim|size)|dim_head|d_head|d_k|idx|index|_id$")
"""Attributes that never depend on the head count, even if their value equals it."""

KEY_VALUE_COUNT_ATTRIBUTE = re.compile(r"(kv|key_value)_heads?")


class Attention(NamedTuple):
    """The projections around one multi-head attention operation."""

    producers: list[str]
    """The query, key and value projections, which may be fused."""

    consumer: str
    head_count: int

    @property
    def name(self) -> str:
        return find_common_ancestor([*self.producers, self.consumer]) or self.consumer


def find_attention_layers(trace: Trace) -> list[Attention]:
    """Find each linear layer whose input is the concatenated heads of an attention operation."""
    found = []
    for name in trace.layers.values():
        call = trace.get_single_call(name)
        if not call or not is_linear(trace.model.get_submodule(name)):
            continue
        nodes = list(walk_graph([call.input_node], trace.layers))
        producers = sorted({trace.layers[node] for node in nodes if node in trace.layers})
        interior = [node for node in nodes if node not in trace.layers]
        is_attention = producers and any(ATTENTION_NODE.search(node.name()) for node in interior)
        if is_attention and (head_count := _infer_head_count(interior, call.input_shape[-1])):
            found.append(Attention(producers, name, head_count))
    return found


def _infer_head_count(nodes: list[Node], width: int) -> int | None:
    """Read it from the reshape that merges (..., heads, head size) into (..., width)."""
    for node in nodes:
        shape: tuple[int, ...] = getattr(node, "_saved_self_sym_sizes", ())
        if len(shape) >= 3 and shape[-2] > 1 and shape[-2] * shape[-1] == width:
            return shape[-2]
    return None


def propose_head_groups(model: nn.Module, attention: Attention) -> Iterator[UnitGroup]:
    """Yield the candidate groups for one attention layer, the most common layout first."""
    producers = {name: model.get_submodule(name) for name in attention.producers}
    if not all(map(is_linear, producers.values())):
        return
    sizes = {name: get_axis_size(layer, "output") for name, layer in producers.items()}
    width = get_axis_size(model.get_submodule(attention.consumer), "input")
    head_count, key_width = attention.head_count, (sum(sizes.values()) - width) // 2
    key_count = key_width * head_count // width
    if key_count < 1 or head_count % key_count:
        return
    queries_per_key = head_count // key_count
    # With grouped queries, either entire groups or the same number of queries in each can go.
    cuts_queries = queries_per_key > key_count
    unit_count = head_count if cuts_queries else key_count
    if cuts_queries:
        counts, widths = {head_count, queries_per_key}, {width}
    else:
        counts, widths = {head_count, key_count}, {width, key_width, *sizes.values()}
    consumer = Member(attention.consumer, "input", width, _split_range(0, width, unit_count))
    is_fused = len(sizes) < 3
    for is_interleaved in (False, True) if is_fused and not cuts_queries else (False,):
        members = [consumer]
        for name, size in sizes.items():
            sections = [size] if is_interleaved else _list_sections(size, width, key_width)
            if cuts_queries:
                sections = sections[:1] if sections[0] == width else []
            starts = [sum(sections[:index]) for index in range(len(sections))]
            ranges = list(map(_split_range, starts, sections, [unit_count] * len(sections)))
            if ranges:
                members.append(Member(name, "output", size, torch.cat(ranges, dim=1)))
        for values in (counts | widths, counts):
            yield UnitGroup(
                attention.name,
                "heads" if unit_count == head_count else "key-value heads",
                members,
                key_count if cuts_queries else 1,
                _find_attributes(model, attention, values, cuts_queries),
            )


def _list_sections(size: int, width: int, key_width: int) -> list[int]:
    """Split the outputs of a projection into its query, key and value sections."""
    if size == width + 2 * key_width:
        return [width, key_width, key_width]
    return [key_width, key_width] if size == 2 * key_width != width else [size]


def _split_range(start: int, length: int, unit_count: int) -> Tensor:
    return torch.arange(start, start + length - length % unit_count).reshape(unit_count, -1)


def _find_attributes(
    model: nn.Module, attention: Attention, values: set[int], keeps_keys: bool
) -> dict[tuple[str, str], int]:
    owner = find_common_ancestor(name.rpartition(".")[0] for name in attention.producers)
    return {
        (name, attribute): value
        for name in {owner, attention.name}
        if not is_weight_layer(module := model.get_submodule(name))
        for attribute, value in vars(module).items()
        if type(value) is int and value in values and value > 1
        if not CONSTANT_ATTRIBUTE.search(attribute)
        if not (KEY_VALUE_COUNT_ATTRIBUTE.search(attribute) if keeps_keys else "group" in attribute)
    }
