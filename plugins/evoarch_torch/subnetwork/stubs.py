"""Replacements for removed modules. They are PyTorch classes, so they load without evoarch."""

import operator
from typing import NamedTuple

import torch
from torch import Tensor, fx, nn


class Stub(NamedTuple):
    """Describes a module that returns its input, or a constant of the same shape."""

    input_key: int | str
    """The position or keyword of the input."""

    argument_count: int
    output_length: int
    """The length of the returned tuple, whose other items are None; 0 for a bare tensor."""

    last_layer: str = ""
    """For a constant: the removed layer that determined the output channels."""

    channel_count: int = 0
    channel_dim: int = -1


def create_stub_module(stub: Stub, bias: Tensor | None) -> nn.Module:
    """Create the module. With a `bias`, it returns that value for each channel."""
    if bias is None and stub[:3] == (0, 1, 0):
        return nn.Identity().eval()
    root, graph = nn.Module(), fx.Graph()
    args, kwargs = graph.placeholder("*args"), graph.placeholder("**kwargs")
    container = args if isinstance(stub.input_key, int) else kwargs
    output = graph.call_function(operator.getitem, (container, stub.input_key))
    if bias is not None:
        root.bias = nn.Parameter(bias.reshape(-1, *[1] * (-1 - stub.channel_dim)))
        zeros = graph.call_function(torch.zeros_like, (output,))
        output = graph.call_function(operator.add, (zeros, graph.get_attr("bias")))
    graph.output((output, *[None] * (stub.output_length - 1)) if stub.output_length else output)
    return fx.GraphModule(root, graph, "RemovedBlock").eval()
