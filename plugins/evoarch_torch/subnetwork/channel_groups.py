"""Coupled channels, from Torch-Pruning's dependency graph."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
import torch_pruning
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor, nn

from evoarch_torch.model_inputs import ModelInputs, list_tensors
from evoarch_torch.subnetwork import layers
from evoarch_torch.subnetwork.attention_heads import Attention
from evoarch_torch.subnetwork.plan import Member, UnitGroup
from evoarch_torch.subnetwork.tracing import copy_trainable
from evoarch_torch.subnetwork.verification import UnsafeCutError, describe_error

IndexPairs = dict[tuple[str, str | int], set[tuple[int, int]]]
"""By a member's name and axis: each of its indices, with a coupled index of the root layer."""


class TransposedLinearPruner(torch_pruning.BasePruningFunc):
    """Describes Hugging Face's `Conv1D` to the dependency graph."""

    def prune_out_channels(self, layer: nn.Module, idxs: Sequence[int]) -> nn.Module:
        return self._remove_channels(layer, "output", idxs)

    def prune_in_channels(self, layer: nn.Module, idxs: Sequence[int]) -> nn.Module:
        return self._remove_channels(layer, "input", idxs)

    def get_out_channels(self, layer: nn.Module) -> int:
        return layers.get_axis_size(layer, "output")

    def get_in_channels(self, layer: nn.Module) -> int:
        return layers.get_axis_size(layer, "input")

    def _remove_channels(self, layer: nn.Module, axis: str, indices: Sequence[int]) -> nn.Module:
        kept = np.delete(np.arange(layers.get_axis_size(layer, axis)), list(indices))
        layers.slice_layer(layer, axis, torch.from_numpy(kept))
        return layer


