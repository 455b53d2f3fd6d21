"""PyTorch support. Each export loads on first use, so importing this does not import PyTorch."""

import importlib
from typing import Any

import evoarch
from evoarch_torch.subnetwork.algorithm import StagedEvolution
from evoarch_torch.subnetwork.mutation import SizeTransfer
from evoarch_torch.subnetwork.problem import SubnetworkProblem

_EXPORTS = {
    "SubnetworkResult": "subnetwork.result",
    "count_macs": "complexity",
    "count_parameters": "complexity",
    "describe_model": "descriptors",
    "iterate_epochs": "weights.epochs",
    "load_model": "weights.loading",
    "load_subnetwork": "subnetwork.storage",
    "search_subnetwork": "subnetwork.api",
}
"""The module that defines each public name."""

__all__ = list(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_EXPORTS[name]}"), name)


@evoarch.hookimpl
def evoarch_register_problems() -> dict[str, type]:
    return {"subnetwork": SubnetworkProblem}


@evoarch.hookimpl
def evoarch_register_algorithms() -> dict[str, type]:
    return {"staged_evolution": StagedEvolution}


@evoarch.hookimpl
def evoarch_register_operators() -> dict[str, type]:
    return {"size_transfer": SizeTransfer}


@evoarch.hookimpl
def evoarch_register_report_sections() -> dict[str, Any]:
    from evoarch_torch.subnetwork.section import create_subnetwork_section

    return {"subnetworks": create_subnetwork_section}


@evoarch.hookimpl
def evoarch_job_started(job: Any) -> None:
    if isinstance(job.method, StagedEvolution):
        job.method.evaluation_budget = job.budget.evaluations


@evoarch.hookimpl
def evoarch_job_finished(job: Any, result: evoarch.Result) -> None:
    if isinstance(job.problem, SubnetworkProblem):
        from evoarch_torch.subnetwork.result import finish_search

        finish_search(result, job.problem)
