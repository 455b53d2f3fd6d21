"""One recorded forward pass: each module's call, and the autograd graph that connects them."""

from collections import defaultdict, deque
from collections.abc import Container, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from evoarch_torch.model_inputs import ModelInputs, list_tensors
from evoarch_torch.subnetwork.layers import is_weight_layer
from evoarch_torch.subnetwork.models import copy_structure

Node = Any
"""A node of the autograd graph: a tensor's `grad_fn`."""


class Call(NamedTuple):
    """One call of a module. The input and the output are the first tensor of each."""

    input_key: int | str
    argument_count: int
    input_node: Node
    input_shape: torch.Size
    output_node: Node
    output_shape: torch.Size
    output_length: int | None
    """0 for a tensor, the length for a sequence that starts with a tensor, and otherwise None."""


class Trace:
    """Runs a copy of a model in which every parameter requires gradients."""

    def __init__(self, source: nn.Module, inputs: ModelInputs) -> None:
        self.model = copy_trainable(source)
        self.calls: dict[str, list[Call]] = defaultdict(list)
        self._pending: list[tuple[Any, ...] | None] = []
        for name, module in self.model.named_modules():
            module.register_forward_pre_hook(self._record_input, with_kwargs=True)
            module.register_forward_hook(partial(self._record_output, name))
        output = inputs.map_tensors(_attach_to_graph).run_model(self.model)
        self.calls = dict(self.calls)
        self.nodes = list(walk_graph([tensor.grad_fn for tensor in list_tensors(output)]))
        self.layers: dict[Node, str] = {
            call.output_node: name
            for name, calls in self.calls.items()
            if is_weight_layer(self.model.get_submodule(name))
            for call in calls
            if call.output_node is not None
        }
        """The name of the weight layer whose output each node is, in the order of execution."""

    def get_single_call(self, name: str) -> Call | None:
        """Return the call of a module that ran exactly once, and otherwise None."""
        calls = self.calls.get(name, [])
        return calls[0] if len(calls) == 1 else None

    def _record_input(self, _: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        arguments = [*enumerate(args), *kwargs.items()]
        records = (
            (key, len(arguments), value.grad_fn, value.shape)
            for key, value in arguments
            if isinstance(value, Tensor)
        )
        self._pending.append(next(records, (0, len(arguments), None, torch.Size())))

    def _record_output(self, name: str, _: nn.Module, __: Any, output: Any) -> None:
        input_record: Any = self._pending.pop()
        if not (tensors := list_tensors(output)):
            return
        first, length = tensors[0], None
        if output is first:
            length = 0
        elif type(output) in (tuple, list) and output[0] is first:
            length = len(output)
        self.calls[name].append(Call._make([*input_record, first.grad_fn, first.shape, length]))


def copy_trainable(source: nn.Module) -> nn.Module:
    """Return a `copy_structure` in which frozen layers also appear in the autograd graph."""
    model = copy_structure(source)
    for parameter in model.parameters():
        parameter.requires_grad_(parameter.is_floating_point())
    return model


def list_operands(node: Node) -> list[Node]:
    """List the nodes that computed the inputs of `node`."""
    return [operand for operand, _ in node.next_functions if operand is not None]


def walk_graph(starts: list[Node], boundary: Container[Node] = ()) -> Iterator[Node]:
    """Yield `starts` and all that they depend on, breadth first, without passing `boundary`."""
    queue = deque(dict.fromkeys(node for node in starts if node is not None))
    visited = set(queue)
    while queue:
        yield (node := queue.popleft())
        for operand in [] if node in boundary else list_operands(node):
            if operand not in visited:
                visited.add(operand)
                queue.append(operand)


def _attach_to_graph(tensor: Tensor) -> Tensor:
    return tensor.clone().requires_grad_().clone() if tensor.is_floating_point() else tensor
