"""One trial: build a design, measure its latency if needed, and evaluate it."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from torch import nn

from evoarch import Context, UserError
from evoarch.errors import AbortSearch
from evoarch_torch.subnetwork import latency
from evoarch_torch.subnetwork.builder import SubnetworkBuilder
from evoarch_torch.subnetwork.limits import Limit

CONFIRMATION_RANGE = 0.15
"""A latency that is below its limit by less than this fraction is measured a second time."""

STANDARD_ERRORS = 2


class Evaluator:
    """Calls the user's function with a model, and with the context too if it takes one."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        signature = inspect.signature(function)
        self._context_keyword = "context" in signature.parameters
        self.takes_context = self._context_keyword or not _accepts_arguments(signature, 1)
        if not self._context_keyword and not _accepts_arguments(signature, 1 + self.takes_context):
            raise UserError(f"evaluate must take (model) or (model, context), not {signature}.")

    def __call__(self, model: nn.Module, context: Any) -> Any:
        if self._context_keyword:
            return self.function(model, context=context)
        return self.function(model, context) if self.takes_context else self.function(model)


@dataclass
class SubnetworkTask:
    """The `task` of the problem. It is pickled into workers, with the model and its statistics."""

    builder: SubnetworkBuilder
    evaluator: Evaluator
    metric_names: list[str]
    """The objectives that the user's function returns."""

    measures_latency: bool
    latency_limit: Limit | None

    def __call__(self, design: dict[str, Any], context: Context) -> Any:
        with latency.lock_machine() if self.measures_latency else nullcontext():
            model = self.builder.build_model(design)
            metrics = self.measure_latency(model) if self.measures_latency else {}
            versions = self._get_weight_versions()
            returned = self.evaluator(model, context)
        if self._get_weight_versions() != versions:
            raise AbortSearch(
                "evaluate changed the weights of the full model. It must use only the model that "
                "it is given, which is a copy that it may change."
            )
        if not metrics:
            return returned
        if not isinstance(returned, Mapping):
            values = returned if isinstance(returned, tuple | list) else [returned]
            returned = dict(zip(self.metric_names, values, strict=False))
        return {**returned, **metrics}

    def measure_latency(self, model: nn.Module) -> dict[str, float]:
        """Measure the latency. Near the limit, return an upper confidence bound from a second,
        longer measurement, because the search would otherwise select for lucky timings."""
        inputs, full_model, limit = self.builder.example, self.builder.model, self.latency_limit
        result = latency.measure_latency(model, full_model, inputs, latency.TRIAL_SECONDS)
        metrics = {"latency": result.seconds, "latency_fraction": result.fraction}
        if limit and 1 - CONFIRMATION_RANGE < metrics[limit.column] / limit.value <= 1:
            result = latency.measure_latency(
                model, full_model, inputs, latency.CONFIRMATION_SECONDS
            )
            margin = 1 + STANDARD_ERRORS * result.relative_error
            metrics["latency"] = max(metrics["latency"], margin * result.seconds)
            metrics["latency_fraction"] = max(metrics["latency_fraction"], margin * result.fraction)
        return metrics

    def _get_weight_versions(self) -> list[int]:
        """Return PyTorch's counters of in-place changes, which the user's model shares."""
        parameters = self.builder.model.parameters()
        return [parameter._version for parameter in parameters if not parameter.is_inference()]


def _accepts_arguments(signature: inspect.Signature, count: int) -> bool:
    try:
        signature.bind(*[None] * count)
    except TypeError:
        return False
    return True
