"""Numerical checks: a cut must give the output of the full model with that part disabled."""

import io
from contextlib import redirect_stderr
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from evoarch_torch.model_inputs import ModelInputs, list_tensors
from evoarch_torch.subnetwork import layers
from evoarch_torch.subnetwork.models import copy_structure, replace_module
from evoarch_torch.subnetwork.plan import Block, Plan, UnitGroup, apply_plan, create_plan
from evoarch_torch.subnetwork.stubs import Stub

EFFECT_TOLERANCE = 0.02
"""The accepted mismatch, as a fraction of the change that the cut causes in the output."""

ROUNDING_TOLERANCES = {torch.bfloat16: 4e-2, torch.float16: 5e-3}
TF32_TOLERANCE, FLOAT32_TOLERANCE = 3e-3, 2e-5


class UnsafeCutError(Exception):
    """A part of the model cannot be cut. The message gives the reason."""


def describe_error(error: BaseException) -> str:
    """Return the type of `error` and the first line of its message."""
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}"


class Verifier:
    """Compares sub-networks with masked copies of the full model on one input."""

    def __init__(self, model: nn.Module, inputs: ModelInputs) -> None:
        self.model, self._inputs = model, inputs
        self._full_outputs = self.compute_outputs(model)
        weight = next(model.parameters())
        default = TF32_TOLERANCE if weight.is_cuda else FLOAT32_TOLERANCE
        self._rounding_tolerance = ROUNDING_TOLERANCES.get(weight.dtype, default)

    @torch.no_grad()
    def compute_outputs(self, model: nn.Module) -> list[Tensor]:
        """Run `model`. The seed is fixed, because some models sample in evaluation mode."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            return list_tensors(self._inputs.map_tensors(torch.clone).run_model(model))

    def verify_group(self, group: UnitGroup) -> None:
        """Raise `UnsafeCutError` unless removing units equals zeroing their consumers' weights."""
        if not group.consumers:
            raise UnsafeCutError("no linear or convolutional layer reads them")
        partition_size, remainder = divmod(group.unit_count, group.partition_count)
        if partition_size < 2 or remainder:
            raise UnsafeCutError("a grouped layer leaves no smaller width")
        order = torch.randperm(group.unit_count, generator=torch.Generator().manual_seed(0))
        # An odd count exposes code that assumes a divisible width.
        kept_count = min(partition_size // 2 | 1, partition_size - 1) * group.partition_count
        order = group.balance_order(order)
        try:
            plan = create_plan({group: order[:kept_count]})
            sliced, masked = apply_plan(self.model, plan), copy_structure(self.model)
            for name, axis, _, indices in group.members:
                if axis == "input":
                    _zero_inputs(masked.get_submodule(name), indices[order[kept_count:]].flatten())
                elif axis == "output" and _normalizes_across_units(masked.get_submodule(name)):
                    replace_module(masked, name, nn.Identity())
                    replace_module(sliced, name, nn.Identity())
        except (RuntimeError, IndexError) as error:
            raise UnsafeCutError(f"slicing fails ({describe_error(error)})") from error
        self.compare_models(sliced, masked)

    def verify_block(self, block: Block, plan: Plan | None = None) -> None:
        """Raise `UnsafeCutError` unless removing `block` equals overriding its output."""
        masked = copy_structure(self.model)
        constants = {name: stub for name, stub in block.stubs.items() if stub.last_layer}
        for name, stub in (constants or block.stubs).items():
            hook = partial(_override_output, stub)
            masked.get_submodule(name).register_forward_hook(hook, with_kwargs=True)
        self.compare_models(apply_plan(self.model, plan or create_plan({}, [block])), masked)

    def compare_models(self, model: nn.Module, reference: nn.Module) -> None:
        """Raise `UnsafeCutError` unless both give the same outputs, of the full model's shapes."""
        try:
            with redirect_stderr(io.StringIO()):  # a failing torch.fx stub prints its traceback
                outputs, expected_outputs = map(self.compute_outputs, (model, reference))
        except Exception as error:
            raise UnsafeCutError(f"the smaller model fails ({describe_error(error)})") from error
        if [output.shape for output in outputs] != [full.shape for full in self._full_outputs]:
            raise UnsafeCutError("the model's output shapes would change")
        for output, expected, full in zip(
            outputs, expected_outputs, self._full_outputs, strict=True
        ):
            if not full.is_floating_point():
                continue
            is_finite = full.isfinite()
            output, expected, full = (x[is_finite].float() for x in (output, expected, full))
            tolerance = EFFECT_TOLERANCE * (expected - full).norm()
            tolerance += self._rounding_tolerance * expected.norm()
            if not (output - expected).norm() <= tolerance:
                raise UnsafeCutError("the smaller model computes a different function")


def _zero_inputs(layer: nn.Module, indices: Tensor) -> None:
    weight = layers.get_dense_weight(layer)
    layers.set_dense_weight(layer, weight.index_fill(1, indices.to(weight.device), 0))


def _normalizes_across_units(module: nn.Module) -> bool:
    """Such a layer sees the masked units too, so it is bypassed in both models."""
    is_norm = isinstance(module, nn.LayerNorm | nn.GroupNorm)
    return is_norm and not layers.has_removable_norm_groups(module)


def _override_output(stub: Stub, _: nn.Module, args: Any, kwargs: Any, output: Any) -> Any:
    if stub.last_layer:
        value = torch.zeros_like(list_tensors(output)[0])
    else:
        value = (args if isinstance(stub.input_key, int) else kwargs)[stub.input_key]
    return (value, *output[1:]) if stub.output_length else value
