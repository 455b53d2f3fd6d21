"""Parameter and multiply-accumulate (MAC) counts. They also work on the meta device."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from evoarch_torch.model_inputs import to_model_inputs

Shape = Sequence[int]


def count_parameters(model: nn.Module) -> int:
    """Count the elements of all parameters. A tied parameter counts once."""
    return sum(parameter.numel() for parameter in model.parameters())


def count_macs(model: nn.Module, example_inputs: Any) -> int:
    """Count the MACs of one forward pass in evaluation mode, for the entire batch.

    Matrix products, convolutions, attention and recurrent layers count. Element-wise operations
    and normalization do not.

    Args:
        model: The model. It is not changed.
        example_inputs: A tensor, a tuple of positional arguments or a dict of keyword arguments.
    """
    return sum(count_macs_by_module(model, example_inputs).values())


def count_macs_by_module(model: nn.Module, example_inputs: Any) -> dict[str, int]:
    """Count as `count_macs` does, by the name of the innermost module that runs each operation."""
    counter = FlopCounterMode(display=False, custom_mapping=_FLOP_FORMULAS)
    macs: Counter[str] = Counter()
    call_stack = [""]

    def assign_pending_macs() -> None:
        macs[call_stack[-1]] += counter.get_total_flops() // 2 - macs.total()

    def enter_module(name: str, *_: Any) -> None:
        assign_pending_macs()
        call_stack.append(name)

    def exit_module(*_: Any) -> None:
        assign_pending_macs()
        call_stack.pop()

    with ExitStack() as stack:
        for name, module in model.named_modules():
            stack.callback(setattr, module, "training", module.training)
            module.training = False
            stack.enter_context(module.register_forward_pre_hook(partial(enter_module, name)))
            stack.enter_context(module.register_forward_hook(exit_module))
        inputs = to_model_inputs(example_inputs).map_tensors(torch.Tensor.detach)
        for parameter in model.parameters():
            # The counter's module tracker fails on views of trainable parameters under no_grad.
            stack.callback(parameter.requires_grad_, parameter.requires_grad)
            parameter.requires_grad_(False)
        with torch.no_grad(), disable_fused_transformer(), counter:
            inputs.run_model(model)
            assign_pending_macs()
    return {name: count for name, count in macs.items() if count}


@contextmanager
def disable_fused_transformer() -> Iterator[None]:
    """Make `torch.nn`'s transformer layers call their sub-modules instead of one fused kernel."""
    was_enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_enabled)


def _count_attention_flops(query: Shape, key: Shape, value: Shape, *_: Any, **__: Any) -> int:
    return 2 * math.prod(query[:-1]) * key[-2] * (query[-1] + value[-1])


def _count_cudnn_rnn_flops(inputs: Shape, weights: Sequence[Shape], *_: Any, **__: Any) -> int:
    weight_count = sum(math.prod(shape) for shape in weights if len(shape) == 2)
    return 2 * math.prod(inputs[:-1]) * weight_count


def _count_mkldnn_rnn_flops(inputs: Shape, *weights: Shape, **_: Any) -> int:
    return _count_cudnn_rnn_flops(inputs, weights[:2])


_FLOP_FORMULAS = {
    torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: _count_attention_flops,
    torch.ops.aten._scaled_dot_product_flash_attention: _count_attention_flops,
    torch.ops.aten._scaled_dot_product_efficient_attention: _count_attention_flops,
    torch.ops.aten._scaled_dot_product_cudnn_attention: _count_attention_flops,
    torch.ops.aten._cudnn_rnn: _count_cudnn_rnn_flops,
    torch.ops.aten.mkldnn_rnn_layer: _count_mkldnn_rnn_flops,
}
"""Kernels that PyTorch's counter omits, or rejects with grouped-query attention."""
