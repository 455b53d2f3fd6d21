"""`search_subnetwork`, the Python entry point of the `subnetwork` problem."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

import evoarch
from evoarch import UserError
from evoarch_torch.subnetwork.limits import SIZE_METRICS
from evoarch_torch.subnetwork.problem import SubnetworkProblem
from evoarch_torch.subnetwork.result import SubnetworkResult

if TYPE_CHECKING:
    from torch import nn


def search_subnetwork(
    model: "nn.Module",
    evaluate: Callable[..., Any],
    *,
    example_inputs: Any,
    direction: str | Sequence[str],
    limits: Mapping[str, Any] | None = None,
    calibration_data: Any = None,
    exclude: Sequence["str | nn.Module"] = (),
    **settings: Any,
) -> SubnetworkResult:
    """Search a trained model for its best sub-network, or resume that search.

    Args:
        model: The trained model. It is not changed.
        evaluate: Maps a candidate model, and optionally a context, to a number or a dict of them.
        example_inputs: One batch without labels: a tensor, a tuple of positional arguments or a
            dict of keyword arguments. MACs and latency are those of this batch.
        direction: "minimize" or "maximize", for each name in `key`.
        limits: The largest `macs`, `params` or `latency` (in seconds), as a number or as a
            percentage of the model's, such as "30%". Other names limit the returned metrics.
        calibration_data: Batches for ranking and refitting, with or without labels. By default,
            those that `evaluate` passes to the model.
        exclude: Modules that stay as they are, or their names or glob patterns.
        **settings: The other options of `problem=subnetwork`, such as `dimensions`, `round_to`,
            `key` and `fidelities`, and the settings of `evoarch.search`, such as `budget`.

    Returns:
        An `evoarch.Result` with the additional method `build_model`.

    Raises:
        UserError: If an argument is invalid, or no sub-network meets the limits.
    """
    if not isinstance(limits := limits or {}, Mapping):
        raise UserError(f"limits must be a dict such as {{'macs': '30%'}}, not {limits!r}.")
    size_limits = {
        name: value for name, value in limits.items() if name in SIZE_METRICS or "%" in str(value)
    }
    measured_limits = {name: value for name, value in limits.items() if name not in size_limits}
    option_names = {field.name for field in dataclasses.fields(SubnetworkProblem)}
    problem = {name: settings.pop(name) for name in option_names & settings.keys()}
    if ("latency" in limits or "latency" in problem.get("key", ())) and settings.get(
        "workers", 1
    ) > 1:
        raise UserError(
            f"Latency cannot be measured beside other trials: workers={settings['workers']} must "
            "be 1."
        )
    problem |= {
        "name": "subnetwork",
        "model": model,
        "objective": evaluate,
        "example_inputs": example_inputs,
        "calibration_data": calibration_data,
        "direction": direction,
        "limits": size_limits,
        "exclude": _get_module_names(model, exclude),
    }
    result = evoarch.search(problem=problem, limits=measured_limits, **settings)
    return SubnetworkResult(result, cast(SubnetworkProblem, result.job.problem))


def _get_module_names(model: "nn.Module", exclude: Any) -> list[str]:
    from evoarch_torch.subnetwork.models import unwrap_module

    names = []
    for item in exclude if isinstance(exclude, list | tuple | set) else [exclude]:
        if isinstance(item, str):
            names.append(item)
            continue
        matches = [name for name, module in unwrap_module(model).named_modules() if module is item]
        if not matches:
            raise UserError(f"exclude has a {type(item).__name__} that is not a module of model.")
        names.append(matches[0].replace("._orig_mod", "") or "*")
    return sorted(names)