class ChannelGraph:
    """The dependency graph of a model, without the interior of its attention layers."""

    def __init__(
        self, source: nn.Module, inputs: ModelInputs, attention_layers: list[Attention]
    ) -> None:
        self._model = model = copy_trainable(source)
        self._names: dict[Any, str] = {
            value: name for name, value in (*model.named_modules(), *model.named_parameters())
        }
        self._fixed_tensors: dict[Tensor, str] = {}
        """Tensors whose width must not change, each with the reason."""

        self._visited: set[str] = set()
        for attention in attention_layers:
            consumer = model.get_submodule(attention.consumer)
            consumer.register_forward_pre_hook(lambda _, args: (args[0].detach(), *args[1:]))
            for name in attention.producers:
                model.get_submodule(name).register_forward_pre_hook(self._fix_attention_input)
        self._graph = torch_pruning.DependencyGraph().build_dependency(
            model,
            inputs,
            forward_fn=self._run_model,
            customized_pruners={
                type(module): TransposedLinearPruner()
                for module in model.modules()
                if layers.is_transposed_linear(module)
            },
            verbose=False,
        )
        self._fixed_nodes = {tensor.grad_fn: why for tensor, why in self._fixed_tensors.items()}

    def iterate_roots(self) -> Iterator[str]:
        """Yield the projections whose outputs belong to no group that was queried before."""
        for name, module in self._model.named_modules():
            is_traced = module in self._graph.module2node
            if is_traced and layers.is_projection(module) and name not in self._visited:
                yield name

    def get_group(self, root: str) -> UnitGroup:
        """Return the group of the output channels of `root`, or raise `UnsafeCutError`."""
        # One channel rejects a wide residual stream at a fraction of the cost. It also shows how
        # many sections of the output are multiplied with each other, as in a fused gated MLP.
        section_count = len({index for index, _ in self._query_graph(root, 1)[root, "output"]})
        output_count = layers.get_axis_size(self._model.get_submodule(root), "output")
        channel_count = output_count // section_count
        pairs = self._query_graph(root, channel_count)
        units = self._merge_units(pairs, channel_count)
        members = [self._create_member(*key, pairs[key], units) for key in pairs]
        modules = [self._model.get_submodule(name) for name, axis in pairs if isinstance(axis, str)]
        partition_count = math.lcm(*map(_count_partitions, modules))
        return UnitGroup(root, "channels", members, partition_count)

    def _fix_attention_input(self, _: nn.Module, args: tuple[Tensor, ...]) -> None:
        self._fixed_tensors[args[0].clone()] = "they are the input of an attention layer"

    def _run_model(self, model: nn.Module, inputs: ModelInputs) -> list[Tensor]:
        for tensor in list_tensors(inputs.run_model(model)):
            self._fixed_tensors[tensor.clone()] = "they are an output of the model"
        return [tensor for tensor in self._fixed_tensors if tensor.requires_grad]

    def _query_graph(self, root: str, channel_count: int) -> IndexPairs:
        layer = self._model.get_submodule(root)
        prune_outputs = self._graph.get_pruner_of_module(layer).prune_out_channels
        try:
            items = self._graph.get_pruning_group(layer, prune_outputs, list(range(channel_count)))
        except Exception as error:
            raise UnsafeCutError(f"Torch-Pruning failed ({describe_error(error)})") from error
        pairs: IndexPairs = defaultdict(set)
        reasons = []
        for item in items:
            node, axis = item.dep.target, "input"
            if node.grad_fn in self._fixed_nodes:
                reasons.append(self._fixed_nodes[node.grad_fn])
            if (name := self._names.get(node.module)) is None or _is_shared_slope(node.module):
                continue
            if isinstance(node.module, nn.Parameter):
                axis = node.pruning_dim
            elif not _is_sliceable(node.module):
                reasons.append(f"they are coupled to {name}, a {type(node.module).__name__}")
            elif self._graph.is_out_channel_pruning_fn(item.dep.handler):
                axis = "output"
                self._visited.add(name)
            if None in item.root_idxs:
                reasons.append(f"their order in {name} is unknown")
            pairs[name, axis].update(zip(item.idxs, item.root_idxs, strict=True))
        if reasons:
            raise UnsafeCutError(reasons[0])
        return pairs

    def _merge_units(self, pairs: IndexPairs, channel_count: int) -> np.ndarray:
        """Label the root's channels. Those that share an index or a norm group are one unit."""
        edges = []
        for (name, axis), member_pairs in pairs.items():
            module = self._model.get_submodule(name) if isinstance(axis, str) else None
            span = 1
            if module is not None and layers.has_removable_norm_groups(module):
                span = module.num_channels // module.num_groups
            first_roots: dict[int, int] = {}
            for index, root_index in member_pairs:
                edges.append((root_index, first_roots.setdefault(index // span, root_index)))
        rows, columns = np.array(edges).T
        if rows.min() < 0 or rows.max() >= channel_count:
            raise UnsafeCutError("their indices are inconsistent in the dependency graph")
        adjacency = coo_array((np.ones(len(edges)), (rows, columns)), (channel_count,) * 2)
        return connected_components(adjacency, directed=False)[1]

    def _create_member(
        self, name: str, axis: str | int, pairs: set[tuple[int, int]], units: np.ndarray
    ) -> Member:
        by_unit: list[set[int]] = [set() for _ in range(units.max() + 1)]
        for index, root_index in pairs:
            by_unit[units[root_index]].add(index)
        if len({len(indices) for indices in by_unit}) > 1:
            raise UnsafeCutError(f"{name} uses only a part of them")
        if isinstance(axis, int):
            size = self._model.get_parameter(name).shape[axis]
        elif axis == "input":
            size = self._graph.get_in_channels(self._model.get_submodule(name))
        else:
            size = self._graph.get_out_channels(self._model.get_submodule(name))
        return Member(name, axis, size, torch.tensor([sorted(indices) for indices in by_unit]))


def _is_shared_slope(module: Any) -> bool:
    return isinstance(module, nn.PReLU) and module.num_parameters == 1


def _is_sliceable(module: nn.Module) -> bool:
    supported = (*layers.CONVOLUTIONS, *layers.CHANNELWISE_LAYERS, nn.Embedding)
    return layers.is_linear(module) or isinstance(module, supported)


def _count_partitions(module: Any) -> int:
    if isinstance(module, nn.GroupNorm) and not layers.has_removable_norm_groups(module):
        return module.num_groups
    return getattr(module, "groups", 1) if layers.is_projection(module) else 1
